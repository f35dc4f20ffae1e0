"""The pages, through ASGI, on a clock that the tests move."""

import csv
import html
import io
import re
from urllib.parse import quote

import httpx
import numpy as np
import pytest

from adgrove.engine.reasons import WORDS, Reason

ADMIN_KEY = "admin-key-for-tests"


class Reader:
    def __init__(self, site):
        transport = httpx.ASGITransport(site.app)
        self.site, self.http = site, httpx.AsyncClient(transport=transport, base_url="http://shop")

    def send(self, method, path, **options):
        return self.site.run(self.http.request(method, path, **options))

    def sign_in(self):
        self.send("POST", "/sign-in", data={"key": ADMIN_KEY})
        self.token = re.search('"form_token" value="(.*?)"', self.send("GET", "/").text)[1]
        return self

    def words(self, path):
        self.site.run(self.site.worker.update_rollups())
        return words(self.send("GET", path).raise_for_status())

    def post(self, path, **form):
        return self.send("POST", path, data={"form_token": self.token, **form})


def words(page):
    text = re.sub("<.*?>", " ", page.text.partition("<main")[2], flags=re.S)
    return " ".join(html.unescape(text).split())


def errors(page):
    found = re.findall(r'id="(\w+)-notes">\s*<p class="error">(.*?)</p>', page.text)
    return {field: html.unescape(message) for field, message in found}


@pytest.fixture
def reader(site):
    return Reader(site).sign_in()


def test_every_page_needs_the_admin_key(site):
    stranger = Reader(site)
    for key in ("", "api-key-for-tests", "é"):
        assert stranger.send("POST", "/sign-in", data={"key": key}).status_code == 403
    assert stranger.send("GET", "/sign-in?ticket=9999999999-0-0").status_code == 200
    paths = [route for route in site.app._rest.routes if not re.match("/v1/|/sign-in", route.path)]
    pages = [route for route in paths if route.name == "answer"]
    assert len(pages) >= 20
    for route in pages:
        for method in route.methods:
            headers = {"authorization": "Bearer api-key-for-tests"}
            answer = stranger.send(method, route.path, headers=headers)
            assert (answer.status_code, answer.headers["location"][:8]) == (303, "/sign-in")


def test_a_session_ends_with_time_and_with_signing_out(site, reader, clock):
    copy = Reader(site)
    copy.http.cookies.update(reader.http.cookies)
    other = Reader(site).sign_in()
    assert copy.send("GET", "/").status_code == 200
    reader.post("/sign-out")
    assert [own.send("GET", "/").status_code for own in (reader, copy, other)] == [303, 303, 200]
    clock.now_s += 13 * 3600
    assert other.send("GET", "/").status_code == 303


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/advertisers?page=2", "/advertisers?page=2"), ("//other.example", "/"), ("/\\other", "/")],
)
def test_signing_in_leads_only_to_the_dashboard(site, wanted, reached):
    answer = Reader(site).send("POST", "/sign-in", params={"next": wanted}, data={"key": ADMIN_KEY})
    assert answer.headers["location"] == reached
    assert "HttpOnly" in answer.headers["set-cookie"]


def test_forms_from_elsewhere_change_nothing(site, reader):
    other = Reader(site).sign_in()
    for token, origin in (("", ""), (other.token, ""), (reader.token, "cross-site")):
        form = {"id": "p", "form_token": token}
        answer = reader.send(
            "POST", "/new-placement", data=form, headers={"sec-fetch-site": origin}
        )
        assert answer.status_code == 403
    assert site.ok("GET", "placements") == {"placements": []}


