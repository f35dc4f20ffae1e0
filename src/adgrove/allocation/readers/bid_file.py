"""Reading bids and budgets from a table, such as a Google Ads keyword report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from adgrove.allocation.bids import Bids
from adgrove.allocation.readers.bid_columns import (
    ROLES,
    STATUSES,
    read_bid_table,
    read_budget_table,
)
from adgrove.allocation.readers.column_values import (
    has_percent_sign,
    micros_in,
    numbered,
    refuse,
    required_text,
)
from adgrove.allocation.readers.keyword_column import read_keywords
from adgrove.errors import AdgroveError, suggest
from adgrove.money import Amount, format_micros, to_micros
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import gathered_notes, note
from adgrove.tables import ReadOptions, Source, Table, fold_name

KEEPS = ("highest", "lowest", "first", "last")
# A status, or one of several reasons, as in "campaign paused; low quality".
_STOPPED = (
    r"(?i)(?:^|;)\s*(?:(?:campaign|ad[ _]?group|keyword)[ _]?)?"
    r"(?:paused|removed|deleted|archived|ended)\s*(?:;|$)"
)


@dataclass(frozen=True)
class BidOptions:
    """The first five and `match_type` name columns, where the usual names don't find them."""

    advertiser: str | None = None
    keyword: str | None = None
    bid: str | None = None
    budget: str | None = None
    click_rate: str | None = None
    budgets: "Mapping[str, Amount] | Source | None" = None
    """Budgets by advertiser, or a table of them. They take the place of those in the bids."""
    default_budget: Amount | None = None
    default_bid: Amount | None = None
    default_click_rate: float | None = None
    keep: str | None = None
    """Which of an advertiser's conflicting bids on a keyword to keep: one of `KEEPS`."""
    match_type: str | None = None

    def __post_init__(self) -> None:
        if self.keep not in (None, *KEEPS):
            raise AdgroveError(f"Cannot keep the {self.keep!r} bid. {suggest(self.keep, KEEPS)}")
        if self.default_click_rate is not None and not 0 <= self.default_click_rate <= 1:
            raise AdgroveError("The default click rate must be from 0 to 1.")


def read_bids(
    source: Source, options: BidOptions | None = None, reading: ReadOptions | None = None
) -> Bids:
    """Read a file, a frame or a list of dicts with one row for each advertiser and keyword."""
    with gathered_notes() as notes:
        bids = _read(source, options or BidOptions(), reading or ReadOptions())
    return replace(bids, notes=tuple(notes))


def _read(source: Source, options: BidOptions, reading: ReadOptions) -> Bids:
    named = {role: getattr(options, role) for role in ROLES}
    optional = {"click_rate", "budget", "match_type", *["bid"] * (options.default_bid is not None)}
    table, columns = read_bid_table(source, named, optional, reading)
    if table.frame.is_empty():
        raise AdgroveError(f"{table.name} has no bids.")
    advertisers, advertiser = _advertisers(table, columns["advertiser"])
    stated = _stated_budgets(table, columns.get("budget"), advertisers, advertiser)
    if len(running := _running_rows(table, columns)) < table.frame.height:
        left, advertiser = np.unique(advertiser[running], return_inverse=True)
        table, advertisers = table.take(running), [advertisers[at] for at in left]
    found = read_keywords(table, columns["keyword"], columns.get("match_type"), advertiser)
    if not found.keywords:
        raise AdgroveError(f"{table.name} has no bids, since all of its keywords are negative.")
    bidding = table.take(found.bid_rows) if found.negatives else table
    rows = pl.DataFrame(
        {
            "advertiser": advertiser[found.bid_rows],
            "keyword": found.numbers,
            "bid": _bids(bidding, columns.get("bid"), options.default_bid),
            "rate": _click_rates(bidding, columns.get("click_rate"), options.default_click_rate),
        }
    )
    budgets, unbudgeted = _budgets(
        table, columns, advertisers, advertiser, stated, options, reading
    )
    rows = _without_repeats(bidding, columns, rows, options.keep)
    bids = Bids.grouped(
        advertisers,
        budgets,
        found.keywords,
        keyword=rows["keyword"].to_numpy(),
        advertiser=rows["advertiser"].to_numpy(),
        bid_micros=rows["bid"].to_numpy(),
        click_rate=rows["rate"].to_numpy(),
    )
    defaults = tuple(_defaults(bidding, columns, options, unbudgeted))
    return replace(bids, negatives=found.negatives, defaults=defaults)


