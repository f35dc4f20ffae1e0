"""Making, using and revoking named keys."""

import asyncio
import threading
import time

import httpx
import pytest

from ..conftest import KEYS
from ..dashboard.test_pages import Reader

SHOP = "https://shop.example"


def test_a_key_does_what_its_role_allows_and_only_its_hash_is_kept(site, store):
    site.place("ab")
    made = {
        role: site.ok("POST", "keys", {"name": f"Our {role}", "role": role})
        for role in ("admin", "decide")
    }
    for role, statuses in (("admin", [200, 200]), ("decide", [200, 403])):
        calls = [("POST", "/v1/decisions", {"placement": "p"}), ("GET", "/v1/keys")]
        assert [site.call(*call, key=made[role]["key"]).status for call in calls] == statuses
    listed = site.ok("GET", "keys")["keys"]
    assert [own["name"] for own in listed] == [
        *("ADGROVE_API_KEY", "ADGROVE_ADMIN_KEY", "Our admin", "Our decide")
    ]
    assert listed[2] == {name: made["admin"][name] for name in ("name", "role", "id", "created")}
    with store.read() as db:
        stored = str([db.rows(f"SELECT * FROM {table}") for table in db.tables()])
    assert "Our admin" in stored
    assert not any(own["key"][-20:] in stored for own in made.values())


def test_a_new_key_works_at_once_on_another_worker_and_a_revoked_one_changes_nothing(new_site):
    first, second = new_site(), new_site(1)
    made = first.ok("POST", "keys", {"name": "ann", "role": "admin"})
    reader = Reader(second)
    reader.send("POST", "/sign-in", data={"key": made["key"]})
    assert reader.send("GET", "/").status_code == 200
    first.ok("DELETE", f"keys/{made['id']}")
    assert first.call("GET", "/v1/keys", key=made["key"]).status == 401
    assert second.call("PUT", "/v1/placements/p", {}, made["key"]).status == 401  # Before its poll.
    assert first.ok("GET", "placements") == {"placements": []}
    time.sleep(0.9)  # This worker never polls.
    assert reader.send("GET", "/").status_code == 303
    assert first.call("DELETE", f"/v1/keys/{made['id']}").status == 404


def test_a_revoked_key_stops_within_a_second_on_every_node(location, serve, serve_node):
    start = serve_node if location.url else serve
    first, second = start(), start()
    first.ok("PUT", "placements/p", {})
    made = first.ok("POST", "keys", {"name": "ann", "role": "admin"})
    headers = {"authorization": f"Bearer {made['key']}"}
    with httpx.Client(base_url=second.url, trust_env=False, timeout=60) as http:

        def statuses():  # The fast lane, a route and a session.
            decided = http.post("/v1/decisions", json={"placement": "p"}, headers=headers)
            answers = (decided, http.get("/v1/keys", headers=headers), http.get("/"))
            return [answer.status_code for answer in answers]

        http.post("/sign-in", data={"key": made["key"]})
        assert statuses() == [200, 200, 200]
        first.ok("DELETE", f"keys/{made['id']}")
        time.sleep(1)
        assert statuses() == [401, 401, 303]


def test_a_deleted_advertiser_s_key_does_not_open_the_next_of_that_name(site):
    site.advertise("acme", "1")
    made = site.ok("POST", "keys", {"name": "a", "role": "advertiser", "advertiser": "acme"})
    site.ok("DELETE", "advertisers/acme")
    site.advertise("acme", "2")
    assert site.call("GET", "/v1/advertisers/acme", key=made["key"]).status == 401


def test_origins_are_kept_as_browsers_spell_them(site):
    typed = ["HTTPS://Shop.Example:443/", SHOP, "http://localhost:8080", "https://bücher.example"]
    made = site.ok("POST", "keys", {"name": "web", "role": "browser", "origins": typed})
    assert made["origins"] == [SHOP, "http://localhost:8080", "https://xn--bcher-kva.example"]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_bad_key_is_refused_with_the_cause(site):
    origins = [
        "*",
        "null",
        "shop.example",
        f"{SHOP}/cart",
        "https://*.example",
        "https://a:b",
        "\0",
    ]
    for body, cause in [
        ({"role": "root"}, "Invalid enum value"),
        ({"role": "admin", "name": "\0"}, "printable"),
        ({"role": "admin", "name": "ADGROVE_ADMIN_KEY"}, "built-in"),
        ({"role": "admin", "advertiser": "acme"}, "only for a key with the role 'advertiser'"),
        ({"role": "decide", "origins": [SHOP]}, "only for a key with the role 'browser'"),
        ({"role": "advertiser"}, "Name the key's `advertiser`"),
        ({"role": "advertiser", "advertiser": "acme"}, "no advertiser 'acme'"),
        ({"role": "browser", "origins": []}, "needs `origins`"),
        *(({"role": "browser", "origins": [own]}, "a scheme and a host") for own in origins),
    ]:
        assert cause in site.call("POST", "/v1/keys", {"name": "n", **body}).message
    for built_in in (listed := site.ok("GET", "keys")["keys"]):
        assert "only be replaced" in site.call("DELETE", f"/v1/keys/{built_in['id']}").message
    assert len(listed) == 2


def test_slow_pages_hold_up_neither_a_revocation_nor_a_capped_decision(new_site):
    site, other, is_over = new_site(), new_site(), threading.Event()
    site.place({"a": {"cap": {"count": 9, "per_s": 60}}})
    made, body = other.ok("POST", "keys", {"name": "Old", "role": "decide"}), {"placement": "p"}
    assert site.call("POST", "/v1/decisions", body, made["key"]).status == 200
    other.call("DELETE", f"/v1/keys/{made['id']}")

    async def beside_slow_pages():
        slow = asyncio.gather(*(site.worker.read(lambda _: is_over.wait()) for _ in range(40)))
        await asyncio.sleep(0.1)
        try:
            async with asyncio.timeout(20):
                await site.worker.keyring.sync()
                return [
                    (await site.send("POST", "/v1/decisions", body | {"visitor": 1}, key)).status
                    for key in (made["key"], KEYS.api)
                ]
        finally:
            is_over.set()
            await slow

    assert site.run(beside_slow_pages()) == [401, 200]