@pytest.mark.parametrize(
    ("path", "form", "field", "message"),
    [
        ("/new-placement", {"id": " "}, "id", "Fill this in"),
        ("/new-placement", {"id": "p"}, "id", "already exists"),
        ("/new-placement", {"id": "a/b"}, "id", "cannot be 'a/b'"),
        ("/placements/p/settings", {"control": "150"}, "control", "from 0 to 100"),
        ("/placements/p/settings", {"click_window_s": "0"}, "click_window_s", "be above 0."),
        ("/placements/p/settings", {"click_window_s": "nan"}, "click_window_s", "not a number"),
        ("/placements/p/settings", {"training_window": "100.5"}, "training_window", "whole"),
        ("/placements/p/settings", {"position_weights": "0.5 1"}, "position_weights", "not rise"),
        ("/advertisers/acme/settings", {"daily_budget": "1,5"}, "daily_budget", "This must be a"),
        ("/advertisers/acme/settings", {"daily_budget": ""}, "daily_budget", "Fill this in"),
        ("/advertisers/acme/settings", {"timezone": "Europe/Pari"}, "timezone", "Europe/Paris"),
        ("/placements/p/new-offer", {"id": "a"}, "id", "already exists"),
        ("/placements/p/offers/a", {"advertiser": "acme"}, "bid", "bid"),
        ("/placements/p/offers/a", {"bids": "x = 1\r\ny"}, "bids", "Line 2"),
        ("/placements/p/offers/a", {"bids": "x = 1\nx = 2"}, "bids", "repeats"),
        ("/placements/p/offers/a", {"negative": "free\r\n\r\n[]"}, "negative", "is empty"),
        ("/placements/p/offers/a", {"url": "javascript:x"}, "url", "http or https"),
        ("/placements/p/offers/a", {"payload": "{"}, "payload", "JSON"),
        ("/placements/p/offers/a", {"ends": "soon"}, "ends", "a date"),
        ("/placements/p/playground", {"context": "[1]"}, "context", "JSON object"),
        ("/placements/p/playground", {"query": "x" * 2001}, "query", "2,000"),
    ],
)
def test_an_error_stands_beside_its_field(site, reader, path, form, field, message):
    site.place(["a"], control=0.1)
    site.advertise("acme", "5.00")
    lists = ("placements", "advertisers", "placements/p/offers")
    before = [site.ok("GET", own) for own in lists]
    page = reader.post(path, **form)
    assert page.status_code == 400
    assert message in errors(page)[field]
    assert [site.ok("GET", own) for own in lists] == before


def test_an_edit_keeps_what_it_does_not_touch(site, reader):
    site.advertise("acme", "5.00")
    bids = {f"word {number}": "0.10" for number in range(2500)}
    site.place({"a": {"advertiser": "acme", "bids": bids, "paused": True, "payload": ""}})
    before = site.ok("GET", "placements/p/offers/a")
    assert "2,500 keywords" in reader.words("/placements/p/offers/a")
    reader.post("/placements/p/offers/a", bid="0.25", payload='""')
    assert site.ok("GET", "placements/p/offers/a") == before | {"bid": "0.25"}
    reader.post("/placements/p/settings", control="7%", training_window="1000")
    placement = site.ok("GET", "placements/p")
    assert (placement["control"], placement["training_window"]) == (0.07, 1000)


def test_an_open_form_does_not_undo_what_the_api_changed_meanwhile(site, reader):
    def filled(page):
        inputs = re.findall(r'<input [^>]*name="(\w+)"[^>]* value="(.*?)"', page.text, re.S)
        areas = re.findall(r'<textarea id="(\w+)".*?>(.*?)</textarea>', page.text, re.S)
        return {name: html.unescape(text).replace("\n", "\r\n") for name, text in inputs + areas}

    path = "placements/p/offers/a"
    site.advertise("acme", "5.00")
    site.place({"a": {"advertiser": "acme", "bid": "0.10", "bids": {"x": "1", "y": "2"}}})
    form = filled(reader.send("GET", f"/{path}"))
    newer = site.ok("PUT", path, {"advertiser": "acme", "bids": {"z": "3"}, "payload": "new"})
    refused = reader.post(f"/{path}", **form | {"url": "https://shop.example", "ends": "soon"})
    assert list(errors(refused)) == ["ends"]
    reader.post(f"/{path}", **filled(refused) | {"ends": ""})
    assert site.ok("GET", path) == newer | {"url": "https://shop.example"}

    site.ok("PUT", path, {"advertiser": "acme", "bids": {"red\nhat": "1", "big\tboot": "2"}})
    form = filled(reader.send("GET", f"/{path}"))
    reader.post(f"/{path}", **form | {"bids": form["bids"] + "\r\nz = 3"})
    assert site.ok("GET", path)["bids"] == {"red hat": "1", "big boot": "2", "z": "3"}


def test_results_add_up_and_follow_the_period(site, reader):
    site.place(["a", "b"], control=0.5)
    rng = np.random.default_rng(0)
    for _ in range(3):
        site.visit([{}] * 100, lambda _, offer, __: offer == "a", rng)
        site.wait(3600)
    stats = site.ok("GET", "placements/p/stats")
    a, lift = stats["offers"]["a"], stats["lift"]
    page = reader.words("/placements/p")
    assert f"300 decisions and {a['clicks']} clicks since 2025-06-02 08:00:00 UTC" in page
    assert f"a {a['shown']} {a['shown'] / 300:.1%} {a['clicks']} 100.00%" in page
    assert "Control {visitors} {decisions} {per_decision:.4f}".format(**lift["control"]) in page
    assert "{value:+.1%} [{low:+.1%}, {high:+.1%}]".format(**lift["lift_over_control"]) in page
    assert "100 decisions and" in reader.words("/placements/p?last=10 minutes")


