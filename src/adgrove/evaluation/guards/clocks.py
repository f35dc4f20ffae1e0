"""Clocks: whatever puts a log's rows in order of time, along which the offers' shares may drift.

An offer whose share rose during a sale looks better than it is. As context a time is only its hour
and weekday, and a counter is left out as an id, so the search for targeting is given their ranks.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc, xlogy

from adgrove.evaluation.estimates.intervals import design_effect
from adgrove.evaluation.traffic import Traffic
from adgrove.features import Schema
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.tables import Log, ReadOptions, to_times
from adgrove.tables.logs.impressions import words_of
from adgrove.tables.types.convert import to_text, unread
from adgrove.tables.types.times import looks_like_time

_PERIODS = (4, 16)  # Few periods show a slow drift best, and many a short one.
_FALSE_ALARMS = 1e-4
_MATERIAL_NATS = 0.001  # A half-and-half split that moves by about 5 points.
_EPOCHS = (1e9, 1e19)  # Seconds to nanoseconds since 1970.
_ROWS_TO_TEST = 500_000
_FEWEST_RUNS = 5  # For each value.
_LEAST_LONE_RUNS = 0.1
_SHORTEST_BLOCK = 20  # Rows, on average.


class Clocks(NamedTuple):
    ranks: dict[str, Floats]  # By the clock's name, as a message gives it.
    drifting: str | None  # The first along which the shares clearly change.

    @property
    def periods(self) -> Ints | None:
        """Each row's period, if the shares drift."""
        return None if self.drifting is None else _periods(self.ranks[self.drifting], _PERIODS[-1])

    def shares(self, blind: Traffic) -> Floats:
        """Return each row's propensity if offers were drawn blindly, at its own period's odds."""
        if (periods := self.periods) is None:
            return blind.propensities
        cells = periods * blind.offer_count + blind.offers
        return np.asarray(np.bincount(cells)[cells] / np.bincount(periods)[periods])


def clocks_of(log: Log, schema: Schema, blind: Traffic, chances: Floats | None) -> Clocks:
    """Return the log's times, and any ids or order of rows along which the shares drift.

    `chances` is rows x offers at fixed odds, for a log whose rows have their own eligible offers.
    """
    ranks = dict(_times(log))
    drifting = [name for name, own in ranks.items() if _drifts(own, blind, chances)]
    for name, counter in _counters(log, schema):
        if _drifts(counter, blind, chances) and _could_be_time(counter, blind, [*ranks.values()]):
            ranks[name] = counter
            drifting.append(name)
    return Clocks(ranks, next(iter(drifting), None))


def notes_on_blocks(log: Log) -> list[str]:
    """A file that is sorted by offer looks just like one whose offers ran one after another."""
    runs, count = np.count_nonzero(np.diff(log.offers)) + 1, int(log.offers.max()) + 1
    has_blocks = 1 < runs <= min(_FEWEST_RUNS * count, len(log.offers) / _SHORTEST_BLOCK)
    if not has_blocks or next(_times(log), None):
        return []
    return [
        "Warning: the offers come in blocks of rows, and no column gives the time. That is "
        "harmless if the file was sorted. If the offers ran one after another, any change over "
        "time is counted as a difference between them: give --time to have that checked."
    ]


def _times(log: Log) -> Iterator[tuple[str, Floats]]:
    for name, dtype in log.contexts.schema.items():
        if dtype.is_temporal() and (column := log.contexts.get_column(name)).n_unique() > 1:
            yield repr(name), _ranks(column)
    if log.times is not None:
        yield "the time", pl.Series(log.times).rank().to_numpy()


def _counters(log: Log, schema: Schema) -> Iterator[tuple[str, Floats]]:
    """Yield the orders that may be time's: of each column that no model reads, and of the rows."""
    used = {variable.column for variable in schema.variables}
    for name, dtype in log.contexts.schema.items():
        if name not in used and (dtype.is_numeric() or dtype == pl.String):
            column = log.contexts.get_column(name)
            if column.n_unique() > 1:
                yield repr(name), _ranks(column if dtype.is_numeric() else _sortable(column))
    for column in log.ignored:
        if (times := _ignored_times(column)) is not None:
            yield repr(column.name), _ranks(times)
    yield "the rows' order", np.arange(len(log.offers), dtype=float)


