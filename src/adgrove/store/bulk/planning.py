"""Laying drafts over the stored catalog, and checking the result as the single routes would.

Whatever a sheet does not mention stays: other items, other keywords, and the fields of blank cells.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct, structs

from adgrove.budgets.keywords.syntax import bid_keyword, negative_keyword
from adgrove.store import change_log
from adgrove.store.backend import Transaction
from adgrove.store.bulk.drafts import Draft, Drafts, Home
from adgrove.store.bulk.sheet import Sheet
from adgrove.store.bulk.sheet_columns import SETTINGS, Level, cell_of
from adgrove.store.catalog import campaigns, changes, conversions, items, rule_terms, validation
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    OfferSettings,
)
from adgrove.store.counters import counter
from adgrove.store.refusals import Refusal
from adgrove.tables import fold_name

Settings = TypeVar("Settings", bound=Struct)

_COLUMN_OF = {(own.level, own.field): name for name, own in SETTINGS.items()}
_FORM_OF = {(own.level, own.field): own.form for own in SETTINGS.values()}
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]{2}")  # What a spreadsheet makes of a long number.


@dataclass
class Plan:
    """The items to write, as they will be. `counts` is by outcome, such as `added`, and kind."""

    revision: int
    advertisers: dict[str, AdvertiserSettings] = field(default_factory=dict)
    campaigns: dict[str, CampaignSettings] = field(default_factory=dict)
    offers: dict[Home, dict[str, Any]] = field(default_factory=dict)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    changes: change_log.Listed = field(default_factory=change_log.Listed)
    counts_on_shares: bool = False  # Whether it was checked against other offers' minimum shares.


def make_plan(db: Transaction, sheet: Sheet) -> tuple[Plan, Drafts]:
    planner = _Planner(db, sheet)
    return planner.plan, planner.drafts


class _Planner:
    def __init__(self, db: Transaction, sheet: Sheet) -> None:
        self._db, self._sheet, self.plan = db, sheet, Plan(counter(db, items.REVISION))
        self._placements = {row.id: row.settings for row in items.placements(db)}
        self._advertisers = {row.id: row.settings for row in items.advertisers(db)}
        self._campaigns: dict[str, CampaignSettings] = {}
        self._shares: defaultdict[str, dict[str, float]] = defaultdict(dict)  # Those added.
        self._sizes: dict[str, int] = {}
        self.drafts = Drafts(sheet, self._placements)
        self._refuse_lookalikes("advertiser", self.drafts.advertisers, set(self._advertisers))
        stored = {name for (name,) in db.rows("SELECT id FROM campaigns WHERE deleted = 0")}
        self._refuse_lookalikes("campaign", self.drafts.campaigns, stored)
        for name, draft in self.drafts.advertisers.items():
            self._advertiser(name, draft)
        for name, draft in self.drafts.campaigns.items():
            self._campaign(name, draft)
        for home, drafts in self.drafts.offers.items():
            self._offers(home, drafts)

    def _refuse_lookalikes(self, level: Level, drafts: dict[str, Draft], stored: set[str]) -> None:
        """A slip such as `ACME` for `Acme` would make a second one, with a budget of its own."""
        firsts = {fold_name(name).rstrip("."): name for name in stored}
        for name, draft in drafts.items():
            first = firsts.setdefault(fold_name(name).rstrip("."), name)
            if name != first and name not in stored:
                cause = f"{name!r} is nearly {first!r}. Spell them alike, or give it another name."
                raise self._sheet.refusal(draft.row, level, cause)

    def _advertiser(self, name: str, draft: Draft) -> None:
        old = self._advertisers.get(name)
        if old is None and "daily_budget" not in draft.fields:
            unknown = items.unknown("advertiser", name, list(self._advertisers))
            raise self._sheet.refusal(draft.row, "daily budget", f"{unknown} A new one needs this.")
        check = partial(validation.checked_advertiser, name)
        if new := self._settled("advertiser", name, AdvertiserSettings, old, draft, check):
            self._advertisers[name] = self.plan.advertisers[name] = new

    def _campaign(self, name: str, draft: Draft) -> None:
        found = (
            items.campaigns(self._db, "id = ? AND deleted = 0", name) if name.isprintable() else []
        )
        old, named = found[0].settings if found else None, self.drafts.placements[name]
        for column, given in (("advertiser", "advertiser" in draft.fields), ("placement", named)):
            if not (old or given):
                raise self._sheet.refusal(
                    draft.row, column, f"The new campaign {name!r} needs this."
                )
        before = old.placements if old else ()
        added = {own: row for own, row in named.items() if own not in before}
        listed = items.campaign_offers(self._db, name) if old and added else {}
        for placement, row in added.items():
            try:
                if self._placements[placement].goal != "clicks":
                    raise Refusal(validation.PAID_NEEDS_CLICKS)
                self._make_room(placement, len(listed))
                if shares := {
                    offer: own.min_share for offer, own in listed.items() if own.min_share
                }:
                    self._shares[placement] |= shares
                    self.plan.counts_on_shares = True
                    rule_terms.check_shares(self._db, placement, self._shares[placement])
            except Refusal as refusal:
                raise self._sheet.refusal(row, "placement", refusal) from None
            draft.fields["placements"] = (*before, *added), row

        def check(settings: CampaignSettings) -> object:
            timezone = self._advertisers[settings.advertiser].timezone
            return campaigns.checked(self._db, name, settings, timezone)

        if new := self._settled("campaign", name, CampaignSettings, old, draft, check):
            self.plan.campaigns[name] = new
        self._campaigns[name] = new or found[0].settings

    def _offers(self, home: Home, drafts: dict[str, Draft]) -> None:
        kind = CampaignOfferSettings if home.campaign else OfferSettings
        terms, written = self._campaigns.get(home.campaign), {}
        stored = items.offers_among(self._db, *home, [*filter(str.isprintable, drafts)])

        def check(name: str, settings: Any) -> None:
            if name not in stored and _ROUNDED.fullmatch(name):
                raise Refusal(f"A spreadsheet has rounded the id {name!r}. Make it text.", "id")
            owner = self._advertisers.get(terms.advertiser if terms else settings.advertiser)
            timezone = owner.timezone if owner else "UTC"
            if terms:
                campaigns.check_offer(name, settings, terms, timezone)
            else:
                validation.check_offer(name, settings, self._placements[home.placement], timezone)

        for name, draft in drafts.items():
            path, old = f"{home.campaign or home.placement}/{name}", stored.get(name)
            if new := self._settled("offer", path, kind, old, draft, partial(check, name)):
                written[name] = new
        if written:
            self.plan.offers[home] = written
        try:
            for placement in terms.placements if terms else [home.placement]:
                self._make_room(placement, len(written.keys() - stored.keys()))
        except Refusal as refusal:
            raise self._sheet.refusal(draft.row, "offer", refusal) from None

    def _make_room(self, placement: str, added: int) -> None:
        if added:
            if placement not in self._sizes:
                self._sizes[placement] = items.count_listings(self._db, placement)
            self._sizes[placement] += added
            changes.check_size(self._sizes[placement])

    def _settled(
        self,
        level: Level,
        name: str,
        kind: type[Settings],
        old: Settings | None,
        draft: Draft,
        check: Callable[[Settings], object],
    ) -> Settings | None:
        """Return an item's new settings, or None if it stays as it is."""
        was = structs.asdict(old) if old else {}
        news = self._keywords(was, draft) if draft.keywords else {}
        for key, (value, _) in draft.fields.items():
            if old is None or _differ(level, key, value, was[key]):
                news[key] = value
        outcome = "added" if old is None else "changed" if news else "unchanged"
        self.plan.counts[outcome, f"{level}s"] += 1
        if outcome == "unchanged":
            return None
        try:
            check(new := conversions.from_form(kind, was | news))
        except Refusal as refusal:
            row = draft.fields.get(refusal.field or "", (None, draft.row))[1]
            if refusal.field == "bids":
                row = _row_of_bad_bid(draft, lambda bids: check(kind(**was | news | bids)))
            raise self._sheet.refusal(row, _column(level, refusal), refusal) from None
        noun = "campaign offer" if kind is CampaignOfferSettings else level
        self.plan.changes.add(noun, name, was or None, structs.asdict(new))
        return new

    def _keywords(self, was: dict[str, Any], draft: Draft) -> dict[str, Any]:
        """Return `bids` and `negative` if they change. A stored keyword keeps its spelling."""
        bids, negative = dict(was.get("bids") or {}), list(was.get("negative") or [])
        texts = defaultdict(list)
        for text in bids:
            texts[bid_keyword(text)].append(text)
        banned, news = set(map(negative_keyword, negative)), dict[str, Any]()
        for keyword, (bid, row) in draft.keywords.items():
            outcome, stored = "unchanged", texts.get(keyword)
            if keyword.is_negative:
                if keyword not in banned:
                    negative.append(keyword.text)
                    outcome, news["negative"] = "added", negative
            elif not (stored or bid):
                raise self._sheet.refusal(row, "bid", "The keyword's bid is missing.")
            elif not stored or (bid and _differ("offer", "bid", bid, bids[stored[0]])):
                bids |= dict.fromkeys(stored or [keyword.text], bid)
                outcome, news["bids"] = "changed" if stored else "added", bids
            self.plan.counts[outcome, "keywords"] += 1
        return news


def _differ(level: Level, key: str, value: Any, stored: Any) -> bool:
    form = _FORM_OF.get((level, key), "text")
    return bool(value != stored and cell_of(value, form) != cell_of(stored, form))


def _column(level: Level, refusal: Refusal) -> str:
    others = {"id": level, "bids": "bid", "negative": "keyword", "placements": "placement"}
    at_fault = refusal.field or "id"
    return _COLUMN_OF.get((level, at_fault)) or others.get(at_fault, at_fault)


def _row_of_bad_bid(draft: Draft, check: Callable[[dict[str, Any]], object]) -> int:
    for keyword, (bid, row) in draft.keywords.items():
        try:
            if bid:
                check({"bids": {keyword.text: bid}})
        except Refusal:
            return row
    return draft.row
