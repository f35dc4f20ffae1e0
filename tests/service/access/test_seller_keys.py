"""Every route and page, from their tables, with a seller's key and with a browser's."""

import itertools
import re
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from adgrove.service.dashboard.routes import PAGES
from adgrove.service.http.asgi import ROUTES

from ..browsers import CHROME
from ..dashboard.test_pages import Reader

SHOP = "https://shop.example"
RIVAL_S = re.compile(r"zenith|77\.31|0\.6173")  # Its names, budget and bid.
QUERIES = [
    "",
    "advertiser=zenith",
    "find=zen",
    "by=advertiser,campaign,offer",
    "by=offer&format=csv",
]


@pytest.fixture
def shop(site):
    """Each seller has been billed. `blanks` has the values to try in each part of a path."""
    site.place({}, control=0)
    answers = []
    for name, budget, bid in (("acme", "5", "0.25"), ("zenith", "77.31", "0.6173")):
        site.advertise(name, budget)
        offer = {"advertiser": name, "bid": bid, "url": f"{SHOP}/item"}
        site.ok("PUT", f"placements/p/offers/{name}-shoes", offer)
        answers.append(site.decide(eligible=[f"{name}-shoes"], visitor="v"))
        assert site.click(answers[-1]["offers"][0]["token"])[0] == "billed"
        site.ok("PUT", f"campaigns/{name}", {"advertiser": name, "placements": ["p"]})
        site.ok("PUT", f"campaigns/{name}/offers/{name}-shoes", {"bid": bid})
        site.ok("POST", "credits", {"id": name, "reason": "r", "advertiser": name, "amount": "0.1"})
    site.run(site.worker.update_rollups())
    seller = site.ok("POST", "keys", {"name": "a", "role": "advertiser", "advertiser": "acme"})
    browser = site.ok("POST", "keys", {"name": "b", "role": "browser", "origins": [SHOP]})
    blanks = {
        "advertiser": ["acme", "zenith", "zenit"],  # A near miss draws out a suggestion.
        "placement": ["p"],
        "offer": ["acme-shoes", "zenith-shoes", "zenit-shoes"],
        "decision": [answer["id"] for answer in answers],
        "token": [answers[1]["offers"][0]["token"]],
        "key_id": [seller["id"]],
    }
    return SimpleNamespace(seller=seller["key"], browser=browser["key"], blanks=blanks)


def requests(blanks):
    """Yield the method, the path as in its table, and each way to fill it."""
    pages = [(method, page.path) for page in PAGES for method in page.methods]
    for method, path in [*((route.method, route.path) for route in ROUTES), *pages]:
        names = re.findall(r"{(\w+)", path)
        choices = (blanks.get(name, ["acme", "zenith", "zenit"]) for name in names)
        for values, query in itertools.product(itertools.product(*choices), QUERIES):
            filled = re.sub("{.*?}", "{}", path).format(*map(quote, values))
            yield method, path, f"{filled}?{query}"


def walk(reader, blanks, headers, form=None):
    """Return the paths that answered, and those of them that told of the rival."""
    opened, telling = set(), set()
    for method, path, address in requests(blanks):
        answer = reader.send(method, address, headers=headers, data=form)
        assert answer.status_code < 500, address
        told = f"{answer.text} {answer.headers}"
        told = re.sub(r"advertiser(=|%3D)zenith", "", told)  # A page's links repeat its query.
        if answer.status_code == 303:
            told = answer.text  # So does the way back from signing in, with the path.
        if answer.status_code in (200, 202):
            opened.add((method, path))
        if RIVAL_S.search(told):
            telling.add((method, path))
    return opened, telling


PUBLIC = {(route.method, route.path) for route in ROUTES if route.access == "anyone"}


@pytest.mark.parametrize("is_signed_in", [False, True])
def test_a_seller_finds_nothing_of_another_and_changes_nothing(site, shop, is_signed_in):
    reader, headers, before = Reader(site), {}, site.ok("GET", "changes")
    if is_signed_in:
        signed_in = reader.send("POST", "/sign-in", data={"key": shop.seller})
        assert signed_in.headers["location"] == "/advertisers/acme"
    else:
        headers = {"authorization": f"Bearer {shop.seller}"}
    page = reader.send("GET", "/", headers=headers, follow_redirects=True).text
    assert "0.25" in page and "Change budget" not in page
    form = {"form_token": re.search('"form_token" value="(.*?)"', page)[1], "paused": "True"}
    opened, telling = walk(reader, shop.blanks, headers, form)
    assert telling == set()
    limited = {("GET", page.path) for page in PAGES if page.sellers != "closed"}
    if not is_signed_in:
        limited |= {("GET", route.path) for route in ROUTES if route.sellers != "closed"}
    assert opened - PUBLIC == limited
    assert site.ok("GET", "changes") == before


def test_a_browser_key_opens_nothing_more_than_deciding_and_outcomes(site, shop):
    reader = Reader(site)
    assert reader.send("POST", "/sign-in", data={"key": shop.browser}).status_code == 403
    headers = {"authorization": f"Bearer {shop.browser}", "origin": SHOP, **CHROME}
    opened, telling = walk(reader, shop.blanks, headers)
    assert (opened - PUBLIC, telling) == (set(), set())
    admitted = {
        path
        for method, path, address in requests(shop.blanks)
        if (method, path) not in PUBLIC
        and address.endswith("?")
        and reader.send(method, address, headers=headers).status_code not in (303, 403)
    }
    assert admitted == {"/v1/decisions", "/v1/clicks", "/v1/impressions"}


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_same_walk_finds_the_rival_with_an_admin_key(site, shop):
    reads = SimpleNamespace(send=lambda _, *rest, **more: Reader(site).send("GET", *rest, **more))
    headers = {"authorization": "Bearer admin-key-for-tests"}
    _, telling = walk(reads, shop.blanks | {"advertiser": ["zenit"], "offer": ["zenit"]}, headers)
    paths = {path for _, path in telling}
    assert {"/advertisers", "/metrics", "/v1/advertisers/{advertiser}", "/v1/changes"} <= paths
