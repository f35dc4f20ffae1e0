"""Forms as a browser would send them, through ASGI."""

from html.parser import HTMLParser

import pytest

from ..test_pages import Reader, errors, words

OFFER = "/placements/p/offers/a"


class Fields(HTMLParser):
    """What a browser would send from a page's last form."""

    def __init__(self, page):
        super().__init__()
        self.sent, self._open = {}, None
        self.feed(page.text)

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        if tag == "form":
            self.sent = {}
        elif own.get("type") == "checkbox":
            self.sent[own["name"]] += f"\r\n{own['value']}" * ("checked" in own)
        elif tag == "input":
            self.sent[own["name"]] = own.get("value", "")
        elif tag in ("textarea", "select"):
            self._open = own.get("name")
        elif tag == "option" and ("selected" in own or self._open not in self.sent):
            self.sent[self._open] = own["value"]
        if tag == "textarea":
            self.sent[self._open] = ""

    def handle_data(self, text):
        if self._open and self.lasttag == "textarea":
            self.sent[self._open] += text.replace("\n", "\r\n")

    def handle_endtag(self, tag):
        self._open = None if tag in ("textarea", "select") else self._open


def opened(reader, path):
    return Fields(reader.send("GET", path).raise_for_status()).sent


@pytest.fixture
def reader(site):
    site.advertise("acme", "5.00")
    site.place({"a": {"advertiser": "acme", "bids": {"x": "1", "y": "2", "z": "3"}}})
    return Reader(site).sign_in()


def offer(site):
    return site.ok("GET", OFFER[1:])


@pytest.mark.parametrize(
    ("first", "second", "both", "clash"),
    [
        ("x=5 y=2 z=3", "x=1 y=6 z=3", "x=5 y=6 z=3", None),
        ("x=1 z=3 v=7", "x=1 y=2 w=8", "x=1 v=7 w=8", None),
        ("x=5 y=2 z=3", "x=5 y=2", "x=5 y=2", None),
        ("x=5 y=2 z=4", "x=6 y=2 z=3", "x=6 y=2 z=4", "x = 5"),
        ("y=2 z=3", "x=6 y=2 z=3", "x=6 y=2 z=3", "x removed"),
        ("x=5 y=2 z=3", "", "", "x = 5"),
    ],
)
def test_two_people_edit_keywords(site, reader, first, second, both, clash):
    form = opened(reader, OFFER) | {"bid": "1"}
    reader.post(OFFER, **form | {"bids": first.replace(" ", "\n")})
    after_first = offer(site)
    answer = reader.post(OFFER, **form | {"bids": second.replace(" ", "\n")})
    if clash:
        assert clash in errors(answer)["bids"]
        assert offer(site) == after_first
        answer = reader.post(OFFER, **Fields(answer).sent)
    assert answer.status_code == 303
    assert (offer(site)["bids"] or {}) == dict(pair.split("=") for pair in both.split())


def test_a_clash_is_told_even_where_the_typing_is_also_bad(site, reader):
    form = opened(reader, OFFER)
    site.ok("PATCH", OFFER[1:], {"url": "https://shop.example/theirs"})
    error = errors(reader.post(OFFER, **form | {"url": "mine"}))["url"]
    assert "/theirs" in error and "http or https" in error


def test_saving_twice_is_no_clash_with_oneself(reader):
    path = "/advertisers/acme/settings"
    form = opened(reader, path) | {"daily_budget": "10"}
    assert [reader.post(path, **form).status_code for _ in range(2)] == [303, 303]


@pytest.mark.parametrize(
    ("field", "pasted", "message"),
    [
        ("bids", "red shoes\t0.40\t12", "3 columns"),
        ("bids", "red shoes\t\t12", "3 columns"),
        ("bids", "red shoes = 0.40\t12", "two bids"),
        ("bids", "red shoes = 0.40 = 12", "two bids"),
        ("bids", "red shoes,0.40,12", "must look like"),
        ("bids", "Keyword\tBid\nred shoes\t0.40", "line 1"),
        ("negative", "free\texact", "2 columns"),
    ],
)
def test_pasted_columns_are_never_guessed(reader, field, pasted, message):
    assert message in errors(reader.post(OFFER, **{field: pasted}))[field]


def test_two_pasted_columns_are_a_keyword_and_its_bid(site, reader):
    reader.post(OFFER, bids="red shoes\t0.40\r\nsize 12\t0.5\t\r\n[e = 2] = 1\r\n")
    assert offer(site)["bids"] == {"red shoes": "0.40", "size 12": "0.5", "[e = 2]": "1"}


def test_every_bad_field_is_marked_at_once(reader):
    bad = {"id": "a/b", "url": "shop", "bid": "x", "bids": "-free = 1", "negative": "[]"}
    bad |= {"when": '{"a": {"$near": 1}}', "cap": "0 per day", "min_share": "101"}
    bad |= {"starts": "soon", "ends": "later", "payload": "{", "attributes": "[]"}
    marked = errors(reader.post("/placements/p/new-offer", advertiser="acme", **bad))
    assert marked.keys() == bad.keys()
    assert "slash" in marked["id"]
    bad = {"id": "p", "click_window_s": "91 days", "sticky_s": "2 weeks", "training_window": "5"}
    marked = errors(reader.post("/new-placement", **bad))
    assert marked.keys() == bad.keys()
    assert marked["click_window_s"] == "This must be at most 90 days."


