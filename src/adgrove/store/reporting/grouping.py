"""Reading a report from the rollup and the credits. It is as of the last `tally.fold`."""

from calendar import monthrange
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from msgspec import structs

from adgrove.store.backend import Transaction, marks
from adgrove.store.refusals import Refusal
from adgrove.store.reporting.sums import COUNTS, MONTH, Detail, LineCounts

GROUPS = ("advertiser", "campaign", "placement", "offer", "keyword", "day")
MOST_ROWS = 500_000


class Figures(LineCounts, frozen=True):
    paid_sales_micros: int = 0  # Without those of house offers.
    credited_micros: int = 0

    @property
    def return_on_spend(self) -> float | None:
        return round(self.paid_sales_micros / self.billed_micros, 4) if self.billed_micros else None


class GroupedRow(NamedTuple):
    names: tuple[str, ...]  # In the order of `by`. One that does not apply is empty.
    figures: Figures


def report(
    db: Transaction,
    by: Sequence[str],
    first: date | None = None,
    last: date | None = None,
    only: Mapping[str, str] | None = None,
) -> list[GroupedRow]:
    """Return the rows in order. `only` gives the one name to keep of any group but `day`."""
    only, first, last = only or {}, first or date.min, last or date.max
    if unknown := [name for name in (*by, *only) if name not in GROUPS]:
        known = ", ".join(GROUPS)
        raise Refusal(f"`by` takes any of {known}, and not {unknown[0][:200]!r}.", "by")
    chosen = "".join(f" AND {name} = ?" for name in only)
    counts = (*COUNTS, "CASE WHEN advertiser = '' THEN 0 ELSE sales_micros END", "0")
    details = _details({*by, *only})
    periods = _periods(db, first, last, whole_months="day" not in by) or [""]
    found = _grouped(
        db,
        ["period" if name == "day" else name for name in by],
        counts,
        f"report_sums WHERE detail IN {marks(len(details))} AND period IN {marks(len(periods))}",
        chosen,
        (*details, *periods, *only.values()),
    )
    credited = _grouped(
        db,
        ["date" if name == "day" else f"coalesce({name}, '')" for name in by],
        ["amount_micros"],
        "credits WHERE date BETWEEN ? AND ?",
        chosen,
        (first.isoformat(), last.isoformat(), *only.values()),
    )
    width = len(by)
    figures = {row[:width]: Figures(*row[width:]) for row in found}
    for row in credited:
        earned = figures.get(row[:width], Figures())
        figures[row[:width]] = structs.replace(earned, credited_micros=row[-1])
    return list(map(GroupedRow._make, sorted(figures.items())))


def total(rows: Sequence[GroupedRow]) -> Figures:
    return Figures(*map(sum, zip(*(structs.astuple(row.figures) for row in rows), strict=True)))


def _grouped(
    db: Transaction,
    groups: Sequence[str],
    summed: Sequence[str],
    source: str,
    chosen: str,
    values: Sequence[Any],
) -> list[Any]:
    sums = [f"CAST(coalesce(sum({own}), 0) AS BIGINT)" for own in summed]
    grouping = f"GROUP BY {', '.join(groups)}" if groups else ""
    sql = f"SELECT {', '.join([*groups, *sums])} FROM {source}{chosen} {grouping} LIMIT ?"
    if len(rows := db.rows(sql, *values, MOST_ROWS + 1)) > MOST_ROWS:
        raise Refusal(
            f"A report may have at most {MOST_ROWS:,} rows. Ask for fewer days or groups, or for "
            "one advertiser or campaign.",
            "by",
        )
    return rows


def _details(names: set[str]) -> list[int]:
    if "keyword" in names:
        return [Detail.FLAT.value, Detail.KEYWORD.value]
    return [Detail.FLAT.value, Detail.OFFER.value] if "offer" in names else [Detail.CAMPAIGN.value]


def _periods(db: Transaction, first: date, last: date, whole_months: bool) -> list[str]:
    """Name the days and months to read, which lets the index skip other advertisers' rows."""
    own = f"FROM report_sums WHERE detail = {Detail.CAMPAIGN.value}"
    after, periods = first.isoformat()[:MONTH], list[str]()
    # A month sorts just before its days, so this steps from one month with counts to the next.
    while month := db.one(f"SELECT min(period) {own} AND period >= ?", after)[0]:
        if (start := date.fromisoformat(f"{month}-01")) > last:
            break
        days = [start.replace(day=n + 1) for n in range(monthrange(start.year, start.month)[1])]
        wanted = [day.isoformat() for day in days if first <= day <= last]
        periods += [month] if whole_months and len(wanted) == len(days) else wanted
        after = f"{month}-32"
    return periods
