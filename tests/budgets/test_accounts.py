import math
from datetime import datetime

import pytest

from adgrove.budgets.accounts import Accounts, AdvertiserTerms
from adgrove.budgets.days import day_at
from adgrove.budgets.keywords.keys import Keywords
from adgrove.engine.offer_book import Listing
from adgrove.errors import AdgroveError


def at(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


@pytest.mark.parametrize(
    ("zone", "date", "hours"),
    [
        ("Europe/Paris", "2026-03-29", 23),
        ("Europe/Paris", "2026-10-25", 25),
        ("America/Santiago", "2026-09-06", 23),  # A day with no midnight.
        ("Asia/Kolkata", "2026-03-29", 24),
    ],
)
def test_days_follow_the_zone(zone, date, hours):
    day = day_at(at(f"{date} 12:00"), zone)
    assert (day.date, day.end_s - day.start_s) == (date, hours * 3600)
    assert day_at(day.start_s, zone) == day_at(day.end_s - 1, zone) == day
    assert day_at(day.start_s - 1, zone).date < date < day_at(day.end_s, zone).date


@pytest.mark.parametrize("new", ["Pacific/Kiritimati", "Etc/GMT+12", "Europe/Paris"])
@pytest.mark.parametrize("old", ["Pacific/Kiritimati", "Etc/GMT+12", "UTC"])
def test_a_change_of_zone_waits_for_the_day_to_end_and_reopens_no_date(old, new):
    now, accounts = at("2026-05-10 09:00"), Accounts()
    accounts.put(AdvertiserTerms("a", 100, old), now)
    first = accounts.day("a", now)
    accounts.put(AdvertiserTerms("a", 100, new), now)
    times = [now + 1800 * step for step in range(200)]
    days = [accounts.day("a", time) for time in times]
    assert days == [day_at(time, new, first) for time in times]  # As after a restart.
    assert all(day == first for day, time in zip(days, times, strict=True) if time < first.end_s)
    assert [day.date for day in days] == sorted(day.date for day in days)
    assert days[-1] == day_at(times[-1], new)


def test_a_clock_that_steps_back_reopens_nothing():
    accounts = Accounts()
    accounts.put(AdvertiserTerms("a", 100), at("2026-05-10 23:59"))
    accounts.add_hold("a", "2026-05-11", 50, at("2026-05-11 00:01"), at("2026-05-11 00:01"))
    assert accounts.holds(at("2026-05-10 23:50")) == {("a", "2026-05-11"): 50}


def test_holds_fade_and_expire():
    accounts = Accounts(click_delay_s=10)
    accounts.put(AdvertiserTerms("a", 10**6), 100)
    accounts.add_hold("a", "1970-01-01", 1000, 70, 100)
    accounts.add_hold("a", "1969-12-31", 1000, 70, 100)
    assert accounts.holds(100) == {("a", "1970-01-01"): round(1000 / math.e)}
    assert accounts.holds(130) == {("a", "1970-01-01"): round(1000 / math.e**2)}
    assert accounts.holds(400) == {}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: AdvertiserTerms("a", 1, "Europe/Pariss"), "Did you mean 'Europe/Paris'"),
        (lambda: AdvertiserTerms("a", 1, "Europe"), "no time zone"),
        (lambda: AdvertiserTerms("a", 1, pacing="fast"), "no pacing"),
        (lambda: Accounts().day("a", 0), "no advertiser 'a'"),
        (lambda: Listing("o", bid_micros=1), "no advertiser"),
        (lambda: Listing("o", "a"), "no bid"),
        (lambda: Keywords({"Hat": 1, " hat": 2}), "two different bids"),
    ],
)
def test_bad_settings(attempt, message):
    with pytest.raises(AdgroveError, match=message):
        attempt()


@pytest.mark.parametrize(("apart_s", "learned_s"), [(1.0, 0.5), (0.01, 15.375)])
def test_quick_clicks_are_believed_only_once_slow_ones_have_had_time(apart_s, learned_s):
    accounts = Accounts()
    accounts.put(AdvertiserTerms("a", 1), 0)
    for number in range(30):
        accounts.advance(number * apart_s)
        accounts.note_click_delay(0.5)
    assert accounts.click_delay_s == pytest.approx(learned_s)
