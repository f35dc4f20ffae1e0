from concurrent.futures import ThreadPoolExecutor

from adgrove.service import tokens
from adgrove.store.log import archive, decision_log
from adgrove.store.maintenance import tidying
from adgrove.store.rollups import shard_fold, tally
from adgrove.store.visitors import visits

DAY_S = 86_400


def found(site, name, since_us=0):
    with site.store.read() as db:
        return [
            (own.key, own.offers)
            for own in visits.of_visitor(db, site.worker.signer.visitor(name), since_us)
        ]


def test_a_visitors_decisions_are_found_waiting_folded_and_archived(site):
    site.place("abc")
    answers = []
    for _ in range(3):
        site.wait(DAY_S)
        tally.fold(site.store)
        list(tidying.tidy(site.store, site.clock()))
        answers.insert(0, site.decide(visitor="ann", slots=2))
        site.decide(visitor="bob"), site.decide()
    wanted = [
        (tokens.key_of(own["id"]), tuple(ad["offer"] for ad in own["offers"])) for own in answers
    ]
    assert found(site, "ann") == wanted
    assert found(site, "ann", wanted[1][0].time_us) == wanted[:2]
    assert found(site, "cy") == []


def test_visitors_who_wait_in_shards_are_found_erased_and_counted_once(site, monkeypatch):
    monkeypatch.setattr(shard_fold, "_MOST_ROWS_AT_ONCE", 3)
    site.place("ab")
    for _ in range(3):
        site.post_all("decisions", [{"placement": "p", "visitor": f"v{n}"} for n in range(600)])
        tally.fold(site.store, shards=range(0))
    with site.store.read() as db:
        assert db.one("SELECT count(*) FROM visits") == (0,)
    assert len(found(site, "v7")) == 3
    assert site.ok("DELETE", "visitors/v7") == {"decisions": 3}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(tally.fold, [site.store] * 3))
    assert (found(site, "v7"), len(found(site, "v8"))) == ([], 3)
    with site.store.read() as db:
        assert db.rows("SELECT decisions, count(*) FROM visitors GROUP BY decisions") == [(3, 599)]
        assert db.rows("SELECT * FROM sharded_journal") == []


def test_outcomes_that_wait_in_their_offer_s_shard_name_no_visitor(site):
    site.place("ab")
    answers = site.post_all("decisions", [{"placement": "p", "visitor": n} for n in range(600)])
    site.post_all("clicks", [{"token": own["offers"][0]["token"]} for own in answers])
    assert site.ok("DELETE", "visitors/7") == {"decisions": 1}
    with site.store.read() as db:
        waiting = b"".join(entry for (entry,) in db.rows("SELECT entry FROM sharded_journal"))
    assert [site.worker.signer.visitor(name) in waiting for name in "78"] == [False, True]
    assert site.ok("GET", "placements/p/stats")["clicks"] == 600


def test_a_late_click_does_not_bring_a_visitors_retention_forward(site):
    site.place("ab")
    token = site.token(visitor="ann")
    site.wait(60)
    last_us = tokens.key_of(site.decide(visitor="ann")["id"]).time_us
    tally.fold(site.store)
    site.click(token)
    tally.fold(site.store)
    with site.store.read() as db:
        assert db.rows("SELECT last_us, decisions, clicks FROM visitors") == [(last_us, 2, 1)]


def test_erasing_reads_only_the_parts_that_have_the_visitor(site, monkeypatch):
    monkeypatch.setattr(archive, "_PART_DECISIONS", 10)
    site.place("ab")
    site.post_all("decisions", [{"placement": "p", "visitor": f"v{n}"} for n in range(200)])
    site.wait(2 * DAY_S)
    list(tidying.tidy(site.store, site.clock()))
    reads, read_part = [], decision_log.read_part
    monkeypatch.setattr(decision_log, "read_part", lambda *a: reads.append(1) or read_part(*a))
    assert site.ok("DELETE", "visitors/v77") == {"decisions": 1}
    assert (len(reads), found(site, "v77"), len(found(site, "v78"))) == (1, [], 1)


def test_visits_end_with_retention(site):
    site.place("ab")
    site.decide(visitor="ann")
    site.wait(5 * DAY_S)
    kept = site.decide(visitor="ann")
    tally.fold(site.store)
    list(tidying.tidy(site.store, site.clock(), retention_days=3))
    assert [key for key, _ in found(site, "ann")] == [tokens.key_of(kept["id"])]
