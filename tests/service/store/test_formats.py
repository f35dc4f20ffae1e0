"""Stores that released versions wrote."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from adgrove.service.learning import exporting
from adgrove.store.maintenance import tidying, transfer
from adgrove.store.opening import FILE_NAME, Location

ARCHIVED = "063692268a8000aaee2b417582cA"
CLICKED = "0636ba62394000aaee2b417582cA.0.YWQ.6b28134d1f5ecbad9f539869b79d17bd"
UNCLICKED = "0636ba62394002aaee2b417582cA.0.YWQ.f40b7dad88524c1e591d84aadd329fe6"
CAMPAIGN_ARCHIVED = "063692268a800063483eb36d29cA"
CAMPAIGN_UNCLICKED = "0636ba6239400063483eb36d29cA.0.YWQ.faabdf8bb8ca831e0f9c98f75fafdbd8"


def old_store(folder, number, target=None, bids=None):
    """Open a sample, after moving it if the target is PostgreSQL."""
    folder.mkdir()
    with closing(sqlite3.connect(folder / FILE_NAME)) as database:
        database.executescript(Path(__file__).with_name(f"format_{number}.sql").read_text())
        if bids:
            sql = (
                "UPDATE offers SET settings = json_set(settings, '$.bids', json(?)) WHERE id = 'ad'"
            )
            database.execute(sql, [json.dumps(bids)])
            database.commit()
    if target:
        transfer.move(folder / FILE_NAME, target)
    return closing((target or Location(folder)).open())


@pytest.mark.parametrize("number", [1, 2])
def test_each_format_opens_whole(new_site, clock, tmp_path, location, number, request):
    target = location.url and Location(tmp_path, request.getfixturevalue("database").create())
    clock.set("2025-06-04T08:01:00Z")
    with old_store(tmp_path / "old", number, target) as store:
        site = new_site(store=store)
        list(tidying.tidy(store, clock(), retention_days=3))
        offers = site.ok("GET", "placements/p/offers")["offers"]
        assert [(own["id"], own["bids"], own["attributes"]) for own in offers] == [
            ("ad", {"red hats": "0.40"}, None),
            ("house", None, {"kind": "hat"}),
        ]
        archived = site.ok("GET", f"decisions/{ARCHIVED}")
        assert archived["context"] == {"n": 1, "query": "red hats"}
        outcomes = [(own["eligible"], own["charged"], own["amount"]) for own in archived["offers"]]
        assert outcomes == [(["ad"], "0.40", "0.00"), (["house"], "0.00", "9.99")]
        assert [site.click(CLICKED), site.click(UNCLICKED)] == [
            ("duplicate", "0"),
            ("billed", "0.20"),
        ]
        days = site.ok("GET", "advertisers/x/statement")["days"]
        assert [(day["date"], day["billed"], day["waived"]) for day in days] == [
            ("2025-06-02", "0.40", "0.00"),
            ("2025-06-04", "0.50", "0.10"),
        ]
        figures = ("advertiser", "day", "shown", "confirmed", "clicks", "billed", "waived")
        rows = site.ok("GET", "report?by=advertiser,day")["rows"]
        assert [tuple(map(row.get, figures)) for row in rows] == [
            (None, "2025-06-02", 1, 0, 0, "0.00", "0.00"),
            ("x", "2025-06-02", 1, 0, 1, "0.40", "0.00"),
            ("x", "2025-06-04", 2, 1, 2, "0.50", "0.10"),
        ]
        stats = site.ok("GET", "placements/p/stats")
        assert (stats["decisions"], stats["clicks"], stats["offers"]["ad"]["confirmed"]) == (
            3,
            3,
            1,
        )
        assert sum(own["shown"] for own in stats["offers"].values()) == stats["shown"] == 4
        assert stats["filled"] == 3
        current, earlier = site.ok("GET", "placements/p/comparisons")["comparisons"]
        assert current == stats["lift"]
        assert (current["personalized"]["visitors"], current["comparison"]["holdout"]) == (0, 0.1)
        totals = {"visitors": 2, "decisions": 3, "per_decision": pytest.approx(0.3), "capped": 0}
        assert earlier["personalized"] == totals  # With the click that came after the upgrade.
        assert earlier["comparison"]["last"].startswith("2025-06-04T08:00")
        assert (earlier["comparison"]["control"], earlier["comparison"]["holdout"]) == (0, None)
        models = site.ok("GET", "placements/p/models")
        assert (models["training"], models["versions"][0]["report"]["auc"]) == ("Trained.", 0.6)
        exporting.export(store, "p", tmp_path / "log.parquet", clock() + 3600)
        log = pl.read_parquet(tmp_path / "log.parquet").select("offer", "reward", "context.n")
        assert log.rows() == [("ad", 1, 1), ("house", 0, 1), ("ad", 1, 2), ("ad", 1, 3)]
        assert site.ok("DELETE", "visitors/u") == {"decisions": 2}
        assert site.shown() == ["house"]


def test_format_3_opens_whole(new_site, clock, tmp_path, location, request):
    target = location.url and Location(tmp_path, request.getfixturevalue("database").create())
    clock.set("2025-06-04T08:01:00Z")
    with old_store(tmp_path / "old", 3, target) as store:
        site = new_site(store=store)
        ad, _ = site.ok("GET", f"decisions/{CAMPAIGN_ARCHIVED}")["offers"]
        assert (ad["eligible"], ad["charged"]) == ([{"offer": "ad", "relevance": 0.8}], "0.30")
        assert site.click(CAMPAIGN_UNCLICKED) == ("billed", "0.30")
        order = {"visitor": "u", "id": "order", "amount": "20.00"}
        assert site.ok("POST", "purchases", order)["status"] == "duplicate"
        total = site.ok("GET", "report?by=advertiser")["total"]
        figures = ("clicks", "billed", "waived", "credited", "sales")
        assert [total[name] for name in figures] == [2, "0.60", "0.00", "0.10", "20.00"]
        stats = site.ok("GET", "placements/p/stats")
        assert (stats["decisions"], stats["offers"]["ad"]["billed"]) == (2, "0.60")
        assert stats["offers"]["ad"]["shown"] == 2  # The second was waiting in a shard.
        shown = [site.shown(visitor=visitor, context={"n": 1}) for visitor in "uw"]
        assert shown == [[], ["house"]]  # The first has reached the cap.


def test_stored_keyword_bids_stay_exact(new_site, clock, tmp_path, location, request):
    target = location.url and Location(tmp_path, request.getfixturevalue("database").create())
    clock.set("2025-06-05T08:00:00Z")
    queries = ["red hats", "big hats", "-free", "blue hats", "café", "cafe", "[]", "a b"]
    keywords = ['"Red Hats"', "big +hats", "-free", "[blue hats]", "Café", "cafe", "[]", "a b"]
    bids = {keyword: f"0.0{number}" for number, keyword in enumerate(keywords, 1)}
    with old_store(tmp_path / "old", 2, target, bids) as store:
        site = new_site(store=store)

        def bid_on(query):
            return site.decide(query=query, explain=True)["explain"]["ad"]["bid"]

        assert list(map(bid_on, queries)) == list(bids.values())
        assert set(map(bid_on, ["red hats 9", "hats big", "free"])) == {"0.30"}  # The flat bid.
        site.ok("PUT", "placements/p/offers/ad", site.ok("GET", "placements/p/offers/ad"))


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_new_store_has_the_tables_of_a_migrated_one(tmp_path, number):
    """It fails if a released migration is edited."""
    sql = "SELECT name, sql FROM sqlite_master ORDER BY name"
    with (
        old_store(tmp_path / "old", number) as old,
        closing(Location(tmp_path / "new").open(create=True)) as new,
        old.read() as migrated,
        new.read() as fresh,
    ):
        assert migrated.rows(sql) == fresh.rows(sql)
