"""A log of decisions: who came, what they were shown, and what it earned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import noted
from adgrove.tables.formats.frames import renamed
from adgrove.tables.large.stack import Stack
from adgrove.tables.logs.baseline_column import baselines_of
from adgrove.tables.logs.checked_columns import group_numbers, offers_of, propensities_of
from adgrove.tables.logs.eligible_column import eligible_of
from adgrove.tables.logs.eligible_lists import Eligible
from adgrove.tables.logs.events import Showings, outcomes_of, showings_of
from adgrove.tables.logs.exports import CONTEXT, DETAILS, ROLES, is_export, without_prefix
from adgrove.tables.logs.frequencies import frequencies_of
from adgrove.tables.logs.gaps import complete_rows
from adgrove.tables.logs.impressions import (
    RowTotals,
    impressions_of,
    rows_with_impressions,
    totals_of,
)
from adgrove.tables.logs.reward_column import RewardColumn
from adgrove.tables.options import UNSETTLED, ReadOptions, Wanted, fold_name
from adgrove.tables.reader import Source, scan_table
from adgrove.tables.table import Table
from adgrove.tables.types.convert import first_true, to_text

_LABELS_KEPT = 10_000
_MAY_NAME_VISITORS = re.compile(
    r"user|visitor|customer|client|member|cookie|session|mail|(?:id|ip|key|hash|token|no|number)$"
)
_MAY_NAME_TIMES = re.compile(r"time|date|stamp|(?:^|[\W_])(?:ts|at|day)$")
_MAY_NAME = {"visitor": _MAY_NAME_VISITORS, "time": _MAY_NAME_TIMES}
_NEVER_IDS = ("ignored", "the reward")


@dataclass(frozen=True)
class LogColumns:
    """Which column plays which part. Every other column is context."""

    offer: str = "offer"
    reward: str | None = None
    """A column, or `COL=VALUE`. By default "reward" or, with `outcomes`, being listed there."""
    propensity: str | None = None
    eligible: str | None = None
    visitor: str | None = None
    time: str | None = None
    ignore: Sequence[str] = ()
    impressions: str | None = None
    """A row stands for this many showings, and its reward is their total."""
    id: str | Sequence[str] = ()
    """Rows that share it are one showing."""
    outcomes: Source | None = None
    """Clicks or amounts in a table of their own, joined by `id`."""
    empty_as_zero: bool = False
    """Whether an empty reward is 0."""
    skip_empty: bool = False
    """Whether to leave out rows with no offer, reward, propensity, time or impressions."""
    baseline: str | None = None
    """The offer that the site's own rule would have shown."""