def _sortable(column: pl.Series) -> pl.Series:
    """Read text as times, or else pad it, so that `e9` comes before `e10`."""
    text = to_text(column)
    if (times := _as_times(text)) is not None:
        return times
    lengths = text.str.len_bytes().cast(pl.String).str.zfill(7)
    return lengths + text


def _as_times(text: pl.Series) -> pl.Series | None:
    if not looks_like_time(str(text.drop_nulls().first())):
        return None
    times = to_times(text, ReadOptions(day_first=True))
    return times if unread(text, times).sum() <= len(text) / 10 else None


def _ignored_times(column: pl.Series) -> pl.Series | None:
    """Return None for what may follow from the offer: a click's time, or the time on a page."""
    text = to_text(column)
    if words_of(column.name).endswith(" id") and text.n_unique() == len(text):
        return _sortable(text)
    numbers = text.cast(pl.Float64, strict=False)
    is_epoch = not numbers.has_nulls() and numbers.is_between(*_EPOCHS).all()
    times = numbers if is_epoch else _as_times(text)
    return None if times is None or times.null_count() > len(times) / 100 else times


def _ranks(column: pl.Series) -> Floats:
    return column.rank("dense").cast(float).to_numpy()


def _periods(ranks: Floats, count: int) -> Ints:
    """Cut the rows into periods of about equal size, in which equal times stay together."""
    earlier = pl.Series(ranks).fill_nan(-1).rank("min").to_numpy().astype(np.int64) - 1
    return np.asarray(earlier * count // len(ranks))


def _drifts(ranks: Floats, blind: Traffic, chances: Floats | None) -> bool:
    """Whether offers appear more or less often than expected in some periods, by a G-test."""
    sample = slice(None, None, 1 + len(ranks) // _ROWS_TO_TEST)
    ranks, offers, count = ranks[sample], blind.offers[sample], blind.offer_count
    chances = None if chances is None else chances[sample]
    inflation = design_effect(None if blind.visitors is None else blind.visitors[sample])
    finest = _periods(ranks, _PERIODS[-1])
    for most in _PERIODS:
        periods = finest * most // _PERIODS[-1]
        seen = np.bincount(periods * count + offers, minlength=most * count)
        seen = seen.reshape(most, count)
        expected = _expected(seen, periods, chances)
        nats = float(np.sum(xlogy(seen, seen) - xlogy(seen, expected)))
        # Among rare offers, G runs above its degrees of freedom by chance.
        allowance = 1.2 if seen.mean() < 5 else 1.0
        freedom = allowance * (int(np.count_nonzero(seen.sum(axis=1))) - 1) * (count - 1)
        is_clear = freedom and chdtrc(freedom, 2 * nats / inflation) < _FALSE_ALARMS
        if is_clear and nats > _MATERIAL_NATS * len(ranks):
            return True
    return False


def _expected(seen: Ints, periods: Ints, chances: Floats | None) -> Floats:
    """Return periods x offers: the rows to expect if offers were drawn at fixed odds."""
    if chances is None:
        return np.asarray(np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(periods))
    return np.array([chances[periods == period].sum(axis=0) for period in range(len(seen))])


def _could_be_time(ranks: Floats, blind: Traffic, known: list[Floats]) -> bool:
    """Whether an order is new, and is not that of a file sorted by its offers or its rewards."""
    order = np.argsort(ranks, kind="stable")
    steps = (np.diff(clock[order]) for clock in known)
    if any((own >= 0).all() or (own <= 0).all() for own in steps):
        return False
    if blind.visitors is not None:  # A visitor's rows may be together, and alike.
        order = order[np.sort(np.unique(blind.visitors[order], return_index=True)[1])]
    rewards = blind.rewards[order]
    return _is_shuffled(blind.offers[order]) and (
        _is_shuffled(rewards > np.median(rewards)) or _is_shuffled(rewards < np.median(rewards))
    )


def _is_shuffled(values: Array) -> bool:
    """Random draws leave many runs of one row, however uneven their odds. Sorting leaves few."""
    runs = pl.Series(values).rle().struct.field("len").to_numpy()
    recurs = len(runs) >= _FEWEST_RUNS * len(np.unique(values))
    return recurs and bool(np.mean(runs == 1) >= _LEAST_LONE_RUNS)
