import numpy as np
import pytest

from adgrove.service.http.asgi import ROUTES
from adgrove.store.catalog import changes, conversions
from adgrove.store.catalog.settings import PlacementSettings
from adgrove.store.refusals import Refusal

OFFER = "placements/p/offers/o"


def deep(levels):
    return b'{"placement":"p","context":' + b'{"a":' * levels + b"1" + b"}" * (levels + 1)


CASES = [
    ("decisions", b'{"placement": "p"', 400, "not valid JSON"),
    ("decisions", b'{"placement": "p", "context": {"x": NaN}}', 400, "NaN"),
    ("decisions", b'{"placement": "p", "context": {"x": 1e999}}', 400, "out of range"),
    ("decisions", b'{"placement": "p", "query": "\xff"}', 400, "not valid JSON"),
    ("decisions", b'{"placement": "p", "query": "\\ud800"}', 400, "not valid JSON"),
    ("decisions", deep(17), 400, "nested"),
    ("decisions", deep(50_000), 400, "nested"),
    ("decisions", b" " * 2_000_000, 413, "at most"),
    ("decisions", {}, 400, "placement"),
    ("decisions", {"placement": "p", "contxt": {}}, 400, "contxt"),
    ("decisions", {"placement": "p", "context": []}, 400, "context"),
    ("decisions", {"placement": "p", "context": dict.fromkeys(range(5001))}, 400, "5000"),
    ("decisions", {"placement": "p", "context": {"a": dict.fromkeys(range(5001))}}, 400, "5,000"),
    ("decisions", {"placement": "p", "slots": 0}, 400, "slots"),
    ("decisions", {"placement": "p", "slots": 101}, 400, "100"),
    ("decisions", {"placement": "P"}, 404, "Did you mean 'p'"),
    ("decisions", {"placement": "p", "eligible": ["zzz", "zzz"]}, 400, "'zzz' is listed twice"),
    ("clicks", {"token": "é"}, 400, "token"),
    ("clicks", {"token": 5}, 400, "token"),
    ("advertisers/x", {"daily_budget": 5}, 400, "daily_budget"),
    ("advertisers/x", {"daily_budget": "-1"}, 400, "daily_budget"),
    ("advertisers/x", {"daily_budget": "NaN"}, 400, "daily_budget"),
    (
        "advertisers/x",
        {"daily_budget": "1", "timezone": "Europe/Pariss"},
        400,
        "mean 'Europe/Paris'",
    ),
    ("advertisers/x", {"daily_budget": "1", "pacing": "fast"}, 400, "pacing"),
    ("advertisers/ x", {"daily_budget": "1"}, 400, "id"),
    ("advertisers/x\0", {"daily_budget": "1"}, 400, "printed"),
    ("placements/p", {"model": "forrest"}, 400, "forest"),
    ("placements/p", {"explore": "wild"}, 400, "wild"),
    ("placements/p", {"position_weights": [0.5, 1]}, 400, "weights"),
    ("placements/p", {"goal": "amount"}, 409, "Paid offers"),
    ("placements/q/offers/o", {}, 404, "placement"),
    ("placements/p/offers/1.0", {}, 400, "'1'"),
    (OFFER, {"advertiser": "nobody", "bid": "1"}, 404, "nobody"),
    (OFFER, {"advertiser": "x"}, 400, "no bid"),
    (OFFER, {"bid": "1"}, 400, "no advertiser"),
    (OFFER, {"advertiser": "x", "bids": {"Hats": "1", "hats": "2"}}, 400, "hats"),
    (OFFER, {"advertiser": "x", "bids": {"-free": "1"}}, 400, "`negative`"),
    (OFFER, {"negative": ["free", " "]}, 400, "empty"),
    (OFFER, {"negative": "free"}, 400, "negative"),
    (OFFER, {"advertiser": "x", "bid": "0.0000001"}, 400, "decimal places"),
    (OFFER, {"url": "javascript:alert(1)"}, 400, "url"),
    (OFFER, {"url": "https://shop.example/\r\nx: y"}, 400, "url"),
    (OFFER, {"starts": "03/04/2025"}, 400, "starts"),
    (OFFER, {"starts": "2025-06-03", "ends": "2025-06-01"}, 400, "end after"),
    (OFFER, {"payload": "x" * 70_000}, 400, "payload"),
]


