"""Campaigns and their offers as catalog items."""

import pytest

SPRING = {"advertiser": "x", "placements": ["p"]}


@pytest.fixture
def shop(site):
    site.place({})
    site.advertise("x", "10")
    site.advertise("y", "10")
    site.ok("PUT", "campaigns/spring", SPRING | {"charge": "thousand", "total_budget": "5"})
    site.ok("PUT", "campaigns/spring/offers/hat", {"bid": "2.50"})
    return site


def test_a_campaign_is_edited_like_any_item(shop):
    got = shop.ok("GET", "campaigns/spring")
    assert (got["total_budget"], got["billed_total"], got["daily_budget"]) == ("5.00", "0.00", None)
    assert shop.ok("PUT", "campaigns/spring", got) == got
    assert shop.ok("PATCH", "campaigns/spring", {"ends": "2030-01-01"}) == got | {
        "ends": "2030-01-01"
    }
    assert shop.ok("PUT", "campaigns/spring", SPRING) == got | {"total_budget": None}
    for path in ("campaigns/spring", "campaigns/spring/offers/hat"):
        states = [shop.ok("POST", f"{path}/{verb}")["paused"] for verb in ("pause", "resume")]
        assert states == [True, False]
    offer = shop.ok("PATCH", "campaigns/spring/offers/hat", {"url": "https://a.example"})
    assert (offer["bid"], shop.ok("PUT", "campaigns/spring/offers/hat", offer)) == ("2.50", offer)
    assert shop.ok("GET", "campaigns/spring/offers") == {"offers": [offer]}
    lists = [shop.ok("GET", f"campaigns?advertiser={name}")["campaigns"] for name in "xy"]
    assert list(map(len, lists)) == [1, 0]
    assert shop.ok("GET", "changes")["changes"][0]["items"][0]["id"] == "spring/hat"
    shop.ok("DELETE", "placements/p")
    assert shop.ok("GET", "campaigns/spring")["placements"] == []
    shop.ok("DELETE", "advertisers/x")
    assert shop.ok("GET", "campaigns") == {"campaigns": []}


def test_a_campaign_that_is_made_again_has_no_offers(shop):
    shop.ok("DELETE", "campaigns/spring")
    assert shop.call("GET", "/v1/campaigns/spring/offers/hat").status == 404
    assert shop.ok("PUT", "campaigns/spring", SPRING)["charge"] == "click"
    assert shop.ok("GET", "campaigns/spring/offers") == {"offers": []}


def test_bad_input_names_its_cause_and_changes_nothing(shop):
    shop.ok("PUT", "placements/cart", {"goal": "amount"})
    before = shop.ok("GET", "changes")
    for path, body, status, cause in [
        ("campaigns/new", SPRING | {"advertiser": "z"}, 404, "no advertiser 'z'"),
        ("campaigns/new", SPRING | {"placements": ["p", "q"]}, 404, "no placement 'q'"),
        ("campaigns/new", SPRING | {"placements": ["\0"]}, 404, "no placement"),
        ("campaigns/new", SPRING | {"placements": ["cart"]}, 409, "goal 'clicks'"),
        ("campaigns/new", SPRING | {"total_budget": "-1"}, 400, "total_budget"),
        (
            "campaigns/new",
            SPRING | {"starts": "2030-01-02", "ends": "2030-01-01"},
            400,
            "end after",
        ),
        ("campaigns/new", SPRING | {"negative": [""]}, 400, "keyword"),
        ("campaigns/spring", SPRING | {"advertiser": "y"}, 409, "belong to 'x'"),
        ("campaigns/spring", SPRING | {"charge": "click"}, 409, "by the thousand"),
        ("campaigns/spring/offers/a", {}, 400, "no bid"),
        ("campaigns/spring/offers/a", {"bid": "1", "advertiser": "y"}, 400, "advertiser"),
        ("campaigns/spring/offers/a", {"bids": {"hats": "0.0005"}}, 400, "3 decimal places"),
        ("campaigns/sprung/offers/a", {"bid": "1"}, 404, "Did you mean 'spring'"),
        ("placements/p", {"goal": "amount"}, 409, "goal 'clicks'"),
    ]:
        answer = shop.call("PUT", f"/v1/{path}", body)
        assert (answer.status, cause in answer.message) == (status, True), answer.message
    assert "in the campaign 'spring'" in shop.call("DELETE", "/v1/placements/p/offers/hat").message
    assert shop.ok("GET", "changes") == before
