"""Reading a report from the rollup and the credits. It is as of the last `tally.fold`."""

from calendar import monthrange
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from msgspec import Struct

from adgrove.store.backend import Transaction, marks
from adgrove.store.catalog.browsing import Query
from adgrove.store.refusals import Refusal
from adgrove.store.reporting.sums import COUNTS, MONTH, Detail, LineCounts

GROUPS = ("advertiser", "campaign", "placement", "offer", "keyword", "day")
MOST_ROWS = 500_000
_MONTH_AS_DAYS = 4  # A month has about as many rows as so many days.


class Figures(LineCounts, frozen=True):
    paid_sales_micros: int = 0  # Without those of house offers.
    credited_micros: int = 0

    @property
    def return_on_spend(self) -> float | None:
        return round(self.paid_sales_micros / self.billed_micros, 4) if self.billed_micros else None


_FIGURES = Figures.__struct_fields__


class GroupedRow(Struct, gc=False):
    names: tuple[str, ...]  # In the order of `by`. One that does not apply is empty.
    figures: Figures


class Scope(NamedTuple):
    """What a report covers. `only` gives the one name to keep of any group but `day`."""

    first: date | None
    last: date | None
    only: Mapping[str, str]


def report(db: Transaction, by: Sequence[str], scope: Scope) -> Iterator[GroupedRow]:
    """Return the rows in order of their names."""
    sql, values = _grouped(db, by, scope)
    order = f"ORDER BY {', '.join(by)}" if by else ""
    rows = db.rows(f"{sql} {order} LIMIT ?", *values, MOST_ROWS + 1)
    if len(rows) > MOST_ROWS:
        raise Refusal(
            f"A report may have at most {MOST_ROWS:,} rows. Ask for fewer days or groups, or for "
            "one advertiser or campaign.",
            "by",
        )
    return _named(rows, len(by))


def page(
    db: Transaction, by: Sequence[str], scope: Scope, skipped: int, size: int
) -> tuple[list[GroupedRow], int]:
    """Return a page's rows, or else the last page's, and how many rows there are in all.

    Days alone go in order. Otherwise those that were billed most come first.
    """
    sql, values = _grouped(db, by, scope)
    order = by if list(by) == ["day"] else ("billed_micros DESC", "shown DESC", *by)
    rows, count = Query(sql, tuple(values), ", ".join(order)).page(db, skipped, size)
    return list(_named(rows, len(by))), count


def total(db: Transaction, scope: Scope) -> Figures:
    return next(report(db, [], scope)).figures


def _named(rows: list[Any], groups: int) -> Iterator[GroupedRow]:
    return (GroupedRow(row[:groups], Figures(*row[groups:])) for row in rows)


def _grouped(db: Transaction, by: Sequence[str], scope: Scope) -> tuple[str, list[Any]]:
    """Return a query for each group's names and `Figures`, and its values."""
    only, first, last = scope.only, scope.first or date.min, scope.last or date.max
    if unknown := [name for name in (*by, *only) if name not in GROUPS]:
        known = ", ".join(GROUPS)
        raise Refusal(f"`by` takes any of {known}, and not {unknown[0][:200]!r}.", "by")
    chosen = "".join(f" AND {name} = ?" for name in only)
    details = _details({*by, *only})
    added, subtracted = _periods(db, first, last, whole_months="day" not in by)
    credited = (
        *("date AS day" if name == "day" else f"coalesce({name}, '') AS {name}" for name in by),
        *(f"0 AS {name}" for name in _FIGURES[:-1]),
        "amount_micros AS credited_micros",
    )
    parts = [f"SELECT {', '.join(credited)} FROM credits WHERE date BETWEEN ? AND ?{chosen}"]
    values: list[Any] = [first.isoformat(), last.isoformat(), *only.values()]
    for sign, periods in (("", added), ("-", subtracted)):
        if periods:
            where = f"detail IN {marks(len(details))} AND period IN {marks(len(periods))}{chosen}"
            parts.append(f"SELECT {_counted(by, sign)} FROM report_sums WHERE {where}")
            values += [*details, *periods, *only.values()]
    sums = (f"CAST(coalesce(sum({name}), 0) AS BIGINT) AS {name}" for name in _FIGURES)
    has_counts = " OR ".join(f"sum({name}) <> 0" for name in _FIGURES)
    grouping = f"GROUP BY {', '.join(by)} HAVING {has_counts}" if by else ""
    lines = " UNION ALL ".join(parts)
    return f"SELECT {', '.join([*by, *sums])} FROM ({lines}) AS lines {grouping}", values


def _counted(by: Sequence[str], sign: str) -> str:
    """Return the columns of a row of `report_sums`, as its group's names and `Figures`."""
    names = ("period" if name == "day" else name for name in by)
    paid_sales = f"CASE WHEN advertiser = '' THEN 0 ELSE {sign}sales_micros END"
    return ", ".join([*names, *(f"{sign}{name}" for name in COUNTS), paid_sales, "0"])


def _details(names: set[str]) -> list[int]:
    if "keyword" in names:
        return [Detail.FLAT.value, Detail.KEYWORD.value]
    return [Detail.FLAT.value, Detail.OFFER.value] if "offer" in names else [Detail.CAMPAIGN.value]


def _periods(
    db: Transaction, first: date, last: date, whole_months: bool
) -> tuple[list[str], list[str]]:
    """Name the days and months to add, and the days to subtract.

    Names, unlike a range, let the index skip other advertisers' rows.
    """
    own = f"FROM report_sums WHERE detail = {Detail.CAMPAIGN.value}"
    after, added, subtracted = first.isoformat()[:MONTH], list[str](), list[str]()
    (newest,) = db.one(f"SELECT max(period) {own}")
    # A month sorts just before its days, so this steps from one month with counts to the next.
    while month := db.one(f"SELECT min(period) {own} AND period >= ?", after)[0]:
        if (start := date.fromisoformat(f"{month}-01")) > last:
            break
        days = [start.replace(day=n + 1) for n in range(monthrange(start.year, start.month)[1])]
        wanted, unwanted = list[str](), list[str]()
        for day in days:
            if day.isoformat() <= newest:
                (wanted if first <= day <= last else unwanted).append(day.isoformat())
        if whole_months and (not unwanted or _MONTH_AS_DAYS + len(unwanted) < len(wanted)):
            added.append(month)
            subtracted += unwanted
        else:
            added += wanted
        after = f"{month}-32"
    return added, subtracted
