from itertools import chain

import numpy as np
import polars as pl
import pytest

from adgrove.service.learning import exporting
from adgrove.store.log import archive, decision_log, erasure
from adgrove.store.maintenance import tidying
from adgrove.store.rollups import summaries, tally, traffic

DAY_S = 86_400


@pytest.fixture
def history(site, monkeypatch):
    """Three days of 100 decisions. Returns their answers."""
    monkeypatch.setattr(archive, "_PART_DECISIONS", 40)
    site.advertise("x", "1000")
    site.place({"ad": {"advertiser": "x", "bid": "0.30", "url": "https://shop.example"}, "h": {}})
    rng, answers = np.random.default_rng(0), []
    for day in range(3):
        site.wait(DAY_S * bool(day))
        visitors = [f"visitor/{n % 10}" for n in range(100)]
        requests = [
            {"slots": 2, "visitor": own, "context": {"tag": f"tag-of-{own[-1]}!"}}
            for own in visitors
        ]
        answers += site.visit(requests, lambda *_: 0.3, rng)
    site.wait(7200)
    tally.fold(site.store)
    return answers


def tidy(site, retention_days=None):
    for _ in tidying.tidy(site.store, site.clock(), retention_days):
        pass


def exported(site, tmp_path):
    exporting.export(site.store, "p", tmp_path / "decision_log.parquet", site.clock())
    return pl.read_parquet(tmp_path / "decision_log.parquet")


def test_archiving_changes_nothing_that_can_be_read(site, history, tmp_path):
    def everything():
        return [site.ok("GET", f"decisions/{own['id']}") for own in history[::7]]

    before, decisions = exported(site, tmp_path), everything()
    tidy(site)
    assert (site.count("decisions"), site.count("archive")) == (100, 6)
    assert exported(site, tmp_path).equals(before)
    assert everything() == decisions
    tokens = [{"token": own["offers"][0]["token"]} for own in history[:100]]
    assert {own["status"] for own in site.post_all("clicks", tokens)} == {"duplicate", "expired"}
    assert site.call("GET", f"/v1/go/{tokens[0]['token']}").status == 302
    assert site.train()["versions"][0]["report"]["rows"] == 600


def test_an_open_click_window_keeps_a_decision_out_of_the_archive(site):
    site.place("a", click_window_s=5 * DAY_S)
    token = site.token()
    site.place("a", click_window_s=60)
    site.token()
    site.wait(3 * DAY_S)
    tidy(site, retention_days=1)
    assert (site.count("decisions"), site.count("archive")) == (1, 0)
    assert site.click(token) == ("free", "0")


def test_retention_never_touches_billing(site, history, tmp_path):
    def billing():
        with site.store.read() as db:
            paid = db.rows("SELECT * FROM clicks WHERE advertiser IS NOT NULL")
            return sorted(paid), site.ok("GET", "advertisers/x/statement")

    before, bills = exported(site, tmp_path), billing()
    tidy(site, retention_days=2)
    assert exported(site, tmp_path).equals(before.tail(400))
    site.wait(60 * DAY_S)
    tidy(site, retention_days=2)
    assert [site.count(own) for own in ("decisions", "archive", "visitors")] == [0, 0, 0]
    assert billing() == bills
    assert site.ok("GET", "placements/p/stats")["decisions"] == 300


def test_a_visitor_is_stored_only_as_a_hash_and_can_be_erased(site, history, location, tmp_path):
    def stored():
        if location.url:  # PostgreSQL's files keep old rows until it vacuums.
            with site.store.read() as db:
                rows = [row for name in db.tables() for row in db.rows(f"SELECT * FROM {name}")]
            return b"".join(
                own if type(own) is bytes else str(own).encode() for own in chain(*rows)
            )
        return b"".join(file.read_bytes() for file in location.data.glob("adgrove.db*"))

    bills, hashed = (
        site.ok("GET", "advertisers/x/statement"),
        site.worker.signer.visitor("visitor/3"),
    )
    assert b"visitor/" not in stored()
    tidy(site)
    assert site.ok("DELETE", "visitors/visitor/3") == {"decisions": 30}
    assert hashed not in stored()
    assert b"tag-of-3!" not in stored()
    for own in (history[3], history[203]):
        logged = site.ok("GET", f"decisions/{own['id']}")
        assert logged["visitor"] is logged["context"] is None
    assert exported(site, tmp_path).height == 540
    assert site.ok("GET", "advertisers/x/statement") == bills


def test_an_erasure_during_archiving_is_not_undone(site, history, monkeypatch):
    hashed, pack = site.worker.signer.visitor("visitor/3"), archive.parquet_of

    def erase_then_pack(frame):
        monkeypatch.setattr(archive, "parquet_of", pack)
        erasure.erase_visitor(site.store, hashed)
        return pack(frame)

    monkeypatch.setattr(archive, "parquet_of", erase_then_pack)
    tidy(site)
    with site.store.read() as db:
        visitors = [
            own.visitor for part in decision_log.newest_first(db, "p", 2**60) for own in part
        ]
    assert (len(visitors), visitors.count(None)) == (300, 30)


def test_rollups_by_time_add_up(site, history):
    bill = site.ok("GET", "advertisers/x")
    with site.store.read() as db:
        for span_s in set(traffic.SPANS_S) - {traffic.ALL_TIME_S}:
            first_s, last_s = summaries.traffic_extent(db, "p", span_s)
            steps = range(first_s, last_s + 1, span_s)
            assert summaries.busiest_offers(db, "p", steps)["ad"] == 300
        assert summaries.traffic_by_offer(db, "p")["ad"].shown == 300
        assert summaries.decisions(db, "p") == 300
        spend = summaries.spend_through_day(db, "x", bill["date"])
    assert sum(point.billed_micros for point in spend) == 300_000 * bill["clicks_today"] > 0


def test_retention_deletes_the_lineups_that_no_decision_has(site):
    site.place("a")
    site.decide()
    site.place("b")
    site.decide()
    site.wait(5 * DAY_S)
    kept = site.decide()
    site.wait(DAY_S)
    tidy(site, retention_days=3)
    assert site.count("lineups") == 1
    site.ok("DELETE", "placements/p/offers/b")
    for answer, offers in ((kept, ["a", "b"]), (site.decide(), ["a"])):
        assert site.ok("GET", f"decisions/{answer['id']}")["offers"][0]["eligible"] == offers
