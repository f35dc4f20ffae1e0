"""Gathering a sheet's rows into drafts. A draft is all that the rows say of one item."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import cache
from typing import Any, NamedTuple

from adgrove.budgets.keywords.syntax import Keyword, row_keyword
from adgrove.errors import AdgroveError
from adgrove.runtime.notes import note
from adgrove.store.bulk.sheet import Sheet
from adgrove.store.bulk.sheet_columns import SETTINGS, Level
from adgrove.store.catalog import items
from adgrove.tables import offer_name


class Home(NamedTuple):
    """Where an offer is made: in a campaign, or directly in a placement. The other is empty."""

    campaign: str
    placement: str


class Draft:
    """Each value comes with the first row that gave it."""

    __slots__ = ("fields", "keywords", "row")

    def __init__(self, row: int) -> None:
        self.row = row
        self.fields: dict[str, tuple[Any, int]] = {}
        self.keywords: dict[Keyword, tuple[str | None, int]] = {}  # With their bids.


class Drafts:
    def __init__(self, sheet: Sheet, placements: Collection[str]) -> None:
        self._sheet, self._known = sheet, placements
        self.advertisers: dict[str, Draft] = {}
        self.campaigns: dict[str, Draft] = {}
        self.offers: defaultdict[Home, dict[str, Draft]] = defaultdict(dict)
        self.placements: defaultdict[str, dict[str, int]] = defaultdict(dict)  # By campaign.
        self._named: dict[Level, list[list[Draft]]] = defaultdict(list)  # By row.
        self._add_names()
        self._add_keywords()
        for column in filter(SETTINGS.__contains__, sheet.cells):
            self._add_setting(column)

    def _add_names(self) -> None:
        sheet, placements_in = self._sheet, cache(self._placements_in)
        columns = map(sheet.column, ("advertiser", "campaign", "placement", "offer"))
        asked: defaultdict[str, set[str]] = defaultdict(set)  # Offers' placement cells.
        for row, (advertiser, campaign, cell, offer) in enumerate(zip(*columns, strict=True)):
            try:
                placements = placements_in(cell)
            except AdgroveError as error:
                raise sheet.refusal(row, "placement", error) from None
            own = [_draft(self.campaigns, campaign, row)] if campaign else []
            if campaign:
                for placement in placements:
                    self.placements[campaign].setdefault(placement, row)
            homes = [Home(campaign, "")] if campaign else [Home("", name) for name in placements]
            if offer and not homes:
                raise sheet.refusal(row, "placement", "An offer needs a campaign or a placement.")
            if placements and not (campaign or offer):
                raise sheet.refusal(row, "offer", "The offer is missing.")
            name = offer and offer_name(offer)
            offers = [_draft(self.offers[home], name, row) for home in homes] if name else []
            if advertiser:
                for draft in own or offers:
                    self._state(draft.fields, "advertiser", advertiser, row, "advertiser")
            if campaign and name and cell:
                asked[campaign].add(cell)
            sellers = [_draft(self.advertisers, advertiser, row)] if advertiser else []
            self._named["advertiser"].append(sellers)
            self._named["campaign"].append(own)
            self._named["offer"].append(offers)
        if mixed := [name for name, cells in asked.items() if len(cells) > 1]:
            note(f"Each offer of a campaign runs in all of its placements, as in {mixed[0]!r}.")

    def _placements_in(self, cell: str | None) -> list[str]:
        if cell is None or cell in self._known:
            return [cell] if cell else []
        names = list(dict.fromkeys(filter(None, map(str.strip, re.split("[,;|\n]", cell)))))
        for name in names:
            if name not in self._known:
                raise items.unknown("placement", name, list(self._known))
        return names

    def _add_keywords(self) -> None:
        sheet, keyword_of = self._sheet, cache(row_keyword)
        columns = map(sheet.column, ("keyword", "match type", "bid"))
        for row, (text, match_type, bid) in enumerate(zip(*columns, strict=True)):
            if text is None:
                continue
            try:
                keyword = keyword_of(text, match_type)
            except AdgroveError as error:
                column = "match type" if str(error).startswith("The match type") else "keyword"
                raise sheet.refusal(row, column, error) from None
            drafts = self._named["offer"][row]
            if keyword.is_negative:
                drafts, bid = drafts or self._named["campaign"][row], None
            if not drafts:
                raise sheet.refusal(row, "offer", "The keyword's offer is missing.")
            for draft in drafts:
                self._state(draft.keywords, keyword, bid, row, "bid")

    def _add_setting(self, column: str) -> None:
        level, field, _ = SETTINGS[column]
        keywords, named = self._sheet.column("keyword"), self._named[level]
        for row, value in enumerate(self._sheet.cells[column]):
            if value is None or (column == "bid" and keywords[row]):
                continue
            if not named[row]:
                raise self._sheet.refusal(row, level, f"The {level} is missing for the {column}.")
            for draft in named[row]:
                self._state(draft.fields, field, value, row, column)

    def _state(
        self, stated: dict[Any, tuple[Any, int]], key: Hashable, value: Any, row: int, column: str
    ) -> None:
        earlier, first = stated.setdefault(key, (value, row))
        if earlier is None:
            stated[key] = value, row
        elif value is not None and value != earlier:
            both = f"{str(value)[:60]!r} differs from {str(earlier)[:60]!r}"
            cause = f"{both} on {self._sheet.line(first)}, for the same item. Keep one."
            raise self._sheet.refusal(row, column, cause)


def _draft(drafts: dict[str, Draft], name: str, row: int) -> Draft:
    return drafts.get(name) or drafts.setdefault(name, Draft(row))
