import pytest

BIDS = {"Red Shoes": "0.20", '"red shoes"': "0.40", "+shoes +sale": "0.30"}


@pytest.fixture
def shop(site):
    for name in "ab":
        site.ok("PUT", f"advertisers/{name}", {"daily_budget": "100", "pacing": "asap"})
    offers = {
        "a": {"advertiser": "a", "bids": BIDS, "negative": ["free"]},
        "b": {
            "advertiser": "b",
            "bid": "0.10",
            "bids": {"+kids": "0.50"},
            "negative": ['"on sale"'],
        },
        "house": {"negative": ["[red shoes]"]},
    }
    site.place(offers)
    return site


def logged(site, query, **more):
    answer = site.ok("POST", "decisions", {"placement": "p", "query": query, "slots": 3, **more})
    offers = site.ok("GET", f"decisions/{answer['id']}")["offers"]
    return {own["offer"]: (own["price"], own["keyword"]) for own in offers}


FLAT, FREE = ("0.10", None), ("0.00", None)


@pytest.mark.parametrize("more", [{}, {"eligible": ["house", "b", "a"]}, {"explain": True}])
def test_the_most_specific_match_gives_the_price_and_is_logged(shop, more):
    for query, expected in {
        "RED shöes": {"a": ("0.20", "Red Shoes"), "b": FLAT},
        "red shoes size 9": {"a": ("0.40", '"red shoes"'), "b": FLAT, "house": FREE},
        "kids shoes on sale": {"a": ("0.30", "+shoes +sale"), "house": FREE},
        "free red shoes, kids": {"b": ("0.50", "+kids"), "house": FREE},
        "horseshoes sale": {"b": FLAT, "house": FREE},
        None: {"b": FLAT, "house": FREE},
    }.items():
        assert logged(shop, query, **more) == expected


def test_a_keyword_does_not_bring_in_an_offer_that_the_request_left_out(shop):
    assert logged(shop, "red shoes", eligible=["b"]) == {"b": FLAT}


def test_explain_names_the_keyword_that_ruled_an_offer_out(shop):
    def standing(query):
        body = {"placement": "p", "query": query, "explain": True}
        own = shop.ok("POST", "decisions", body)["explain"]["a"]
        return own["reason"], own["bid"], own["keyword"]

    assert standing("red shoes for FREE") == ("negative_keyword", "0.00", "free")
    assert standing("hats") == ("no_bid", "0.00", None)


def test_changed_keywords_take_effect_and_the_old_ones_stop(shop):
    path = "placements/p/offers/a"
    shop.ok("PATCH", path, {"bids": {"+hats": "0.70"}, "negative": None})
    assert "a" not in logged(shop, "red shoes")
    assert logged(shop, "free hats")["a"] == ("0.70", "+hats")
    shop.ok("DELETE", path)
    assert "a" not in logged(shop, "free hats")
