import asyncio

import numpy as np
import pytest

import adgrove
from adgrove.service.http.asgi import ROUTES

ITEMS = {
    "advertisers/x": {"daily_budget": "7.50"},
    "placements/p": {"floor": 0.2},
    "placements/p/offers/ad": {"bid": "0.45"},
}


@pytest.fixture
def shop(site):
    site.advertise("x", "10", timezone="Europe/Paris")
    ad = {"advertiser": "x", "bid": "0.30", "bids": {"hats": "0.40"}, "payload": {"a": [1, None]}}
    site.place({"ad": ad, "house": {}}, control=0.3, position_weights=[1, 0.5], pricing="second")
    return site


def model_of(offers, scale=1):
    policy, rng = adgrove.Policy(list(offers), "logistic", seed=0), np.random.default_rng(0)
    rewards = scale * (rng.random(200) < 0.3)
    policy.learn([{"n": n % 3} for n in range(200)], list(offers) * (200 // len(offers)), rewards)
    return policy.to_bytes()


def test_what_get_returns_can_be_sent_back_and_patch_changes_only_its_fields(shop):
    for path, change in ITEMS.items():
        before = shop.ok("GET", path)
        assert shop.ok("PUT", path, before) == shop.ok("PATCH", path, before) == before
        assert shop.ok("PATCH", path, {}) == before
        assert shop.ok("PATCH", path, change) == shop.ok("GET", path) == before | change
    assert shop.ok("PATCH", "placements/p/offers/ad", {"payload": None})["payload"] is None


def test_patches_that_arrive_together_all_apply(shop):
    changes = [{"floor": 0.1}, {"reserve": "0.05"}, {"confirm_shown": True}, {"epsilon": 0.2}]

    async def together():
        await asyncio.gather(*(shop.send("PATCH", "/v1/placements/p", own) for own in changes))

    shop.run(together())
    after = shop.ok("GET", "placements/p")
    assert all(own.items() <= after.items() for own in changes)


def test_a_bad_patch_names_its_cause_and_changes_nothing(shop):
    before = [shop.ok("GET", path) for path in ITEMS]
    for path, body, status, cause in [
        ("placements/q", {}, 404, "no placement"),
        ("advertisers/y", {"daily_budget": "1"}, 404, "no advertiser"),
        ("placements/p/offers/new", {}, 404, "no offer"),
        ("placements/p", {"flor": 0.2}, 400, "flor"),
        ("placements/p", {"control": 2}, 400, "control"),
        ("placements/p", {"control": None}, 400, "control"),
        ("placements/p", {"id": "q"}, 400, "id"),
        ("placements/p", {"model_version": 3}, 400, "model_version"),
        ("placements/p/offers/ad", {"advertiser": None}, 400, "no advertiser"),
    ]:
        answer = shop.call("PATCH", f"/v1/{path}", body)
        assert (answer.status, cause in answer.message) == (status, True), answer
    assert [shop.ok("GET", path) for path in ITEMS] == before


def test_put_discards_no_model_and_no_lift_by_leaving_a_field_out(site):
    site.place("ab", goal="amount", model="logistic", control=0.5, confirm_shown=True)
    site.ok("PUT", "placements/p/model", model_of("ab", scale=20))
    site.decide()
    lift = site.ok("GET", "placements/p/stats")["lift"]
    after = site.ok("PUT", "placements/p", {"floor": 0.2})
    kept = {"goal": "amount", "model": "logistic", "control": 0.5, "model_version": 1}
    assert (kept | {"floor": 0.2, "confirm_shown": False}).items() <= after.items()
    assert site.ok("GET", "placements/p/stats")["lift"] == lift
    site.ok("DELETE", "placements/p")
    assert site.ok("PUT", "placements/p", {})["goal"] == "clicks"


def test_a_statement_covers_the_days_asked_for(shop):
    for _ in range(3):
        shop.click(shop.token(eligible=["ad"]))
        shop.wait(86_400)

    def days(query):
        path = f"advertisers/x/statement?{query}".rstrip("?")
        return [day["date"][-2:] for day in shop.ok("GET", path)["days"]]

    assert days("") == ["02", "03", "04"]
    assert days("from=2020-01-01&to=2020-01-31") == []
    assert days("from=2025-06-03&to=2025-06-03") == ["03"]
    assert (days("from=2025-06-03"), days("to=2025-06-03")) == (["03", "04"], ["02", "03"])
    for query, cause in {
        "frm=2025-06-03": "Did you mean 'from'",
        "from=03/06/2025": "from",
        "to=": "to",
        "to=2025-06-03&to=2025-06-04": "twice",
        "from=2025-06-04&to=2025-06-03": "after",
    }.items():
        answer = shop.call("GET", f"/v1/advertisers/x/statement?{query}")
        assert (answer.status, cause in answer.message) == (400, True), answer
        assert shop.call("GET", f"/advertisers/x/statement.csv?{query}").status == 400
    for query, lines in {"from=2025-06-03": 3, "to=2020-01-31": 1}.items():
        sheet = shop.call("GET", f"/advertisers/x/statement.csv?{query}").content
        assert len(sheet.splitlines()) == lines
    described = shop.call("GET", "/openapi.json").json()["paths"]
    parameters = described["/v1/advertisers/{advertiser}/statement"]["get"]["parameters"]
    assert [own["name"] for own in parameters if own["in"] == "query"][:2] == ["from", "to"]


def test_every_route_with_a_key_refuses_an_unknown_query_parameter(site):
    site.place({"a": {"url": "https://shop.example/a"}})
    for route in ROUTES:
        if route.access != "anyone":
            answer = site.call(route.method, route.path + "?dry=1")
            assert (answer.status, "parameter 'dry'" in answer.message) == (400, True), route
    assert site.call("GET", f"/v1/go/{site.token()}?gclid=1&gclid=%ff&x", key=None).status == 302


def test_a_model_must_know_some_of_the_offers(site):
    site.place(["1", "hats"])
    answer = site.call("PUT", "/v1/placements/p/model", model_of(["Hats", "Shoes"]))
    assert answer.status == 409
    assert "It has 'Hats', 'Shoes', and the placement has '1', 'hats'" in answer.message
    (version,) = site.ok("PUT", "placements/p/model", model_of([1, 2]))["versions"]
    assert version["report"]["notes"] == ["The model has not seen the offers 'hats'."]


def test_a_model_goes_live_only_for_its_own_goal(site):
    site.place("ab")
    site.ok("PUT", "placements/p/model", clicks := model_of("ab"))
    site.ok("PATCH", "placements/p", {"goal": "amount"})
    for answer in (
        site.call("POST", "/v1/placements/p/rollback", {"version": 1}),
        site.call("PUT", "/v1/placements/p/model", clicks),
    ):
        assert (answer.status, "predicts clicks" in answer.message) == (409, True)
    site.ok("PUT", "placements/p/model", model_of("ab", scale=20))
    assert "no earlier version" in site.call("POST", "/v1/placements/p/rollback").message


def test_amounts_that_are_all_0_or_1_still_train_a_live_model(site):
    site.place("ab", goal="amount")
    answers = site.post_all("decisions", [{"placement": "p"}] * 100)
    site.post_all(
        "rewards", [{"token": own["offers"][0]["token"], "amount": 1} for own in answers[::4]]
    )
    site.wait(8 * 86_400)
    assert site.train()["live"] == 1
