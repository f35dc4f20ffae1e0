"""What one worker knows of every budget (see `payers`): its amount, its bill and its holds.

Clicks arrive late, so each ad shown holds its expected cost. The holds fade exponentially, more
slowly than clicks arrive, so that delivery nears the budget from below. The ledger that bills
clicks is elsewhere, and its totals are fed in.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from adgrove.budgets.campaign_table import CampaignTable, CampaignTerms
from adgrove.budgets.days import SETBACK_S, Day, day_at, zone_named
from adgrove.budgets.delivery import LIVE_ACCOUNT, fade_holds
from adgrove.budgets.numbering import Numbering
from adgrove.budgets.pacing.live_pacer import LivePacer
from adgrove.budgets.payers import ALL_TIME, NO_LIMIT, campaign_accounts
from adgrove.errors import AdgroveError, require_known, suggest

PACINGS = ("even", "asap")
_TICK_S = 0.1
# The first clicks to arrive are the quickest, so the mean delay starts out too low.
_FADE_DELAYS = 3
_PRIOR_CLICKS, _REMEMBERED_CLICKS = 10, 1000
# The prior stands in for slow clicks that are still to come. It is dropped once this many clicks
# have come, over a span of this many times their mean delay.
_ENOUGH_CLICKS, _ENOUGH_DELAYS = 20, 20


@dataclass(frozen=True)
class AdvertiserTerms:
    """`last_day` is the day that was in progress when the time zone last changed."""

    id: str
    daily_budget_micros: int
    timezone: str = "UTC"
    pacing: str = "even"
    last_day: Day | None = None

    def __post_init__(self) -> None:
        zone_named(self.timezone)
        require_known("pacing", self.pacing, PACINGS)
        if self.daily_budget_micros < 0:
            raise AdgroveError(f"The daily budget of {self.id!r} cannot be negative.")


class Accounts:
    """Shared by all placements. Call it from one thread, though `replan` may run in another."""

    def __init__(self, click_delay_s: float = 60.0) -> None:
        self.table = np.zeros(16, LIVE_ACCOUNT)
        self.campaigns = CampaignTable()
        self.pacer = LivePacer()
        self.click_delay_s = click_delay_s
        self.days: dict[int, Day] = {}  # By row.
        self.is_overdrawn = False  # Much of some budget was held since `set_held_elsewhere`.
        self._numbering = Numbering()
        self._rows = self._numbering.numbers
        self._advertisers: dict[int, AdvertiserTerms] = {}
        self._billed: dict[int, int] = {}
        self._delays_seen = _PRIOR_CLICKS
        self._early_delays_s: list[float] | None = []  # Until the prior is dropped.
        self._first_click_s = math.inf
        self._faded_at_s = -math.inf
        self._next_midnight_s, self._last_midnight_s = math.inf, -math.inf
        self._earliest_date = ALL_TIME  # Of the days in progress.

    def row(self, account: str) -> int:
        """Return the account's place in `table`, where it is inactive until `put`."""
        row = self._numbering.number(account)
        if row == len(self.table):
            self.table = np.concatenate([self.table, np.zeros_like(self.table)])
        return row

    def put(self, advertiser: AdvertiserTerms, now_s: float) -> None:
        """Add an advertiser or change its settings. The day's bill and holds stay."""
        self.advance(now_s)
        row = self.row(advertiser.id)
        self._numbering.keep(advertiser.id)
        if self._advertisers.get(row) != advertiser:
            self.table["correction"][row], self.table["throttled"][row] = 1, 0
        self._advertisers[row] = advertiser
        account = self.table[row]
        account["active"], account["asap"] = True, advertiser.pacing == "asap"
        account["budget"] = advertiser.daily_budget_micros
        self._open_day(row, now_s)

    def put_campaign(self, campaign: CampaignTerms, now_s: float) -> None:
        """Its budgets are kept like its advertiser's, which must have been `put`."""
        owner = self._advertisers[self._rows[campaign.advertiser]]
        daily, total = campaign_accounts(campaign.advertiser, campaign.id)
        self.put(replace(owner, id=daily, daily_budget_micros=campaign.daily_budget_micros), now_s)
        endless = Day(ALL_TIME, 0.0, math.inf)
        self.put(AdvertiserTerms(total, campaign.total_budget_micros, last_day=endless), now_s)
        self.set_billed(total, ALL_TIME, campaign.billed_by_then_micros)  # It may not be `watched`.
        self.campaigns.put(campaign, self._rows[daily], self._rows[total])

    def remove(self, advertiser: str) -> None:
        """Stop showing the advertiser's offers, until it is `put` again."""
        if advertiser in self._rows:
            self.table["active"][self._rows[advertiser]] = False

    def delete(self, account: str, now_s: float) -> None:
        """Remove an account, whose row will later serve another."""
        self.remove(account)
        for row in self._numbering.retire(account, now_s):
            self.table[row] = 0
            for by_row in (self.days, self._advertisers, self._billed):
                by_row.pop(row, None)

    def delete_campaign(self, advertiser: str, campaign: str, now_s: float) -> None:
        self.campaigns.delete(campaign, now_s)
        for account in campaign_accounts(advertiser, campaign):
            self.delete(account, now_s)

    def watched(self, now_s: float) -> tuple[str, list[str]]:
        """Say which bills can stop an ad: those from a date on, and these campaigns' totals."""
        self.advance(now_s)
        campaigns = self.campaigns.table
        rows = campaigns["total"][campaigns["active"] & (now_s < campaigns["ends_s"])]
        limited = rows[self.table["budget"][rows] < NO_LIMIT].tolist()
        return self._earliest_date, [self._advertisers[row].id for row in limited]

    def advance(self, now_s: float) -> None:
        """Fade the holds and open new days. Leave a day that a wrong clock opened."""
        elapsed_s = now_s - self._faded_at_s
        if not 0 <= elapsed_s < _TICK_S:
            fade_holds(self.table, self.kept_after(elapsed_s))
            self._faded_at_s = now_s
        if not self._last_midnight_s - SETBACK_S <= now_s < self._next_midnight_s:
            for row, day in list(self.days.items()):
                if day.end_s <= now_s or not day.has_begun(now_s):
                    self._open_day(row, now_s)
            days = self.days.values()  # There are none once every account has been deleted.
            self._last_midnight_s = max((day.start_s for day in days), default=-math.inf)
            self._next_midnight_s = min((day.end_s for day in days), default=math.inf)
            self._earliest_date = min((day.date for day in days), default=ALL_TIME)

    def day(self, advertiser: str, now_s: float) -> Day:
        self.advance(now_s)
        if self._rows.get(advertiser) not in self.days:
            hint = suggest(advertiser, (known.id for known in self._advertisers.values()))
            raise AdgroveError(f"There is no advertiser {advertiser!r}. {hint}")
        return self.days[self._rows[advertiser]]

    def set_billed(self, account: str, date: str, billed_micros: int) -> None:
        """Take the ledger's total for a day. Stale totals and other days change nothing."""
        row = self._row_on(account, date)
        if row is not None and billed_micros > self._billed[row]:
            self._billed[row] = billed_micros
            self.table["left"][row] = self._advertisers[row].daily_budget_micros - billed_micros

    def note_click_delay(self, delay_s: float) -> None:
        """Learn how long clicks take, and so how long to hold."""
        self._delays_seen = min(self._delays_seen + 1, _REMEMBERED_CLICKS)
        self.click_delay_s += (max(delay_s, 0) - self.click_delay_s) / self._delays_seen
        if (early := self._early_delays_s) is None or len(early) == _REMEMBERED_CLICKS:
            return
        early.append(max(delay_s, 0))
        self._first_click_s = min(self._first_click_s, self._faded_at_s)
        mean_s, span_s = sum(early) / len(early), self._faded_at_s - self._first_click_s
        if len(early) >= _ENOUGH_CLICKS and span_s > _ENOUGH_DELAYS * max(mean_s, _TICK_S):
            self.click_delay_s, self._delays_seen, self._early_delays_s = mean_s, len(early), None

    @property
    def hold_window_s(self) -> float:
        """The age at which less than 1% of a hold is left."""
        return 5 * self._fade_s

    def add_hold(
        self, account: str, date: str, hold_micros: float, shown_at_s: float, now_s: float
    ) -> None:
        """Hold what is left of an earlier ad's hold. A negative one releases it."""
        self.advance(now_s)
        if (row := self._row_on(account, date)) is not None:
            self.table["held"][row] += hold_micros * self.kept_after(now_s - shown_at_s)

    def holds(self, now_s: float) -> dict[tuple[str, str], int]:
        """Return this worker's holds in micros, by account and date."""
        self.advance(now_s)
        rows = np.flatnonzero(held := self.table["held"])
        return {
            (self._advertisers[row].id, self.days[row].date): round(micros)
            for row, micros in zip(rows.tolist(), held[rows].tolist(), strict=True)
        }

    def set_held_elsewhere(self, holds: Mapping[tuple[str, str], int], now_s: float) -> None:
        """Take the sum of the other workers' `holds`. It fades until it is set again."""
        self.advance(now_s)
        self.table["held_elsewhere"] = self.table["unshared"] = 0
        self.is_overdrawn = False
        for (account, date), micros in holds.items():
            if (row := self._row_on(account, date)) is not None:
                self.table["held_elsewhere"][row] = micros

    def replan(self, now_s: float, workers: int = 1) -> None:
        """Work out again what each budget is worth, if traffic is split among `workers`."""
        plan = self.pacer.plan(lambda: self.table, now_s, workers)
        if plan is not None:
            for field in ("correction", "throttled"):
                self.table[field][: len(plan)] = plan[field]

    @property
    def _fade_s(self) -> float:
        return max(_FADE_DELAYS * self.click_delay_s, 1.0)

    def kept_after(self, age_s: float) -> float:
        """Return the share of a hold that is left at this age."""
        return math.exp(-max(age_s, 0) / self._fade_s)

    def _row_on(self, account: str, date: str) -> int | None:
        row = self._rows.get(account)
        return row if row in self.days and self.days[row].date == date else None

    def _open_day(self, row: int, now_s: float) -> None:
        advertiser, account, current = self._advertisers[row], self.table[row], self.days.get(row)
        known = (own for own in (advertiser.last_day, current) if own and own.has_begun(now_s))
        begun = max(known, key=_date, default=None)
        day = self.days[row] = day_at(now_s, advertiser.timezone, begun)
        if current is None or current.date != day.date:
            self._billed[row] = 0
            for field in ("held", "held_elsewhere", "won", "paid"):
                account[field] = 0
            account["correction"] = 1
        account["left"] = advertiser.daily_budget_micros - self._billed[row]
        account["day_start_s"], account["day_end_s"] = day.start_s, day.end_s
        self._next_midnight_s = min(self._next_midnight_s, day.end_s)
        self._last_midnight_s = max(self._last_midnight_s, day.start_s)
        self._earliest_date = min(self._earliest_date, day.date)


def _date(day: Day) -> str:
    return day.date
