"""Following each offer's level between trainings. See `engine.levels` for its use.

The leader keeps each placement's newest rows in memory. A pass reads the decisions that are new,
and all of those rows' outcomes, and writes the levels that have moved. So its cost has a bound that
depends on neither the catalog nor the log.
"""

import math

import numpy as np
import polars as pl

from adgrove.engine.levels import Level, Prior
from adgrove.models.fitting import FEW_OFFERS
from adgrove.runtime.arrays import Floats
from adgrove.service.learning import dataset
from adgrove.service.learning.bursts import without_bursts
from adgrove.service.learning.delays import Delays
from adgrove.service.learning.positions import weights_of
from adgrove.store import versions
from adgrove.store.backend import Store, Transaction
from adgrove.store.catalog import items
from adgrove.store.counters import counter
from adgrove.store.log import decision_log
from adgrove.store.log.records import US, DecisionRow, to_us
from adgrove.store.rollups import stored_levels
from adgrove.store.rollups.tally import EVENTS

_MOST_ROWS, _MOST_NEW_DECISIONS = 100_000, 10_000
_OVERLAP_US = US  # Workers commit out of order, so this much is read again.
_MOVED = 0.02  # A level is written again once it has moved by this share.
_FORGET_S = 3600  # A placement that is quiet for this long frees its rows.
_KEPT = ("time_us", "worker", "slot", "offer", "visitor", "model", "model_rate", "needs_confirming")
# Before any evidence: the mean, with its weight in showings, and the offers' relative variance.
_USUAL_RATE, _USUAL_SHOWINGS = 0.05, 10
_USUAL_VARIANCE, _PRIOR_OFFERS, _LEAST_VARIANCE = 0.5, 2, 0.1
_ROUNDS = 4
# Rare, large orders look like none at first, and nothing else tells their size. So among few offers
# each is on trial until it has so many amounts, or so many showings: alone, and between them all.
_TRIAL_AMOUNTS, _TRIAL_SHOWINGS, _ALL_TRIAL_SHOWINGS = 5, 300, 5_000


class Follower:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tails: dict[str, _Tail] = {}

    def follow(self, now_s: float) -> None:
        """Bring every placement's levels up to date. Call `tally.fold` first."""
        with self._store.read() as db:
            placements = items.placements(db)
        self._tails = {row.id: self._tails.get(row.id) or _Tail() for row in placements}
        for row in placements:
            tail = self._tails[row.id]
            with self._store.read() as db:
                news = (row, decision_log.newest_us(db, row.id), counter(db, EVENTS, row.id))
                if not (news[1] and tail.is_due(news, now_s)):
                    continue
                levels = _levels(db, row, tail.read(db, row, now_s), now_s)
            anew = tail.basis != (basis := (row.model, row.settings.goal))
            moved = levels if anew else _moved(tail.written, levels)
            if moved or anew:
                with self._store.write("tally") as db:
                    stored_levels.write(db, row.id, row.model, moved, anew)
            written = moved if anew else tail.written | moved
            tail.written = {offer: written[offer] for offer in levels if offer in written}
            tail.changed_s = tail.changed_s if tail.news == news else now_s
            tail.basis, tail.news, tail.followed_s = basis, news, now_s


class _Tail:
    """One placement's newest rows, and what the last pass saw and wrote."""

    def __init__(self) -> None:
        self.news: object = None
        self.basis: object = None
        self.written: dict[str, Level] = {}
        self.followed_s = self.changed_s = 0.0
        self._rows: pl.DataFrame | None = None
        self._read_us = 0

    def is_due(self, news: object, now_s: float) -> bool:
        if news != self.news:
            return True
        if now_s - self.changed_s > _FORGET_S:
            self._rows = None
            return False
        # Time alone also moves levels, but ever more slowly.
        return now_s - self.followed_s > self.followed_s - self.changed_s

    def read(self, db: Transaction, placement: items.PlacementRow, now_s: float) -> pl.DataFrame:
        kept, after_us, most = [], 0, _MOST_ROWS
        if self._rows is not None:
            after_us, most = min(self._read_us, to_us(now_s)) - _OVERLAP_US, _MOST_NEW_DECISIONS
            # Retention deletes a decision's outcomes with it, so it would look like a miss.
            oldest_us = decision_log.oldest_us(db, placement.id)
            kept = [self._rows.filter(pl.col("time_us").is_between(oldest_us, after_us))]
        new = [_lean([])]
        span = (placement.id, to_us(now_s), after_us)
        for decisions in decision_log.newest_first(db, *span, with_candidates=False):
            new.append(_lean(decisions))
            if (most := most - len(decisions)) <= 0:
                break
        rows = pl.concat([*kept, pl.concat(new).sort(dataset.ORDER)]).tail(_MOST_ROWS)
        self._rows, self._read_us = rows.rechunk(), to_us(now_s)
        return dataset.with_rewards(db, placement, self._rows)


