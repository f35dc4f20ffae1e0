"""What is particular to PostgreSQL."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from adgrove.errors import AdgroveError
from adgrove.store.backend import StoreUnavailable, rows_among
from adgrove.store.backends.postgres import heartbeat
from adgrove.store.backends.postgres import store as pool
from adgrove.store.backends.postgres.session import Session, taking
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.settings import PlacementSettings
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_S, DecisionRow, to_us
from adgrove.store.maintenance import tidying
from adgrove.store.opening import Location

from ..database import PASSWORD, free_port

on_postgres = pytest.mark.parametrize("location", ["postgres"], indirect=True)


@pytest.fixture
def refusal(run, tmp_path):
    def of(url):
        result = run("serve", "--data", tmp_path / "data", "--db", url, "--port", 0)
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
        assert not any(part in result.err for part in PASSWORD.split("-"))
        return result.err

    return of


def test_each_way_of_not_reaching_the_database_has_one_clear_error(
    refusal, database, postgres, run, tmp_path, monkeypatch
):
    closed = f"127.0.0.1:{free_port()}"
    for url in [
        f"postgresql://shop:hidden@sesame@{closed}/shop",
        f"postgresql://shop:hidden/sesame@{closed}/shop",
        f"postgresql://shop:hidden%sesame@{closed}/shop",
        f"postgresql://shop:{PASSWORD}@{closed}/shop?colour=red",
        f"postgresql://{closed}?password=hidden@sesame",
        f"postgresql://shop:{PASSWORD}@[::1/shop",
        f"postgresql://127.0.0.1:{PASSWORD}",
        f"postgresql://{closed}/shop&password={PASSWORD}",
        f"postgresql://{closed}/shop?user=shop%20password%3D{PASSWORD}",
        f"postgresql://shop:{PASSWORD}@a..b/shop",
    ]:
        assert "URL is not valid" in refusal(url)
    assert "must start with postgresql://" in refusal(f"host=127.0.0.1 password={PASSWORD}")
    assert f"{closed}/shop failed: Connection refused" in refusal(
        f"postgresql://shop:{PASSWORD}@{closed}/shop"
    )
    wrong = postgres.url.replace(PASSWORD, f"{PASSWORD}s")
    assert 'password authentication failed for user "shop"' in refusal(wrong)
    assert 'database "absent" does not exist' in refusal(database.url("absent"))
    assert "permission denied" in refusal(database.url("postgres"))
    assert "UTF8" in refusal(database.create("TEMPLATE template0 ENCODING 'LATIN1'"))
    monkeypatch.setenv("ADGROVE_DB", postgres.url)
    assert "no store in PostgreSQL at" in run("backup", "--output", tmp_path / "b").err
    assert PASSWORD not in run("serve", "--help").out
    for slip in ("serve --data", "serve --port", "serve", "move", "restore", "backup --output"):
        result = run(*slip.split(), postgres.url)
        assert (result.status, "to --db" in result.err, PASSWORD in result.err) == (2, True, False)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "postgres extra" in refusal(f"postgresql://shop:{PASSWORD}@127.0.0.1:{free_port()}/shop")


def test_many_nodes_can_make_the_tables_and_a_day_s_partition_at_once(postgres):
    row = DecisionRow(5, 0, "p", 9, None, 0, 1, 0, 0, 1, "[]", "{}")

    def start(worker):
        with closing(postgres.open(create=True)) as store, store.write() as db:
            db.insert("decisions", [row._replace(worker=worker)])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(start, range(8)))
    with closing(postgres.open()) as store, store.read() as db:
        assert db.one("SELECT count(*) FROM decisions") == (8,)


def test_ids_sort_as_in_sqlite_whatever_the_locale(database, tmp_path):
    try:
        url = database.create("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    except psycopg.Error:
        pytest.skip("This PostgreSQL has no ICU locales.")
    names = ["b", "B", "a b", "ab", "é", "_z"]
    with closing(Location(tmp_path, url).open(create=True)) as store, store.write("books") as db:
        for name in names:
            changes.put_placement(db, name, PlacementSettings())
        assert [row.id for row in items.placements(db)] == sorted(names)


@on_postgres
def test_a_lookup_reads_one_day_and_archived_days_are_dropped(site, store):
    def days():
        with store.read() as db:
            return [name[-2:] for name in db.partitions()]

    def tidy():
        list(tidying.tidy(store, site.clock(), retention_days=30))

    for window_s in (60, 9 * DAY_S, 60):
        site.place("a", click_window_s=window_s)
        site.decide()
        site.wait(DAY_S)
    token = site.token()
    assert days() == ["02", "03", "04", "05"]
    with store.read() as db:
        key = f"placement = 'p' AND time_us = {to_us(site.clock())} AND worker = 1"
        plan = str(db.rows(f"EXPLAIN {decision_log.DECISIONS} WHERE {key}"))
    assert [day for day in days() if f"decisions_2025_06_{day}" in plan] == ["05"]
    tidy()
    with store.read() as export:  # Dropping gives way to a reader.
        export.one("SELECT 1 FROM decisions WHERE time_us = 0")
        tidy()
        assert days() == ["02", "03", "04", "05"]
    tidy()
    assert (days(), site.click(token)) == (["03", "05"], ("free", "0"))
    with store.read() as db:
        assert sum(map(len, decision_log.newest_first(db, "p", 2**60))) == 4


@on_postgres
def test_a_click_whose_commit_is_never_confirmed_is_billed_once(site, monkeypatch):
    site.advertise("x", "1")
    site.place({"o": {"advertiser": "x", "bid": "0.30"}})
    token = site.token()

    def commit_unheard(session):
        session.command("COMMIT")
        session.cut()
        session.command("SELECT 1")

    with monkeypatch.context() as patch:
        patch.setattr(Session, "commit", commit_unheard)
        assert site.call("POST", "/v1/clicks", {"token": token}).status == 503
    assert site.click(token) == ("duplicate", "0")
    assert site.ok("GET", "advertisers/x")["billed_today"] == "0.30"


@on_postgres
def test_connections_that_the_server_closed_are_replaced_unnoticed(site, database):
    site.place("a")
    site.click(token := site.token())
    database.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'shop'"
    )
    assert (site.shown(), site.click(token)) == (["a"], ("duplicate", "0"))


@on_postgres
def test_an_urgent_write_gives_up_on_a_server_that_still_answers_others(store, monkeypatch):
    monkeypatch.setattr(pool, "URGENT_S", 0.2)
    with store.write() as db:
        db.one("SELECT pg_sleep(0.6)")
    with pytest.raises(StoreUnavailable, match="no commit in"), store.write(urgent=True) as db:
        db.one("SELECT pg_sleep(30)")


@on_postgres
def test_a_leader_that_falls_silent_is_replaced(store, location, monkeypatch, eventually):
    monkeypatch.setattr(heartbeat, "_GREETING", heartbeat._GREETING.replace("10s", "1s"))
    with closing(location.open()) as frozen:
        assert frozen.leads() and not store.leads()
        with frozen._heartbeat._turn:
            eventually(store.leads, 20)
        eventually(lambda: not frozen.leads(), 20)


@pytest.mark.parametrize("error_s", [-DAY_S, 3, DAY_S])
def test_a_node_with_a_wrong_clock_goes_by_the_database_s(postgres, monkeypatch, error_s):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + error_s)
    with closing(postgres.open(create=True)) as store:
        assert store.now() == pytest.approx(true_time(), abs=1)


def test_a_role_that_could_not_add_a_day_may_read_but_not_serve(database, postgres):
    postgres.open(create=True).close()
    role = f"guest_{postgres.url.rpartition('/')[2]}"
    database.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    guest = Location(postgres.data, postgres.url.replace("//shop:", f"//{role}:"))
    with psycopg.connect(postgres.url, autocommit=True) as owner:
        owner.execute(f"GRANT ALL ON SCHEMA adgrove TO {role}")
        owner.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA adgrove TO {role}")
        with pytest.raises(AdgroveError, match=f"{role} does not own .* Connect as shop"):
            guest.open(create=True)
        guest.open().close()
        database.run(f"GRANT shop TO {role}")
        with closing(guest.open(create=True)) as store, store.write() as db:
            db._add_day(0)
        with pytest.raises(AdgroveError, match="shop does not own the table decisions_1970"):
            postgres.open(create=True)
        owner.execute(f"REVOKE CREATE ON SCHEMA adgrove FROM shop, {role}")
        with pytest.raises(AdgroveError, match="GRANT USAGE, CREATE ON SCHEMA"):
            guest.open(create=True)


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_refused_untouched(database, postgres, mode, round_robin):
    with database.pooled(postgres.url, pool_mode=mode, server_round_robin=round_robin) as url:

        def ask(sql):
            with psycopg.connect(url, autocommit=True) as connection:
                return connection.execute(sql).fetchone()

        with ThreadPoolExecutor(2) as threads:  # So that the pool has two connections.
            list(threads.map(ask, ["SELECT pg_sleep(0.2)"] * 2))
        with pytest.raises(AdgroveError, match="session mode"):
            Location(postgres.data, url).open(create=True)
        changed = "SELECT array_agg(name) FROM pg_settings WHERE source = 'session'"
        for _ in range(3):  # PgBouncer itself sets this one, for each client.
            assert ask(f"{changed} AND name <> 'application_name'") == (None,)


def test_a_pooler_in_session_mode_works(database, postgres):
    with (
        database.pooled(postgres.url, pool_mode="session") as url,
        closing(Location(postgres.data, url).open(create=True)) as store,
    ):
        for number in range(10):  # Enough for psycopg to prepare the statement.
            with store.write("books", urgent=True) as db:
                db.insert("counters", [("test", str(number), 1)])
        assert store.leads()


@pytest.mark.parametrize(
    ("inherited", "used"),
    [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")],
)
def test_settings_that_lose_commits_or_end_long_work_are_not_inherited(postgres, inherited, used):
    with psycopg.connect(postgres.url, autocommit=True) as owner:
        for setting in (f"synchronous_commit = {inherited}", "statement_timeout = 100"):
            owner.execute(f"ALTER DATABASE {owner.info.dbname} SET {setting}")
    with closing(postgres.open(create=True)) as store, store.write() as db:
        assert db.one("SHOW synchronous_commit") == (used,)
        db.one("SELECT pg_sleep(0.15)")


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_connection_that_is_cut_leaves_no_lock_behind(database, postgres, monkeypatch, is_pooled):
    monkeypatch.setattr(pool, "URGENT_S", 0.2)
    with ExitStack() as stack:
        url = stack.enter_context(database.pooled(postgres.url)) if is_pooled else postgres.url
        store = stack.enter_context(closing(Location(postgres.data, url).open(create=True)))
        with pytest.raises(StoreUnavailable), store.write("books", urgent=True) as db:
            db.one("SELECT pg_sleep(60)")
        with store.write() as db:
            db.command(f"SET LOCAL lock_timeout = '8s'; {taking('books')}")


@on_postgres
def test_a_look_up_in_a_placement_that_is_new_to_the_planner_reads_only_its_rows(store):
    def outcomes(placement):
        return [(placement, time_us, 1, 0, "impression", "", 0, 0, "a") for time_us in range(3_000)]

    fetched = "SELECT pg_stat_get_xact_tuples_returned(CAST('outcomes_pkey' AS REGCLASS))"
    with store.write() as db:
        db.insert("outcomes", outcomes("old"))
        db.command("ANALYZE outcomes")
        db.insert("outcomes", outcomes("new"))
        sql, wanted = "SELECT time_us FROM outcomes WHERE placement = ? AND time_us IN", range(40)
        (before,) = db.one(fetched)
        assert sorted(rows_among(db, sql, [*wanted, 7], "new")) == [(own,) for own in wanted]
        assert db.one(fetched)[0] - before == len(wanted)
