"""Moving an embedded store to PostgreSQL, and restoring a backup there."""

from contextlib import closing

import numpy as np
import pytest

from adgrove.store.backends.postgres.session import Session
from adgrove.store.log.records import DAY_S
from adgrove.store.maintenance import tidying
from adgrove.store.opening import Location
from adgrove.store.rollups import shard_fold, tally

from ..database import PASSWORD


def contents(location):
    with closing(location.open()) as store, store.read() as db:
        return {name: sorted(db.rows(f"SELECT * FROM {name}"), key=repr) for name in db.tables()}


def is_empty(location):
    with closing(location.connect(create=True)) as store, store.read() as db:
        return not db.tables() and not db.one(
            "SELECT 1 FROM pg_namespace WHERE nspname = 'adgrove'"
        )


@pytest.fixture
def location(tmp_path):
    return Location(tmp_path / "data")


@pytest.fixture
def tokens(site, monkeypatch):
    """Fill every table. Return a token that was clicked and one that was not."""
    site.advertise("x", "1000", "even")
    site.advertise("x", "1000")
    site.place({"ad": {"advertiser": "x", "bid": "0.30"}, "h": {}, "i": {}}, model="logistic")
    site.ok("PUT", "placements/ruled", {"sticky_s": 60})
    rules = {"cap": {"count": 3, "per_s": 60}, "stop_after": "purchase", "min_share": 0.1}
    site.ok("PUT", "placements/ruled/offers/r", rules)
    site.ok("PUT", "placements/sold", {})
    site.ok("PUT", "campaigns/c", {"advertiser": "x", "placements": ["sold"], "charge": "thousand"})
    site.ok("PUT", "campaigns/c/offers/banner", {"bid": "2.00"})
    rng = np.random.default_rng(0)
    for _ in range(2):
        requests = [{"slots": 2, "visitor": n, "context": {"é": f"\0{n % 2}"}} for n in range(50)]
        site.visit(requests, lambda *_: 0.3, rng)
        site.wait(DAY_S)
    site.train()
    list(tidying.tidy(site.store, site.clock() - DAY_S))
    made = [site.token(), site.token()]
    site.decide(placement="ruled", visitor=0)
    site.ok("POST", "impressions", {"token": site.token(placement="sold")})
    site.ok("POST", "purchases", {"visitor": 0, "id": "order", "amount": "20"})
    goodwill = {"id": "c", "reason": "goodwill", "advertiser": "x", "amount": "0.10"}
    site.ok("POST", "credits", goodwill)
    site.follow()
    with monkeypatch.context() as patch:
        patch.setattr(shard_fold, "ROWS_AT_ONCE", 0)
        site.ok("POST", "purchases", {"visitor": 1, "id": "waiting", "amount": "5"})
        tally.fold(site.store, shards=range(0))
    site.click(made[0])
    site.ok("POST", "rewards", {"token": made[0], "amount": "9.99"})
    return made


@pytest.fixture
def move(run, location, postgres):
    return lambda *more: run("move", "--data", location.data, "--db", postgres.url, *more)


def test_a_moved_store_is_whole_and_goes_on_billing(
    site, tokens, move, location, postgres, new_site, run, database, tmp_path
):
    before, billed = contents(location), site.ok("GET", "advertisers/x/statement")["days"]
    # Only older formats wrote `lift`, only `serve` writes `keys`, and uploads leave no steps.
    assert {name for name, rows in before.items() if not rows} <= {"lift", "keys", "upload_steps"}
    assert "is in use" in move().err and is_empty(postgres)
    site.store.close()
    totals = move("--json").json()
    assert (totals["decisions"], totals["clicks"]) == (104, len(before["clicks"]))
    assert float(totals["billed"]) == pytest.approx(sum(float(day["billed"]) for day in billed))
    assert contents(postgres) == before
    assert "already holds a store" in move().err
    for command in [
        ("serve", "--port", 0),
        ("backup", "--output", tmp_path / "stale.db"),
        ("export", "--placement", "p", "--output", tmp_path / "stale.csv"),
        ("move", "--db", database.create()),
    ]:
        assert "was moved to PostgreSQL" in run(*command, "--data", location.data).err
    assert not any(PASSWORD.encode() in file.read_bytes() for file in location.data.iterdir())
    with closing(postgres.open()) as store:
        statuses = list(map(new_site(store=store).click, tokens))
    assert statuses == [("duplicate", "0"), ("billed", "0.30")]
    (location.data / "adgrove.db-moved").unlink()
    assert contents(location) == before


def test_a_copy_that_differs_is_not_kept(site, tokens, move, location, postgres, monkeypatch):
    site.store.close()
    insert = Session.insert

    def lose_a_click(db, table, rows):
        insert(db, table, rows[1:] if table == "clicks" else rows)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "insert", lose_a_click)
        result = move()
    assert (result.status, "The copy of clicks" in result.err) == (2, True)
    assert is_empty(postgres) and not list(location.data.glob("*-moved"))
    assert move().status == 0


def test_text_that_only_sqlite_took_is_moved(store, move, postgres):
    with store.write() as db:
        names = ["a\0", *(np.random.default_rng(0).bytes(3000).hex() + end for end in "xy")]
        db.insert("drift", [("p", 1, name, "missing", 2) for name in names])
        db.insert("trainings", [("p", 0, 0, 0, 0, "No 'a\0'.", 0)])
    store.close()
    assert move().status == 0
    assert sorted(row[-1] for row in contents(postgres)["drift"]) == [2, 4]


def test_a_backup_goes_into_postgres_and_comes_back(tokens, location, postgres, run, tmp_path):
    first, second, folder = tmp_path / "first", tmp_path / "second", tmp_path / "back"
    assert run("backup", "--data", location.data, "--output", first).status == 0
    assert run("restore", first, "--db", postgres.url).status == 0
    assert "already holds a store" in run("restore", first, "--db", postgres.url).err
    assert run("backup", "--db", postgres.url, "--output", second).status == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADGROVE_DB", postgres.url)
        assert run("restore", second, "--data", folder).status == 0
    assert contents(Location(folder)) == contents(postgres) == contents(location)


def test_move_says_what_it_lacks(run, postgres, tmp_path):
    assert "postgresql://" in run("move", "--data", tmp_path).err
    assert "no store" in run("move", "--data", tmp_path, "--db", postgres.url).err
