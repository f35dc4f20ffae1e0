import asyncio
from collections import Counter

import pytest

from adgrove.service import group_commit
from adgrove.service.messages import DecisionRequest

from ..browsers import CHROME


def test_house_offers_need_no_money(site):
    site.place({"hats": {"payload": {"title": "<b>Hats</b>"}}})
    answer = site.decide(context={"country": "FR"}, query=" Red  HATS")
    (offer,) = answer["offers"]
    assert (offer["probability"], offer["payload"]) == (1.0, {"title": "<b>Hats</b>"})
    assert site.click(offer["token"]) == ("free", "0")
    logged = site.ok("GET", f"decisions/{answer['id']}")
    assert logged["context"] == {"country": "FR", "query": "red hats"}
    assert (logged["offers"][0]["clicked"], logged["offers"][0]["eligible"]) == (True, ["hats"])


def test_paid_offers_come_first_and_slots_do_not_repeat(site):
    site.advertise("x", "10")
    site.advertise("y", "10")
    paid = {"x": {"advertiser": "x", "bid": "0.1"}, "y": {"advertiser": "y", "bids": {"hats": "1"}}}
    site.place({**paid, "h": {}})
    assert site.shown(slots=5) == ["x", "h"]
    assert sorted(site.shown(slots=2, query="Hats")) == ["x", "y"]
    assert site.shown(eligible=["h"]) == ["h"]
    assert site.shown(eligible=[]) == site.shown(eligible=["y"]) == []
    assert site.explained("reason") == {"x": "shown", "y": "no_bid", "h": "behind_paid_offers"}


def test_a_house_offer_with_a_value_beats_a_cheap_ad_and_is_free(site):
    site.advertise("x", "10")
    site.place({"x": {"advertiser": "x", "bid": "0.01"}, "own": {"value": "0.50"}, "h": {}})
    assert site.explained("reason") == {"x": "outbid", "own": "shown", "h": "behind_paid_offers"}
    assert site.click(site.token()) == ("free", "0")
    site.ok("PATCH", "placements/p/offers/x", {"bid": "9"})
    assert site.explained("reason") == {"x": "shown", "own": "outbid", "h": "behind_paid_offers"}
    assert "value" in site.call("PATCH", "/v1/placements/p/offers/x", {"value": "1"}).message
    assert "value" in site.call("PUT", "/v1/placements/p/offers/h", {"value": "-1"}).message
    site.ok("DELETE", "placements/p/offers/x")
    assert "value" in site.call("PATCH", "/v1/placements/p", {"goal": "amount"}).message
    site.ok("PUT", "placements/p/offers/own", {"payload": {"value": "1"}})
    site.ok("PATCH", "placements/p", {"goal": "amount"})
    assert site.call("PUT", "/v1/placements/p/offers/h", {"value": "1"}).status == 409


def test_logged_probabilities_match_the_draws(site):
    site.place("abc")
    answers = site.post_all("decisions", [{"placement": "p", "slots": 2}] * 1200)
    for slot, chance in enumerate((1 / 3, 1 / 2)):
        assert [own["offers"][slot]["probability"] for own in answers] == pytest.approx(
            [chance] * 1200
        )
    pairs = Counter(tuple(offer["offer"] for offer in own["offers"]) for own in answers)
    assert len(pairs) == 6
    assert all(150 < count < 250 for count in pairs.values())


@pytest.mark.parametrize("thing", ["advertisers/x", "placements/p", "placements/p/offers/o"])
def test_pause_and_delete_stop_delivery_but_not_billing(site, thing):
    site.advertise("x", "10")
    site.place({"o": {"advertiser": "x", "bid": "0.30", "url": "https://shop.example/o"}})
    assert site.ok("POST", f"{thing}/pause")["paused"]
    assert site.shown() == site.shown(eligible=["o"]) == []
    site.ok("POST", f"{thing}/resume")
    tokens = [site.token(), site.token()]
    site.ok("DELETE", thing)
    assert site.call("GET", f"/v1/{thing}").status == 404
    assert list(site.ok("GET", thing.rpartition("/")[0]).values()) == [[]]
    assert not site.call("POST", "/v1/decisions", {"placement": "p"}).json().get("offers")
    assert site.click(tokens[0]) == ("billed", "0.30")
    followed = site.call("GET", f"/v1/go/{tokens[1]}", headers=CHROME)
    assert followed.headers["location"] == "https://shop.example/o"
    assert site.ok("GET", "advertisers/x/statement")["days"][0]["billed"] == "0.60"