def _running_rows(table: Table, columns: Mapping[str, str]) -> Ints:
    """A column that stops every row is passed over: the user means to try a paused campaign."""
    stopped = np.zeros(table.frame.height, bool)
    for role in filter(columns.__contains__, STATUSES):
        status = table.column(columns[role]).cast(pl.String)
        by_status = status.str.contains(_STOPPED).fill_null(False).to_numpy()
        if by_status.all():
            note(f"{table.name}: {columns[role]!r} stops every row, so it is passed over.")
        else:
            stopped |= by_status
    if stopped.all():
        raise AdgroveError(f"{table.name} has no bids, since each is paused, ended or removed.")
    if stopped.any():
        note(f"{table.name}: left out {stopped.sum():,} rows that are paused, ended or removed.")
    return np.flatnonzero(~stopped)


def _defaults(
    table: Table, columns: Mapping[str, str], options: BidOptions, unbudgeted: int
) -> Iterator[str]:
    if options.budgets is not None:
        yield "Budgets that were given apart take the place of those among the bids."
    if unbudgeted and options.default_budget is not None:
        budget = format_micros(to_micros(options.default_budget, "The default budget"))
        yield f"The default budget, {budget}, goes to the advertisers with none: {unbudgeted:,}."
    for role, default in (("bid", options.default_bid), ("click_rate", options.default_click_rate)):
        if default is not None:
            stated = table.numbers(columns[role]).count() if role in columns else 0
            if missing := table.frame.height - stated:
                what = role.replace("_", " ")
                yield f"The default {what}, {default}, goes to the rows with none: {missing:,}."


def as_bids(bids: Bids | Source) -> Bids:
    return bids if isinstance(bids, Bids) else read_bids(bids)


def _advertisers(table: Table, column: str) -> tuple[list[str], Ints]:
    """Number the advertisers. `Acme` and `ACME` are one, or it would get its budget twice."""
    written, places = numbered(required_text(table, column, "advertiser"))
    firsts: dict[str, tuple[int, str]] = {}
    merged = [firsts.setdefault(fold_name(name), (len(firsts), name)) for name in written]
    if len(firsts) < len(written):
        pairs = zip(written, merged, strict=True)
        name, first = next((name, first) for name, (_, first) in pairs if name != first)
        note(f"{table.name}: names such as {first!r} and {name!r} are one advertiser.")
    return [name for _, name in firsts.values()], np.array([at for at, _ in merged], int)[places]


def _bids(table: Table, column: str | None, default: Amount | None) -> pl.Series:
    bids = micros_in(table, column, "bid")
    if default is not None:
        return bids.fill_null(to_micros(default, "The default bid"))
    cause = "the bid is missing. Fill it in, or give --default-bid."
    refuse(table, bids.is_null(), column or "", cause)
    return bids


def _click_rates(table: Table, column: str | None, default: float | None) -> pl.Series:
    if column is None or not (rates := table.numbers(column)).count():
        return pl.Series(np.full(table.frame.height, 1.0 if default is None else float(default)))
    if "%" in column and not (signed := has_percent_sign(table, column)).all():
        note(f"{table.name}: the numbers in {column!r} count as percentages.")
        rates = rates.zip_with(signed, rates / 100)
    refuse(table, rates < 0, column, "the click rate {} is negative.")
    refuse(table, rates > 1, column, "the click rate {} is above 1. Write 2.5% or 0.025.")
    if default is not None:
        return rates.fill_null(default)
    cause = "the click rate is missing. Fill it in, or give --default-click-rate."
    refuse(table, rates.is_null(), column, cause)
    return rates


