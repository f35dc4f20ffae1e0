import pytest

from ..browsers import CHROME, SAFARI_OVER_HTTP

AGENT = CHROME["user-agent"]
ROBOTS = [
    *("", "curl/8.5.0", "Wget/1.21.4", "python-requests/2.32.3", "Go-http-client/1.1", "okhttp/4"),
    *("Scrapy/2.11.2 (+https://scrapy.org)", "WhatsApp/2.23.20.0", "an in-house checker"),
    AGENT.replace("Chrome", "HeadlessChrome"),
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    "Mozilla/5.0 (compatible; Discordbot/2.0; +https://discordapp.com)",
    "Mozilla/5.0 (Windows NT 6.1; WOW64) SkypeUriPreview Preview/0.5",
]
NO_NAVIGATIONS = [
    {},
    {"user-agent": "Mozilla/5.0 (Windows NT 10.0; en-US) WindowsPowerShell/5.1"},
    {"user-agent": AGENT, "accept": "*/*"},
    CHROME | {"sec-fetch-mode": "cors", "sec-fetch-dest": "empty"},
    CHROME | {"sec-fetch-mode": "no-cors", "accept": "image/avif,image/webp,*/*;q=0.8"},
]
PREFETCHES = [
    {"sec-purpose": "prefetch;prerender"},
    {"x-sec-purpose": "prefetch"},
    {"purpose": "prefetch"},
    {"x-moz": "prefetch"},
]
APPS = ("CUBOT X30", "[FBAN/FBIOS;FBAV/470.0]", "Instagram 340.0", "[Pinterest/iOS]", "Edg/130.0")
PEOPLE = [
    CHROME,
    SAFARI_OVER_HTTP,
    CHROME | {"sec-fetch-mode": "cors", "x-turbo-request-id": "1"},
    SAFARI_OVER_HTTP
    | {"user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"},
    *(CHROME | {"user-agent": f"{AGENT} {app}"} for app in APPS),
]


@pytest.fixture
def link(site):
    site.advertise("x", "10")
    site.place({"o": {"advertiser": "x", "bid": "0.30", "url": "https://shop.example/é?a=1"}})
    return f"/v1/go/{site.token()}"


def test_robots_are_redirected_unbilled_and_the_visitor_s_click_can_follow(site, link):
    requests = [("GET", CHROME | {"user-agent": agent}) for agent in ROBOTS]
    requests += [("HEAD", CHROME), *(("GET", headers) for headers in NO_NAVIGATIONS)]
    for method, headers in requests:
        answer = site.call(method, link, key=None, headers=headers)
        assert answer.headers["location"] == "https://shop.example/%C3%A9?a=1"
        assert (answer.status, site.billed_today("x")) == (302, "0.00"), headers
    for _ in range(2):
        site.call("GET", link, key=None, headers=CHROME)
    stats = site.ok("GET", "placements/p/stats")
    assert (site.billed_today("x"), stats["clicks"], stats["invalid"]) == ("0.30", 1, len(requests))


def test_a_prefetch_is_declined(site, link):
    for headers in PREFETCHES:
        answer = site.call("GET", link, key=None, headers=CHROME | headers)
        assert (answer.status, answer.headers["cache-control"]) == (503, "no-store")
        assert not answer.headers.keys() & {"location", "refresh"}
    assert site.billed_today("x") == "0.00"


def test_browsers_are_billed(site, link):
    for count, headers in enumerate(PEOPLE, 1):
        site.call("GET", f"/v1/go/{site.token()}", key=None, headers=headers)
        assert site.billed_today("x") == f"{0.3 * count:.2f}", headers