def test_dates_follow_the_advertiser_s_time_zone(site, clock):
    site.advertise("x", "10", timezone="Asia/Tokyo")
    site.place({"o": {"advertiser": "x", "bid": "1", "starts": "2025-06-03", "ends": "2025-06-03"}})
    for time, reason in [
        ("2025-06-02T14:59:59Z", "not_started"),
        ("2025-06-02T15:00:00Z", "shown"),
        ("2025-06-03T14:59:59Z", "shown"),
        ("2025-06-03T15:00:00Z", "ended"),
    ]:
        clock.set(time)
        assert site.explained("reason") == {"o": reason}


def test_a_second_worker_sees_new_things_at_once_and_takes_any_click(site, new_site):
    other = new_site()
    site.advertise("x", "10")
    site.place({"o": {"advertiser": "x", "bid": "0.30"}})
    token = other.token()
    assert (site.click(token), other.click(token)) == (("billed", "0.30"), ("duplicate", "0"))
    site.ok("PUT", "placements/p/offers/new", {})
    assert other.shown(eligible=["new"]) == ["new"]


def test_control_is_sticky_and_of_the_set_size(site):
    site.place("ab", control=0.2)
    requests = [{"placement": "p", "visitor": f"v{n % 300}"} for n in range(600)]
    logged = [
        site.ok("GET", f"decisions/{own['id']}") for own in site.post_all("decisions", requests)
    ]
    groups = [(own["visitor"], own["control"]) for own in logged]
    assert groups[:300] == groups[300:]
    assert 40 < sum(control for _, control in groups[:300]) < 80


def test_tokens_expire_and_cannot_be_altered(site):
    site.advertise("acme", "10")
    site.place({"o": {"advertiser": "acme", "bid": "0.30"}}, click_window_s=60, reward_window_s=1)
    early, late = site.token(), site.token()
    site.wait(59)
    assert site.click(early) == ("billed", "0.30")
    site.wait(1)
    assert (site.click(early), site.click(late)) == (("duplicate", "0"), ("expired", "0"))
    site.wait(0.001)  # The second decision is stamped a microsecond after the first.
    assert site.ok("POST", "rewards", {"token": late, "amount": 1})["status"] == "expired"
    for place in range(len(early)):
        altered = early[:place] + ("1" if early[place] == "0" else "0") + early[place + 1 :]
        assert site.call("POST", "/v1/clicks", {"token": altered}).status == 400


def test_rewards_count_once_for_each_id(site):
    site.place("a", goal="amount")
    answer = site.decide()
    body = {"token": answer["offers"][0]["token"], "amount": "19.90"}
    assert [site.ok("POST", "rewards", body)["status"] for _ in "12"] == ["recorded", "duplicate"]
    assert site.call("POST", "/v1/rewards", body | {"amount": 5}).status == 409
    site.ok("POST", "rewards", body | {"amount": 0.1 + 0.2, "id": "order-2"})
    assert site.ok("GET", f"decisions/{answer['id']}")["offers"][0]["amount"] == "20.20"


def test_a_trial_leaves_no_trace(site):
    site.advertise("x", "10")
    site.place({"o": {"advertiser": "x", "bid": "0.30"}})
    assert site.run(site.worker.trial(DecisionRequest("p")))["o"].probability == 1
    assert site.worker.accounts.holds(site.clock()) == {}
    assert site.ok("GET", "placements/p/stats")["decisions"] == 0


def test_work_beyond_the_queue_is_refused(site, monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_QUEUED", 5)
    site.place("a")
    site.decide()

    async def flood():
        calls = (site.send("POST", "/v1/decisions", {"placement": "p"}) for _ in range(8))
        return await asyncio.gather(*calls)

    assert Counter(answer.status for answer in site.run(flood())) == {200: 5, 503: 3}
    assert site.ok("GET", "placements/p/stats")["decisions"] == 6
