import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from adgrove.budgets.payers import Budget
from adgrove.engine.shown import Slot
from adgrove.errors import AdgroveError
from adgrove.store import migrations
from adgrove.store.billing import ledger
from adgrove.store.billing.charges import Charges
from adgrove.store.billing.open_slots import OpenSlot
from adgrove.store.catalog import campaigns, changes, items
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    PlacementSettings,
)
from adgrove.store.opening import Location
from adgrove.store.rollups.journal import Event


def test_migrations_run_once_and_a_newer_store_is_refused(store, location, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "CREATE TABLE later (x BIGINT)"]
        )
        location.open().close()
        location.open().close()
    with pytest.raises(AdgroveError, match="newer than this adgrove"):
        location.open()


def test_concurrent_charges_never_pass_the_budget(store, clock):
    def charge(_):
        with store.write("books") as db:
            charges = Charges(db, 0, [paid])
            charged = charges.charge(paid, Event("p", 0, 0, 0, 0, None, "ad", clicks=1))
            charges.save()
            return charged.charged_micros

    day = Budget("x", "2025-06-03")
    paid = OpenSlot(None, Slot("ad", 1.0, 7, *day, 0, 0.0, 1.0, b""))
    with store.write("books") as db:
        changes.put_advertiser(db, "x", AdvertiserSettings("0.001"), clock())
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(charge, range(200))) == 1000
    with store.read() as db:
        assert ledger.bills(db, [day]) == {day: (day.date, 1000, 1000, 400, 200, 0)}


def test_one_process_leads_until_it_goes(store, location, eventually):
    with closing(location.open()) as other:
        assert (other.leads(), store.leads()) == (True, False)
    eventually(store.leads)


def test_a_restored_store_has_the_bills_and_takes_old_tokens(site, new_site, run, where, tmp_path):
    site.advertise("x", "0.50")
    site.place({"o": {"advertiser": "x", "bid": "0.30"}})
    tokens = [site.token(), site.token()]
    site.click(tokens[0])
    file, folder = tmp_path / "backup.db", tmp_path / "restored"
    assert run("backup", *where, "--output", file).status == 0
    assert file.stat().st_mode & 0o077 == 0
    assert "already exists" in run("backup", *where, "--output", file).err
    site.advertise("x", "9")
    tokens.append(site.token())
    assert run("restore", file, "--data", folder).status == 0
    assert "already holds a store" in run("restore", file, "--data", folder).err
    with closing(Location(folder).open()) as restored:
        statuses = list(map(new_site(store=restored).click, tokens))
    assert statuses == [("duplicate", "0"), ("billed", "0.20"), ("expired", "0")]


def test_commands_refuse_what_is_not_a_store(site, run, where, tmp_path):
    site.place("a")
    good, folder = tmp_path / "good", tmp_path / "new"
    run("backup", *where, "--output", good)
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE theirs (x)")
    (tmp_path / "cut").write_bytes(good.read_bytes()[:50_000])
    (tmp_path / "text").write_text("offer,reward\n" * 99)
    (tmp_path / "empty").touch()
    for name in ("other", "cut", "text", "empty", "absent"):
        result = run("restore", tmp_path / name, "--data", folder)
        assert (result.status, name in result.err, folder.exists()) == (2, True, False)
    export = ("export", "--output", tmp_path / "log.csv", "--placement")
    for arguments, cause in [
        ((*export, "p", "--data", folder), "no store"),
        ((*export, "p", "--db", f"sqlite:///{tmp_path / 'other'}"), "not an adgrove store"),
        ((*export, "p", "--db", "mysql://user:hidden@nowhere"), "URL"),
        ((*export, "q", *where), "no placement 'q'"),
        ((*export, "p", *where), "nothing to export"),
    ]:
        result = run(*arguments)
        assert (result.status, cause in result.err, "hidden" in result.err) == (2, True, False)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_an_offer_is_found_without_a_visit_to_each_campaign(store, clock):
    with store.write("books") as db:
        changes.put_placement(db, "p", PlacementSettings())
        changes.put_advertiser(db, "x", AdvertiserSettings("1"), clock())
        for n in range(300):
            campaigns.put(db, f"c{n}", CampaignSettings("x", ("p",)), clock())
            campaigns.put_offer(db, f"c{n}", f"o{n}", CampaignOfferSettings(bid="1"))
        steps = []
        db.sqlite.set_progress_handler(lambda: steps.append(1), 1)
        assert items.urls_of(db, "p", "o7") == {"c7": None}
        assert 0 < len(steps) < 300
