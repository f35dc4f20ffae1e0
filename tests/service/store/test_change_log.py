"""The log of changes, read through `GET /v1/changes`."""

import pytest

from adgrove.service.access.authors import acting
from adgrove.store import change_log, key_hashes
from adgrove.store.catalog import changes
from adgrove.store.catalog.settings import OfferSettings

from ..dashboard.test_pages import Reader


def newest(site):
    return site.ok("GET", "changes?limit=1")["changes"][0]


def test_each_change_has_its_key_time_and_values(site, clock):
    site.advertise("acme", "5")
    site.place({"o": {"advertiser": "acme", "bid": "0.30"}})
    ann = site.ok("POST", "keys", {"name": "ann", "role": "admin"})
    assert newest(site)["items"] == [
        {
            "kind": "key",
            "id": ann["id"],
            "old": None,
            "new": {"name": "ann", "role": "admin"},
        }
    ]
    clock.set("2025-06-02T09:30:00Z")
    site.call("PATCH", "/v1/advertisers/acme", {"daily_budget": "7"}, ann["key"])
    change = newest(site)
    assert change.pop("time").startswith("2025-06-02T09:30:00")
    budgets = {"old": {"daily_budget": "5.00"}, "new": {"daily_budget": "7.00"}}
    assert change == {
        "number": 5,
        "key_id": ann["id"],
        "key_name": "ann",
        "action": "PATCH /v1/advertisers/acme",
        "items": [{"kind": "advertiser", "id": "acme", **budgets}],
        "omitted": 0,
    }
    site.ok("DELETE", "advertisers/acme")
    advertiser, offer = newest(site)["items"]
    assert (advertiser["old"]["daily_budget"], advertiser["new"]) == ("7.00", None)
    assert (offer["id"], offer["old"]["bid"], offer["new"]) == ("p/o", "0.30", None)
    site.ok("POST", "placements/p/train")
    assert newest(site)["action"] == "POST /v1/placements/p/train"
    site.ok("DELETE", "visitors/jo@example.com")
    assert newest(site)["action"] == "DELETE /v1/visitors/{visitor}"
    assert [own["number"] for own in site.ok("GET", f"changes?key_id={ann['id']}")["changes"]] == [
        5
    ]
    text = site.call("GET", "/v1/changes").content.decode()
    assert ann["key"] not in text and key_hashes.hash_of(ann["key"].encode()) not in text


def test_the_dashboard_s_changes_are_logged_and_what_changes_nothing_is_not(site):
    site.place("a")
    reader = Reader(site).sign_in()
    reader.post("/placements/p/offers/a/pause", paused="True")
    change = newest(site)
    assert (change["key_name"], change["action"], change["items"][0]["new"]) == (
        *("ADGROVE_ADMIN_KEY", "POST /placements/p/offers/a/pause", {"paused": True}),
    )
    assert reader.post("/placements/p/settings", control="150").status_code == 400
    assert site.call("PUT", "/v1/placements/p/offers/a", {"url": "x"}).status == 400
    site.ok("PUT", "placements/p", {})
    site.decide()
    reader.post("/sign-out")
    assert newest(site) == change


def test_a_credit_is_logged_as_money(site):
    site.advertise("acme", "5")
    site.place({"o": {"advertiser": "acme", "bid": "2"}})
    site.click(site.token())
    site.ok("POST", "credits", {"id": "c", "reason": "Sorry", "advertiser": "acme", "amount": "2"})
    (item,) = newest(site)["items"]
    assert item["new"] == {"advertiser": "acme", "amount": "2.00", "reason": "Sorry"}


def test_a_change_that_cannot_be_logged_is_not_made(site, store):
    with store.write("books") as db:
        db.run("DROP TABLE changes")
    assert site.call("PUT", "/v1/placements/p", {}).status >= 500
    assert site.ok("GET", "placements") == {"placements": []}


def test_pages_hold_every_change_once(site):
    site.place("abcdef")
    numbers, page = [], site.ok("GET", "changes?limit=3")
    while page["next"]:
        numbers += [own["number"] for own in page["changes"]]
        page = site.ok("GET", f"changes?limit=3&before={page['next']}")
    assert numbers + [own["number"] for own in page["changes"]] == [7, 6, 5, 4, 3, 2, 1]


def test_one_bid_among_many_is_seen_and_a_huge_value_is_cut(site):
    site.advertise("acme", "5")
    bids = {f"word {n}": "0.10" for n in range(3000)}
    site.place({"o": {"advertiser": "acme", "bids": bids, "payload": "é" * 30_000}})
    assert len(site.call("GET", "/v1/changes?limit=1").content) < 4000
    assert newest(site)["items"][0]["new"]["payload"].endswith("é... (60,002 bytes)")
    site.ok("PATCH", "placements/p/offers/o", {"bids": bids | {"word 7": "0.90", "new": "0.20"}})
    (item,) = newest(site)["items"]
    assert (item["old"], item["new"], item["partial"]) == (
        *({"bids": {"word 7": "0.10"}}, {"bids": {"word 7": "0.90", "new": "0.20"}}, ["bids"]),
    )


@pytest.mark.parametrize("payload", [None, "x" * 900])
def test_a_bulk_change_lists_its_first_items_and_counts_the_rest(site, payload):
    site.place({})
    (key,) = (own for own in site.worker.keyring.by_hash.values() if own.role == "admin")

    def put_all(db):
        for number in range(300):
            changes.put_offer(db, "p", f"o{number}", OfferSettings(payload=payload))

    with acting(key, "POST", "/bulk", {}):
        site.run(site.worker.change(put_all))
    change = newest(site)
    assert 50 < len(change["items"]) == 300 - change["omitted"] <= change_log.MOST_ITEMS
    assert len(site.call("GET", "/v1/changes?limit=1").content) < 70_000


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_every_table_with_revisions_is_logged(store):
    with store.read() as db:
        sql = "SELECT 1 FROM pragma_table_info(?) WHERE name = 'revision'"
        revised = {table for table in db.tables() if db.one(sql, table)}
    derived = {"levels", "campaign_placements"}  # From the log, and from campaigns' settings.
    assert revised - derived == {kind.table for kind in change_log.KINDS}