def test_every_setting_has_a_field(reader, site):
    site.ok("PUT", "campaigns/c", {"advertiser": "acme", "placements": ["p"]})
    site.ok("PUT", "campaigns/c/offers/o", {"bid": "1"})
    schemas = site.call("GET", "/openapi.json").json()["components"]["schemas"]
    for schema, path, fixed in [
        ("Placement", "/new-placement", ()),
        ("Advertiser", "/new-advertiser", ()),
        ("Campaign", "/new-campaign", ()),
        ("Offer", "/placements/p/new-offer", ()),
        ("CampaignOffer", "/campaigns/c/new-offer", ("value",)),  # Only house offers have one.
    ]:
        fields = schemas[f"{schema}Put"]["properties"]
        settings = {name for name, own in fields.items() if not own.get("readOnly")}
        assert settings - opened(reader, path).keys() == {"paused", *fixed}


def test_rules_and_windows_are_typed_in_words_and_read_back(site, reader):
    typed = {"when": '{"age": {"$gte": 18}}', "cap": "3 per 12 hours", "min_share": "10"}
    reader.post(OFFER, **typed, stop_after="purchase")
    rules = {"when": {"age": {"$gte": 18}}, "cap": {"count": 3, "per_s": 43_200}}
    assert offer(site) == offer(site) | rules | {"stop_after": "purchase", "min_share": 0.1}
    assert opened(reader, OFFER).items() >= typed.items()
    reader.post(OFFER, cap="1/day", when="", stop_after="")
    rules = {"when": None, "cap": {"count": 1, "per_s": 86_400}, "stop_after": None}
    assert offer(site) == offer(site) | rules
    reader.post("/placements/p/settings", sticky_s="1.5h", reward_window_s="14 Days", holdout="25")
    saved = site.ok("GET", "placements/p")
    assert (saved["sticky_s"], saved["reward_window_s"], saved["holdout"]) == (5400, 1209600, 0.25)
    assert opened(reader, "/placements/p/settings")["sticky_s"] == "90 minutes"


def test_a_repeated_create_succeeds_only_if_it_is_the_same(site, reader):
    form = opened(reader, "/new-advertiser") | {"id": "new", "daily_budget": "10"}
    assert [reader.post("/new-advertiser", **form).status_code for _ in range(2)] == [303, 303]
    other = reader.post("/new-advertiser", **form | {"daily_budget": "20"})
    assert "already exists" in errors(other)["id"]
    assert site.ok("GET", "advertisers/new")["daily_budget"] == "10.00"


def test_typing_outlives_the_item_and_its_advertiser(site, reader):
    form = opened(reader, OFFER) | {"url": "https://shop.example"}
    site.ok("DELETE", "advertisers/acme")
    page = reader.post(OFFER, **form)
    assert "Someone deleted this offer" in words(page)
    kept = Fields(page).sent
    assert (kept["id"], kept["advertiser"], kept["url"]) == ("a", "acme", form["url"])
    assert "no advertiser" in errors(reader.post("/placements/p/new-offer", **kept))["advertiser"]
    site.advertise("acme", "1")
    reader.post("/placements/p/new-offer", **kept)
    assert offer(site)["bids"] == {"x": "1", "y": "2", "z": "3"}


@pytest.mark.parametrize(
    ("path", "warning", "then"),
    [
        (OFFER, "still count", "/placements/p"),
        ("/campaigns/c/offers/o", "still count", "/campaigns/c"),
        ("/campaigns/c", "its 1 offer.", "/campaigns"),
        ("/advertisers/acme", "1 campaign and 2 offers", "/advertisers"),
        ("/placements/p", "its 1 offer,", "/"),
    ],
)
def test_deleting_asks_first(site, reader, path, warning, then):
    site.ok("PUT", "campaigns/c", {"advertiser": "acme", "placements": ["p"]})
    site.ok("PUT", "campaigns/c/offers/o", {"bid": "1"})
    assert warning in reader.words(f"{path}/delete")
    assert site.call("GET", f"/v1{path}").status == 200
    for _ in range(2):
        answer = reader.post(f"{path}/delete", back=f"{path}?page=2")
        assert answer.headers["location"] == f"{then}?done=deleted"
    assert site.call("GET", f"/v1{path}").status == 404


@pytest.mark.parametrize(
    "back", ["//other.example", "/\\other", "https://other.example", "/v1/go/x"]
)
def test_a_form_returns_only_to_the_dashboard(reader, back):
    assert reader.post(OFFER, back=back).headers["location"] == "/placements/p?done=saved"


def test_a_form_with_another_session_s_token_is_shown_again_and_not_saved(site, reader):
    form = opened(Reader(site).sign_in(), OFFER) | {"cap": "2 per day"}
    page = reader.post(OFFER, **form)
    assert (page.status_code, offer(site)["cap"]) == (403, None)
    assert "<details open><summary>Rules" in page.text
    reader.post(OFFER, **Fields(page).sent)
    assert offer(site)["cap"]["count"] == 2
    assert reader.post(f"{OFFER}/delete", form_token=form["form_token"]).status_code == 403
    assert offer(site)


def test_two_people_edit_a_campaign_s_placements(site, reader):
    for name in "qr":
        site.ok("PUT", f"placements/{name}", {})
    reader.post("/new-campaign", id="c", advertiser="acme", placements="p")
    form = opened(reader, path := "/campaigns/c/settings")
    reader.post(path, **form | {"placements": ["", "p", "q"]})
    reader.post(path, **form | {"placements": ["", "r"]})
    assert site.ok("GET", "campaigns/c")["placements"] == ["q", "r"]
    reader.post(path, **opened(reader, path) | {"placements": ""})
    assert "c in no placement" in reader.words("/campaigns")