def test_long_lists_have_pages_and_a_search(site, reader):
    site.place([f"offer-{number:02}" for number in range(30)])
    site.post_all("decisions", [{"placement": "p", "eligible": ["offer-29"]}] * 2)
    assert re.findall(r"(offer-\d+) \d+ ", reader.words("/placements/p"))[-25:][:2] == [
        "offer-29",
        "offer-00",
    ]
    assert "offer-28 0" in reader.words("/placements/p?page=99")
    assert "offer-00" not in reader.words("/placements/p?find=OFFER-1")
    assert "Nothing matches" in reader.words("/placements/p?find=zzz&page=x&last=x")


def test_spend_and_the_statement_agree_with_the_ledger(site, reader):
    name = "=SUM(A1)"
    site.advertise(name, "1.00", timezone="Asia/Tokyo")
    site.place({"ad": {"advertiser": name, "bid": "0.30"}})
    for token in [site.token() for _ in range(4)]:
        site.click(token)
    site.wait(86_400)
    reader.sign_in()
    page = reader.words(f"/advertisers/{quote(name)}?date=2025-06-02")
    assert "Billed 1.00 100.0% of the budget" in page
    assert "2025-06-02 17:00:00 0.00 0.00 2025-06-02 17:01:00 1.00 0.20" in page
    assert "Today, 2025-06-03 Billed 0.00" in reader.words(f"/advertisers/{quote(name)}")
    text = reader.send("GET", f"/advertisers/{quote(name)}/statement.csv").text
    assert [line[:6] for line in csv.reader(io.StringIO(text))] == [
        ["advertiser", "date", "budget", "billed", "waived", "clicks"],
        ["'=SUM(A1)", "2025-06-02", "1.00", "1.00", "0.20", "4"],
    ]


def test_users_text_stays_text_on_every_page(site, reader):
    nasty, rng = "<script>\"'&?#%20 é", np.random.default_rng(0)
    site.advertise(nasty, "1000.00")
    site.place({nasty: {"advertiser": nasty, "bid": "0.01", "payload": nasty}, "b": {}})
    site.ok("PUT", "placements/p/offers/b", {"advertiser": nasty, "bids": {nasty: "0.01"}})
    site.ok("PUT", f"placements/{nasty}", {"goal": "amount"})
    site.ok("PUT", f"placements/{nasty}/offers/a", {})
    site.ok("POST", "rewards", {"token": site.token(placement=nasty), "amount": "12.50"})
    visitors = [{"context": {nasty: f"{nasty}{n % 2}"}, "query": nasty} for n in range(400)]
    site.visit(visitors, lambda own, offer, _: (own == visitors[0]) == (offer == "b"), rng)
    site.train()
    site.decide(context={nasty: f"{nasty} new"})
    site.run(site.worker.update_rollups())
    seen, waiting = set(), ["/"]
    while waiting:
        page = reader.send("GET", waiting.pop()).raise_for_status()
        assert "<script" not in page.text or page.headers["content-type"].startswith("text/csv")
        links = set(map(html.unescape, re.findall('<a [^>]*href="(/[^"]*)"', page.text)))
        waiting += links - seen - {"/docs"}
        seen |= links
    assert len(seen) > 20
    models = reader.words("/placements/p/models")
    assert f"{nasty} = {nasty}" in models.partition("Segments")[2]
    assert f"{nasty} 0 1" in models.partition("Drift")[2]
    assert "<script" not in reader.post("/placements/p/playground", query=nasty).text


def test_unknown_things_get_a_page_that_says_so(site, reader):
    site.place(["a"])
    assert "Did you mean 'p'?" in words(reader.send("GET", "/placements/pp"))
    for path in (
        "/placements/p/models?version=7",
        "/advertisers/x/statement.csv",
        "/placements/%00",
    ):
        assert reader.send("GET", path).status_code == 404
    assert reader.post("/placements/p/rollback", version="x").status_code == 404
    assert reader.post("/placements/p/playground", context="x" * 2**21).status_code == 413


def test_the_playground_has_words_for_every_reason():
    assert set(WORDS) == set(Reason)