def state(site):
    tables = ("advertisers", "placements", "offers", "ledger", "decisions", "clicks", "outcomes")
    with site.store.read() as db:
        return [db.rows(f"SELECT * FROM {table}") for table in tables]


def test_bad_requests_name_their_cause_and_change_nothing(site):
    site.advertise("x", "10")
    site.place({"o": {"advertiser": "x", "bid": "1"}})
    token = site.token()
    amounts = [
        ("rewards", {"token": token, "amount": own}, 400, "amount") for own in (-1, "x", 1e12)
    ]
    before = state(site)
    for path, body, status, cause in CASES + amounts:
        answer = site.call("PUT" if "/" in path else "POST", f"/v1/{path}", body)
        assert (answer.status, cause in answer.message) == (status, True), answer
    for path in (
        "decisions/zzz",
        "decisions/" + "f" * 26 + "cA",
        "decisions/" + "0" * 26,
        "nothing",
    ):
        assert site.call("GET", f"/v1/{path}").status == 404
    assert site.call("GET", "/v1/clicks").status == 405
    assert state(site) == before


def test_every_route_is_described_and_needs_its_key(site):
    described = site.call("GET", "/openapi.json", key=None).json()["paths"]
    open_to_api = set()
    for route in ROUTES:
        path = route.path.replace(":path", "")
        assert route.method.lower() in described[path]
        if not path.startswith(("/healthz", "/docs", "/openapi.json", "/v1/go/", "/adgrove.js")):
            assert site.call(route.method, path, key="wrong").status == 401
            if site.call(route.method, path, key="api-key-for-tests").status != 403:
                open_to_api.add(path.removeprefix("/v1/"))
    assert open_to_api == {"decisions", "clicks", "rewards", "impressions", "purchases"}


def test_form_values_are_converted_and_errors_name_their_field():
    assert conversions.from_form(PlacementSettings, {"control": "0.1"}).control == 0.1
    with pytest.raises(Refusal) as refusal:
        conversions.from_form(PlacementSettings, {"control": "ten"})
    assert refusal.value.field == "control"


def test_nul_and_long_text_are_served_and_counted_on_any_store(site):
    rng = np.random.default_rng(0)
    names = ["a\0b", rng.bytes(3000).hex()]
    site.place("ab", model="logistic")
    requests = [
        {"context": dict.fromkeys(names, f"\0{n % 2}"), "query": "\0", "visitor": "\0"}
        for n in range(200)
    ]
    first = site.visit(requests, lambda *_: 0.3, rng)[0]
    assert site.ok("GET", f"decisions/{first['id']}")["context"]["a\0b"] == "\x000"
    site.train()
    site.decide()
    counts = site.ok("GET", "placements/p/models")["drift"]["variables"]
    assert {"a\N{REPLACEMENT CHARACTER}b", names[1][:400]} <= counts.keys()
    offer = {"advertiser": "x\0", "bid": "1"}
    assert site.call("PUT", "/v1/placements/p/offers/c", offer).status == 404


def test_a_full_placement_takes_replacements_and_names_the_nearest_offer(site, monkeypatch):
    monkeypatch.setattr(changes, "MOST_OFFERS", 60)
    site.place([f"{letter}{n}-shoes" for letter in "aBc" for n in range(20)])
    assert "at most 60 offers" in site.call("PUT", "/v1/placements/p/offers/new", {}).message
    site.ok("PUT", "placements/p/offers/a0-shoes", {})
    site.ok("DELETE", "placements/p/offers/a0-shoes")
    site.ok("PUT", "placements/p/offers/new", {})
    for typed, meant in (("b7-shoe", "B7-shoes"), ("a1-sheos", "a1-shoes"), ("nwe", "new")):
        answer = site.call("GET", f"/v1/placements/p/offers/{typed}")
        assert f"Did you mean {meant!r}?" in answer.message