def _budgets(
    table: Table,
    columns: Mapping[str, str],
    advertisers: list[str],
    advertiser: Ints,
    stated: dict[str, int],
    options: BidOptions,
    reading: ReadOptions,
) -> tuple[Ints, int]:
    """Also count the advertisers that get the default."""
    budgets = dict(stated)
    if options.budgets is not None:
        supplied = _supplied_budgets(options, reading)
        if strangers := supplied.keys() - set(map(fold_name, advertisers)):
            note(f"{len(strangers):,} budgets belong to no bidder, as {min(strangers)!r} does.")
        budgets |= supplied
    default = options.default_budget
    fallback = -1 if default is None else to_micros(default, "The default budget")
    amounts = np.array([budgets.get(fold_name(name), fallback) for name in advertisers], np.int64)
    cause = (
        "advertiser '{}' has no budget. Put one on any of its rows, "
        "or give --budgets or --default-budget."
    )
    refuse(table, pl.Series(amounts[advertiser] < 0), columns["advertiser"], cause)
    return amounts, sum(fold_name(name) not in budgets for name in advertisers)


def _supplied_budgets(options: BidOptions, reading: ReadOptions) -> dict[str, int]:
    if isinstance(options.budgets, Mapping):
        return {
            fold_name(str(name)): to_micros(amount, f"The budget of {name!r}")
            for name, amount in options.budgets.items()
        }
    table, columns = read_budget_table(options.budgets, options.advertiser, reading)
    advertisers = _advertisers(table, columns["advertiser"])
    return _stated_budgets(table, columns["budget"], *advertisers)


def _stated_budgets(
    table: Table, column: str | None, advertisers: list[str], advertiser: Ints
) -> dict[str, int]:
    rows = pl.DataFrame({"advertiser": advertiser, "budget": micros_in(table, column, "budget")})
    stated = (
        rows.with_row_index().drop_nulls().unique(rows.columns, keep="first", maintain_order=True)
    )
    if clash := _first_clash(stated, ["advertiser"]):
        first, second = clash
        raise AdgroveError(
            f"{table.where(second['index'], column)}: advertiser "
            f"{advertisers[second['advertiser']]!r} has two different budgets, "
            f"{format_micros(second['budget'])} here and {format_micros(first['budget'])} "
            f"at {table.where(first['index'])}."
        )
    return {fold_name(advertisers[at]): budget for _, at, budget in stated.iter_rows()}


def _first_clash(rows: pl.DataFrame, key: list[str]) -> tuple[dict[str, int], ...] | None:
    """Return the first row whose key was seen before, after the row where it was."""
    repeats = rows.filter(~pl.struct(key).is_first_distinct())
    if repeats.is_empty():
        return None
    second = repeats.row(0, named=True)
    return rows.filter(**{name: second[name] for name in key}).row(0, named=True), second


def _without_repeats(
    table: Table, columns: Mapping[str, str], rows: pl.DataFrame, keep: str | None
) -> pl.DataFrame:
    key = ["advertiser", "keyword"]
    if rows.n_unique(key) == rows.height:
        return rows
    kept = rows.with_row_index()
    if keep is None:
        kept = kept.unique(rows.columns, keep="first", maintain_order=True)
        if clash := _first_clash(kept, key):
            raise _conflict(table, columns, *clash)
    else:
        order = ["index"] if keep in ("first", "last") else ["bid", "rate"]
        kept = kept.sort(order, descending=keep in ("highest", "last")).unique(key, keep="first")
    how = f"keeping the {keep} bid" if keep else "with the same bid"
    note(f"{table.name}: merged {rows.height - kept.height:,} repeated rows, {how}.")
    return kept


def _conflict(
    table: Table, columns: Mapping[str, str], first: dict[str, int], second: dict[str, int]
) -> AdgroveError:
    role, what, values = "click_rate", "click rates", [str(second["rate"]), str(first["rate"])]
    if first["bid"] != second["bid"]:
        role, what, values = "bid", "bids", [format_micros(row["bid"]) for row in (second, first)]
    row = second["index"]
    advertiser, keyword = (table.column(columns[name])[row] for name in ("advertiser", "keyword"))
    return AdgroveError(
        f"{table.where(row, columns[role])}: advertiser {advertiser!r} has two different {what} "
        f"on {keyword!r}, {values[0]} here and {values[1]} at {table.where(first['index'])}. "
        f"Remove one, or give --keep with {', '.join(KEEPS[:-1])} or {KEEPS[-1]}."
    )
