"""Credits count once, edit no charge, and never pass what was charged."""

import pytest


@pytest.fixture
def tokens(site):
    """Two that were charged 0.30 each, and one that was not clicked."""
    site.advertise("x", "0.90")
    site.place({"ad": {"advertiser": "x", "bid": "0.30"}})
    made = [site.token() for _ in range(3)]
    assert list(map(site.click, made[:2])) == [("billed", "0.30")] * 2
    return made


def give(site, name, **fields):
    answer = site.call("POST", "/v1/credits", {"id": name, "reason": "Invalid", **fields})
    if answer.status != 200:
        return answer.status, answer.message
    return answer.json()["status"], answer.json()["credit"]["amount"]


def test_a_credit_counts_once_and_leaves_the_bill(site, tokens):
    site.wait(86_400)
    assert give(site, "a", token=tokens[0]) == ("credited", "0.30")
    assert give(site, "a", token=tokens[0]) == ("duplicate", "0.30")
    assert give(site, "a", token=tokens[1])[0] == 409
    assert give(site, "b", token=tokens[1], amount="0.10") == ("credited", "0.10")
    assert give(site, "c", token=tokens[1]) == ("credited", "0.20")
    given = site.ok("GET", "credits?advertiser=x")["credits"]
    assert [(own["id"], own["date"], own["offer"]) for own in given] == [
        (name, "2025-06-03", "ad") for name in "abc"
    ]
    assert site.ok("GET", f"decisions/{given[0]['decision']}")["offers"][0]["charged"] == "0.30"
    assert site.ok("GET", "advertisers/x/statement")["days"][0]["billed"] == "0.60"


def test_a_credit_above_the_charge_is_refused(site, tokens):
    assert give(site, "first", token=tokens[0])[0] == "credited"
    for fields, cause in [
        ({"token": tokens[0]}, "charged 0.30, of which 0.30 is already credited"),
        ({"token": tokens[1], "amount": "0.300001"}, "above the charge"),
        ({"token": tokens[2]}, "Nothing was charged"),
        ({"token": tokens[1], "advertiser": "y"}, "another advertiser"),
        ({"advertiser": "x", "amount": "0.31"}, "'x' was charged 0.60, of which 0.30"),
        ({"advertiser": "x", "amount": 0}, "above 0"),
        ({"advertiser": "x"}, "needs a token"),
    ]:
        status, message = give(site, "next", **fields)
        assert (status, cause in message) == (400, True), message
    assert give(site, "goodwill", advertiser="x", amount=0.3) == ("credited", "0.30")
    assert give(site, "last", token=tokens[1])[0] == 400