def _lean(decisions: list[DecisionRow]) -> pl.DataFrame:
    return dataset.shown_rows(decisions).select(*_KEPT, pl.col("context").hash())


def _levels(
    db: Transaction, placement: items.PlacementRow, rows: pl.DataFrame, now_s: float
) -> dict[str, Level]:
    """Count only what the live model has not learned: the outcomes that came after it read."""
    learned_us = versions.find(db, placement.id, placement.model).read_us if placement.model else 0
    if placement.model:  # After a rollback. Later versions showed each offer to other visitors.
        rows = rows.filter(pl.col("model") <= placement.model)
    rows, delays = without_bursts(rows), Delays.read(db, placement, now_s)
    arrived = delays.share(rows, now_s) - delays.share(rows, learned_us / US)
    exposures = arrived.clip(0) * weights_of(rows, placement.position_weights)
    reward, exposure = pl.col("reward"), pl.col("exposure")
    rate = pl.when((pl.col("model") == placement.model) & bool(placement.model)).then("model_rate")
    offers = (
        rows.with_columns(exposure=exposures, rate=rate.clip(0))
        .group_by("offer")
        .agg(
            observed=reward.filter(pl.col("earned_us") > learned_us).sum().clip(0),
            # A row that another model served is taken to be like the offer's rows under this one.
            expected=exposure.dot(pl.col("rate").fill_null(pl.mean("rate")).fill_null(0)),
            exposure=exposure.sum() * pl.col("rate").is_null().all(),
            size=reward.abs().sum(),
            squares=reward.dot(reward),
            amounts=(reward > 0).sum(),
            showings=pl.len(),
        )
    )
    sums = offers.select("observed", "expected", "exposure")
    sizes, squares = offers["size"], offers["squares"]
    # With this size for an event, amounts vary as much as Poisson counts do. A click's is 1.
    pooled = float(squares.sum()) / float(sizes.sum()) if sizes.sum() else 1.0
    units = ((squares + pooled**2) / (sizes + pooled)).to_numpy()
    figures = np.column_stack([sums.to_numpy() / units[:, None], _on_trial(offers, placement)])
    named = zip(offers["offer"].to_list(), map(Level._make, figures.tolist()), strict=True)
    levels = {offer: level for offer, level in named if any(level)}
    if not placement.model:
        prior = pooled_prior(sums["observed"].to_numpy() / pooled, sums["exposure"].to_numpy())
        levels[stored_levels.POOLED] = Level(prior.mean * pooled, prior.spread * pooled)
    return levels


def _on_trial(offers: pl.DataFrame, placement: items.PlacementRow) -> Floats:
    if placement.settings.goal != "amount" or not 0 < len(offers) <= FEW_OFFERS:
        return np.zeros(len(offers))
    enough = min(_TRIAL_SHOWINGS, _ALL_TRIAL_SHOWINGS / len(offers))
    is_unknown = (offers["amounts"] < _TRIAL_AMOUNTS) & (offers["showings"] < enough)
    return is_unknown.cast(pl.Float64).to_numpy()


def pooled_prior(events: Floats, showings: Floats) -> Prior:
    """Estimate the offers' mean and spread by moments, with no offer counting as more than one."""
    weights, variance = np.ones(len(events)), _USUAL_VARIANCE
    for _ in range(_ROUNDS):
        usual = _USUAL_SHOWINGS * weights.min(initial=1)
        mean = (weights @ events + usual * _USUAL_RATE) / (weights @ showings + usual)
        expected = mean * showings
        weights = 1 / (1 + variance * expected)
        strength = _PRIOR_OFFERS / _USUAL_VARIANCE**2
        excess = weights**2 @ ((events - expected) ** 2 - expected) + strength * _USUAL_VARIANCE
        variance = max(excess / (weights**2 @ expected**2 + strength), _LEAST_VARIANCE)
    return Prior(float(mean), float(mean) * math.sqrt(variance))


def _moved(written: dict[str, Level], levels: dict[str, Level]) -> dict[str, Level]:
    """An offer whose rows have all left the tail goes back to the model's estimate."""
    moved = dict.fromkeys(written.keys() - levels.keys(), Level())
    for offer, level in levels.items():
        pairs = zip(level, written.get(offer, Level()), strict=True)
        if any(abs(new - old) > _MOVED * old for new, old in pairs):
            moved[offer] = level
    return moved