@dataclass(frozen=True, eq=False)
class Log:
    contexts: pl.DataFrame | Stack
    offer_names: tuple[str, ...]
    offers: NDArray[np.int32]
    """Each row's position in `offer_names`."""
    rewards: NDArray[np.float64]
    """For a row of totals, the mean of its showings."""
    propensities: NDArray[np.float64] | None = None
    eligible: Eligible | None = None
    visitors: NDArray[np.int64] | None = None
    """Codes from 0, in order of first appearance."""
    times: NDArray[np.int64] | None = None
    """Microseconds since 1970 for times. For numbers, anything that sorts as they do."""
    notes: tuple[str, ...] = ()
    """What the reader has already said on the `adgrove` logger."""
    source: Table = field(default_factory=lambda: Table(pl.DataFrame(), "The log"), repr=False)
    totals: RowTotals | None = None
    is_joined: bool = False
    """Whether rows that share an id were made one showing."""
    labels: pl.Series | None = None
    """The first values of the column in `COL=VALUE`, if the rows are not joined."""
    reward_name: str = "reward"
    """What the rewards measure, for people."""
    baselines: Ints | None = None
    """Each row's position in `offer_names`, for the site's own rule."""
    ignored: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Ignored columns, as text, that may be an id or a time. Only the guards read them."""

    @property
    def name(self) -> str:
        return self.source.name

    def where(self, row: int, column: str | None = None) -> str:
        return self.source.where(row, column)


def read_log(
    source: Source,
    columns: LogColumns = LogColumns(),
    options: ReadOptions = UNSETTLED,
    lazily: bool = False,
) -> Log:
    """Read and check a log. Exports and DSJSON logs need no column names.

    With `lazily`, the contexts of a large log stay on disk.
    """
    ignore, ids = _as_list(columns.ignore), _as_list(columns.id)
    reward = RewardColumn.of("reward" if columns.reward is None else columns.reward)
    named = _roles(columns, reward, ignore, ids)
    text = [named[role] for role in ("offer", "eligible", "visitor", "baseline") if role in named]
    sought = [own for role, own in _MAY_NAME.items() if role not in named]
    guarded = [name for name in ignore if any(own.search(fold_name(name)) for own in sought)]
    text += _also_as_context([*guarded, *([columns.baseline] if columns.baseline else [])])
    wanted = Wanted(
        expect=[*(name for role, name in named.items() if role != "baseline"), *ids],
        text=[*text, *ids, *([reward.name] if reward.value and "reward" in named else [])],
        ignore=_also_as_context([name for name in ignore if name not in guarded]),
    )
    table = found = scan_table(source, wanted, options, lazily)
    exported = is_export(found.header)
    if exported and "baseline" in named:
        prefixed = CONTEXT + named["baseline"]
        if fold_name(prefixed) in map(fold_name, found.header):
            named["baseline"] = prefixed
    read = table.columns if isinstance(table, Stack) else table.frame.columns
    ignored = list(filter(Wanted(ignore=_also_as_context(guarded)).ignores, read))
    if isinstance(table, Stack):
        roles = [*named.values(), *ignored, *(ROLES if exported else ()), str(columns.reward)]
        taken = set(map(fold_name, roles))
        on_disk = lazily and not ids  # Any column may tell a view from a click.
        table = table.table(
            [n for n in table.columns if fold_name(n) in taken] if on_disk else None
        )
        found = found if on_disk else table
    if not table.frame.height:
        raise AdgroveError(f"{table.name} has no rows.")
    if exported:
        filled = [role for role in ROLES if table.find(role) and table.column(role).count()]
        named = {role: role for role in filled} | named
    if "reward" in named:
        reward = reward.as_in(table)
        named["reward"] = reward.name
    _check_names(table, [*named.values(), *ids], ignore)
    used = {table.find(name) for name in (*named.values(), *ids, *(ROLES if exported else ()))}
    used.update(ignored)
    notes: list[str] = []
    rows, rewards = _showings(table, named, columns, reward, options, notes)
    is_joined = bool(ids) and len(rows) < table.frame.height
    if len(rows) < table.frame.height:
        table = found = (found.table() if isinstance(found, Stack) else found).take(rows)
    totals = None
    if "impressions" in named:
        impressions = impressions_of(table, named["impressions"])
        apart = [table.column(named[role]).name for role in ("impressions", "reward")]
        if joined := frequencies_of(table.frame.drop(apart), impressions, rewards):
            notes.append(
                f"{table.name} counts showings with and without a reward in rows of their own, "
                f"so {named['reward']!r} is what each of a row's showings earned."
            )
            rows, impressions, rewards = joined
            table = found = (found.table() if isinstance(found, Stack) else found).take(rows)
        totals = totals_of(table, named["reward"], impressions, rewards, notes)
        rewards = rewards / impressions
    names, offers = offers_of(table, named["offer"])
    notes += _similar_names(table, names)
    eligible = baselines = None
    if "eligible" in named:
        names, eligible = eligible_of(table, named["eligible"], names, offers, notes)
    if "baseline" in named:
        baselines = baselines_of(table, named["baseline"], names, eligible)
    noted(notes)
    has_labels = reward.value is not None and "reward" in named and not is_joined
    return Log(
        contexts=_contexts(found, used, exported),
        offer_names=names,
        offers=offers,
        rewards=np.asarray(rewards, float),
        propensities=propensities_of(table, named["propensity"]) if "propensity" in named else None,
        eligible=eligible,
        visitors=group_numbers(table.column(named["visitor"])) if "visitor" in named else None,
        times=_times(table, named["time"]) if "time" in named else None,
        notes=(*table.notes, *notes),
        source=replace(table, frame=table.frame.clear()),
        totals=totals if totals and totals.impressions.max() > 1 else None,
        is_joined=is_joined,
        labels=to_text(table.column(reward.name)).head(_LABELS_KEPT) if has_labels else None,
        reward_name=columns.reward or ("reward" if columns.outcomes is None else "outcome"),
        baselines=baselines,
        ignored=renamed(table.frame, {name: name for name in ignored}),
    )


def _also_as_context(names: list[str]) -> list[str]:
    return [*names, *(CONTEXT + name for name in names)]


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _roles(
    columns: LogColumns, reward: RewardColumn, ignore: list[str], ids: list[str]
) -> dict[str, str]:
    """Return the log's own column for each role. An id may have another role too."""
    given = {role: getattr(columns, role) for role in (*ROLES, "impressions", "baseline")}
    given["reward"] = reward.name if columns.outcomes is None else None
    named = {role: str(name) for role, name in given.items() if name is not None}
    if columns.outcomes is not None and not ids:
        raise AdgroveError("--outcomes needs --id, the column that both tables have.")
    if "impressions" in named and (ids or reward.value is not None):
        raise AdgroveError(
            "With --impressions each row holds its own total, so it goes with neither --id, "
            "--outcomes nor --reward COL=VALUE."
        )
    taken = {fold_name(name): "ignored" for name in ignore}
    for role, name in [*named.items(), *(("id", name) for name in ids)]:
        if (other := taken.get(fold_name(name))) and (role != "id" or other in _NEVER_IDS):
            raise AdgroveError(f"Column {name!r} cannot be both {other} and the {role}.")
        taken[fold_name(name)] = f"the {role}"
    return named


