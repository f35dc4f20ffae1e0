"""Wrong times that the service meets while it runs, and at its start."""

import os
import time
from datetime import datetime

import pytest

from adgrove.service.learning.schedule import is_due
from adgrove.store import versions
from adgrove.store.catalog import items
from adgrove.store.log.records import DAY_S, to_us
from adgrove.store.maintenance import early_budgets

from ..zones import zone_at_noon

MONTH_S = 30 * DAY_S
AD = {"advertiser": "x", "bid": "0.50"}
SHIFTED_TIME = """
import pathlib, time
true_time, days = time.time, pathlib.Path(__file__).with_name("days")
time.time = lambda: true_time() + 86_400 * int(days.read_text())
"""


def spend(api):
    """Click ads until there are none. Return the charges."""
    charges = []
    while offers := api.ok("POST", "decisions", {"placement": "p"})["offers"]:
        charges.append(api.ok("POST", "clicks", {"token": offers[0]["token"]})["charged"])
    return charges


def stamp(api):
    name = api.ok("POST", "decisions", {"placement": "p"})["id"]
    return datetime.fromisoformat(api.ok("GET", f"decisions/{name}")["time"]).timestamp()


def set_up(api, timezone="UTC"):
    api.ok("PUT", "advertisers/x", {"daily_budget": "1", "pacing": "asap", "timezone": timezone})
    api.ok("PUT", "placements/p", {})
    api.ok("PUT", "placements/p/offers/o", AD)


def test_a_worker_recovers_from_a_wrong_time_that_it_followed(site, clock):
    set_up(site)
    assert site.click(site.token(visitor="u")) == ("billed", "0.50")
    site.wait(MONTH_S)
    stray = site.token()
    site.click(site.token(visitor="v"))
    site.advertise("x", "1", timezone="Europe/London")
    site.wait(-MONTH_S)
    assert stamp(site) == pytest.approx(clock(), abs=1)
    assert site.click(stray) == ("expired", "0")
    assert site.click(site.token(visitor="v")) == ("billed", "0.50")
    assert (spend(site), site.ok("GET", "advertisers/x")["billed_today"]) == ([], "1.00")
    site.wait(DAY_S)
    assert spend(site) == ["0.50", "0.50"]


@pytest.mark.parametrize(("budget", "charges"), [("0.70", ["0.50", "0.20"]), ("2", ["0.50"] * 4)])
@pytest.mark.parametrize("ahead_s", [DAY_S, MONTH_S])
def test_a_budget_set_while_the_clock_was_ahead_holds_today(site, clock, ahead_s, budget, charges):
    set_up(site)
    tokens = [site.token() for _ in charges]
    site.wait(ahead_s)
    site.advertise("x", budget)
    site.wait(-ahead_s)
    early_budgets.bring_forward(site.store, clock())
    assert [site.click(token)[1] for token in tokens] == charges


def test_training_goes_on_after_one_in_the_future(site, clock):
    site.place("ab")
    with site.store.write("books") as db:
        later_us = to_us(clock() + MONTH_S)
        last = versions.training(db, "p")._replace(time_us=later_us, until_us=later_us, rows_used=9)
        versions.note_training(db, "p", last)
    site.post_all("decisions", [{"placement": "p"}] * 60)
    with site.store.read() as db:
        assert is_due(db, items.placement(db, "p"), clock() + 3600)


@pytest.fixture
def set_clock(tmp_path, monkeypatch):
    """Shift the time, but not the uptime, of the programs that the test starts."""
    (tmp_path / "sitecustomize.py").write_text(SHIFTED_TIME)
    file, draft = tmp_path / "days", tmp_path / "draft"

    def shift(days):
        draft.write_text(str(days))
        draft.replace(file)

    shift(0)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return shift


def test_the_service_keeps_its_day_through_jumps_and_a_start_behind(serve, set_clock, location):
    server = serve()
    set_up(server, zone_at_noon())
    assert spend(server) == ["0.50", "0.50"]
    for days in (30, 0, -30):
        set_clock(days)
        time.sleep(0.3)  # Past a poll.
        assert spend(server) == []
        assert stamp(server) == pytest.approx(time.time(), abs=60)
    assert "The clock jumped ahead by 30 days" in server.log.read_text() or location.url
    server.kill()
    assert spend(again := serve()) == []
    set_clock(0)
    assert stamp(again) == pytest.approx(time.time(), abs=60)
