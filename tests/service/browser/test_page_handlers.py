"""What a browser key can and cannot do."""

import pytest

from ..browsers import CHROME

SHOP = "https://shop.example"
FETCH = {"user-agent": CHROME["user-agent"], "origin": SHOP, "sec-fetch-mode": "cors"}


@pytest.fixture
def post(site):
    site.advertise("acme", "10")
    site.place({"ad": {"advertiser": "acme", "bid": "0.30", "url": f"{SHOP}/ad", "payload": "Hi"}})
    key = site.ok("POST", "keys", {"name": "web", "role": "browser", "origins": [SHOP]})["key"]

    def send(path, body=None, headers=(), key=key, **fields):
        body = {"placement": "p", **fields} if body is None else body
        return site.call("POST", f"/v1/{path}", body, key, FETCH | dict(headers))

    return send


def token(post, **fields):
    return {"token": post("decisions", **fields).json()["offers"][0]["token"]}


def test_a_page_decides_and_reports_and_learns_nothing_of_money(site, post):
    (offer,) = post("decisions").json()["offers"]
    body = {"token": offer.pop("token")}
    assert offer == {"offer": "ad", "payload": "Hi", "url": f"{SHOP}/ad"}
    assert post("impressions", body).json() == post("clicks", body).json() == {"status": "recorded"}
    assert post("clicks", body).json() == {"status": "duplicate"}
    assert site.billed_today("acme") == "0.30"
    assert post("decisions", explain=True).status == 403
    assert post("rewards", body | {"amount": 5}).status == 403
    assert post("clicks", body | {"amount": 5}).status == 400
    site.ok("PUT", "placements/secret-launch", {})
    assert post("decisions", placement="secret-lunch").message == "There is no such placement."


def test_it_works_only_from_its_origins(site, post):
    other = "https://other.example"
    site.ok("POST", "keys", {"name": "theirs", "role": "browser", "origins": [other]})
    for origin in (other, f"{SHOP}.other.example", "http://shop.example", "null", ""):
        assert post("decisions", headers={"origin": origin}).status == 403
    for answer in (post("decisions"), post("decisions", slots=0), post("clicks", token(post))):
        assert answer.headers["access-control-allow-origin"] == SHOP
    assert "access-control-allow-origin" not in post("decisions", key="api-key-for-tests").headers
    for path, origin, status in [
        ("decisions", SHOP, 204),
        ("decisions", "https://unknown.example", 403),
        ("rewards", SHOP, 405),
        ("keys", SHOP, 405),
    ]:
        answer = site.call("OPTIONS", f"/v1/{path}", key=None, headers={"origin": origin})
        assert answer.status == status
        assert ("access-control-allow-origin" in answer.headers) == (status == 204)


def test_robots_prefetches_and_repeats_are_not_billed(site, post):
    first = token(post, visitor="v")
    crawler = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
    for headers in ({"user-agent": crawler}, {"user-agent": "curl/8"}, {"sec-purpose": "prefetch"}):
        for path in ("clicks", "impressions"):
            assert post(path, first, headers).json() == {"status": "invalid"}
    assert site.billed_today("acme") == "0.00"
    assert post("clicks", first).json() == {"status": "recorded"}
    assert post("clicks", token(post, visitor="v")).json() == {"status": "repeat"}
    cookie = post("clicks", token(post)).headers["set-cookie"].partition(";")[0]
    assert post("clicks", token(post), {"cookie": cookie}).json() == {"status": "repeat"}
    assert site.billed_today("acme") == "0.60"


def test_made_up_baselines_add_no_names_to_the_reports(site, post):
    site.ok("PATCH", "placements/p", {"holdout": 1})
    for number in range(20):
        names = [f"made-up-{number}", "ad", f"other-{number}"]
        answer = post("decisions", baseline=names, slots=3).json()
        assert (answer["group"], [own["offer"] for own in answer["offers"]]) == ("baseline", names)
    assert post("clicks", {"token": answer["offers"][0]["token"]}).json() == {"status": "recorded"}
    totals = site.ok("GET", "placements/p/stats")["offers"]
    assert {name: (own["shown"], own["clicks"]) for name, own in totals.items()} == {
        "page/1": (20, 1),
        "ad": (20, 0),
        "page/3": (20, 0),
    }


def test_large_bodies_are_refused_or_count_as_several_requests(site, post, clock):
    assert post("decisions", context={"a": "x" * 9000}).status == 413
    assert "at most 20 slots" in post("decisions", slots=21).message
    earlier, large = token(post), {"context": {"a": "x" * 7900}}
    answers = [post("decisions", **large) for _ in range(110)]
    assert 95 < sum(answer.status == 200 for answer in answers) < 105  # 800 KB of the burst.
    refused = answers[-1]
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    assert refused.headers["access-control-allow-origin"] == SHOP
    assert post("clicks", earlier).status == 200
    clock.now_s += 1
    assert post("decisions", **large).status == 200