def _showings(
    table: Table,
    named: dict[str, str],
    columns: LogColumns,
    reward: RewardColumn,
    options: ReadOptions,
    notes: list[str],
) -> Showings:
    """Pick the rows that stand for showings, and find what each earned."""
    rows: Ints = np.arange(table.frame.height)
    ids = _as_list(columns.id)
    rewards = reward.read(table) if "reward" in named else np.zeros(len(rows))
    if ids:
        rows, rewards = showings_of(table, named, ids, rewards, notes)
        table = table.take(rows)
    if columns.outcomes is not None:
        own = None if columns.reward is None else reward
        rewards = outcomes_of(table, ids, columns.outcomes, own, options, notes)
    if "impressions" in named:
        rows = rows_with_impressions(table, named["impressions"], rewards, notes)
        table, rewards = table.take(rows), rewards[rows]
    if columns.empty_as_zero:
        rewards = np.nan_to_num(rewards)
    complete = complete_rows(table, named, rewards, columns.skip_empty, notes)
    return Showings(rows[complete], rewards[complete])


def _check_names(table: Table, needed: list[str], ignore: list[str]) -> None:
    for name in needed:
        table.column(name)
    for name in ignore:
        if not any(map(Wanted(ignore=[name, CONTEXT + name]).ignores, table.header)):
            raise table.no_column(name)


def _similar_names(table: Table, names: tuple[str, ...]) -> list[str]:
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(fold_name(name), name)) != name:
            return [f"{table.name}: {first!r} and {name!r} are counted as two offers."]
    return []


def _contexts(found: Table | Stack, used: set[str | None], exported: bool) -> pl.DataFrame | Stack:
    columns = found if isinstance(found, Stack) else found.frame
    details = DETAILS if exported else ()
    kept = [name for name in columns.columns if name not in used and fold_name(name) not in details]
    names = without_prefix(kept) if exported else {name: name for name in kept}
    return columns.renamed(names) if isinstance(columns, Stack) else renamed(columns, names)


def _times(table: Table, name: str) -> NDArray[np.int64]:
    values = table.column(name)
    if values.dtype.is_float():
        order = values.fill_nan(None).rank("dense")
    elif values.dtype.is_integer() or values.dtype == pl.Boolean:
        order = values
    else:
        order = table.times(name).dt.epoch("us")
    row = first_true(order.is_null())
    if row is not None:
        raise AdgroveError(f"{table.where(row, name)}: the time is missing.")
    return order.cast(pl.Int64).to_numpy()
