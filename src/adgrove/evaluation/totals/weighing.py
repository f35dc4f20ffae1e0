"""From a log of totals to traffic whose rows have weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.evaluation.totals.breakdowns import breakdown_of, breakdowns_of
from adgrove.evaluation.totals.delivery_mix import Mix, mix_of
from adgrove.evaluation.totals.splitting_rows import pieces_of
from adgrove.evaluation.totals.variation import TotalRows, Variation, variation_of
from adgrove.evaluation.traffic import Traffic, Weighing
from adgrove.features import AnyRows, Schema
from adgrove.runtime.arrays import Array
from adgrove.tables import Log, Stack, Table
from adgrove.tables.cells import listed
from adgrove.tables.formats.frames import renamed
from adgrove.tables.logs.impressions import RowTotals

_FEWEST_TO_MEASURE = 2
_MOST_WEIGHT = 1.5  # Times the impressions.
_NOTABLE_EXCESS = 1.5


class Weighed(NamedTuple):
    log: Log  # With a row for each piece, and no contexts.
    schema: Schema
    rows: AnyRows
    traffic: Traffic
    notes: list[str]


def weigh(log: Log, totals: RowTotals, keep: Sequence[str], seed: int) -> Weighed:
    contexts = log.contexts.table().frame if isinstance(log.contexts, Stack) else log.contexts
    rows, counts = TotalRows(log.offers, log.rewards, *totals), totals.impressions
    breakdowns, left_out = breakdowns_of(contexts, log.offers, counts, counts * log.rewards, keep)
    schema = Schema.fit(renamed(contexts, {own.column: own.column for own in breakdowns}))
    if log.times is not None:
        breakdowns.append(breakdown_of(pl.Series("the time", log.times)))
    variation = variation_of(rows, breakdowns)
    if not totals.are_clicks and variation.freedom < _FEWEST_TO_MEASURE:
        raise AdgroveError(
            f"{log.name} has too few rows to show how much its amounts vary. Export it with a row "
            "for each day, or give --reward a count of clicks or orders."
        )
    sets = np.zeros(len(counts), int) if log.eligible is None else log.eligible.set_numbers()
    mix = mix_of(rows, variation, sets, log.propensities)
    index, shares, rates = pieces_of(rows, variation, seed)

    def of_pieces(values: Array | None) -> Array | None:
        return None if values is None else values[index]

    levels = np.maximum(mix.periods[index], rates if totals.are_clicks else 0)
    weighing = Weighing(
        sizes=counts[index] * shares * levels,
        exposures=variation.exposures[index] * shares * levels,
        noise=variation.noise[index] / shares / np.square(levels),
        are_clicks=totals.are_clicks,
        advantages=mix.advantages,
        doubts=mix.doubts,
        swing=mix.swing,
    )
    pieces = replace(
        log,
        contexts=pl.DataFrame(),
        offers=log.offers[index],
        rewards=rates.astype(float),
        propensities=of_pieces(log.propensities),
        eligible=log.eligible and log.eligible.take(index),
        baselines=of_pieces(log.baselines),
        visitors=of_pieces(log.visitors),
        times=of_pieces(log.times),
        totals=totals._replace(impressions=counts[index] * shares),
    )
    traffic = Traffic(
        len(log.offer_names),
        pieces.offers,
        rates / levels,
        mix.propensities[index],
        pieces.eligible,
        pieces.visitors,
        weighing=weighing,
    )
    if log.propensities is not None:
        _check_propensities(log, traffic)
    encoded = schema.encode(Table(contexts, log.name)).take(index)
    notes = [*left_out, *schema.notes, *_notes(log, rows, variation, mix)]
    return Weighed(pieces, schema, encoded, traffic, notes)


def _check_propensities(log: Log, traffic: Traffic) -> None:
    ratios = traffic.by_offer(traffic.sizes / traffic.propensities) / traffic.chances()
    errors = np.sqrt(traffic.by_offer(traffic.sizes / np.square(traffic.propensities)))
    excess = np.where(ratios - 1 > 5 * errors / traffic.chances(), ratios, 0)
    if excess.max() > _MOST_WEIGHT:
        raise AdgroveError(
            f"{log.name}: the propensities disagree with the impressions. Offer "
            f"{log.offer_names[excess.argmax()]!r} has {excess.max():.1f} times as many as they "
            "imply. Correct them, or leave out --propensity and --ignore their column."
        )


def _notes(log: Log, rows: TotalRows, variation: Variation, mix: Mix) -> list[str]:
    showings = rows.impressions.sum()
    note = f"{len(rows.rates):,} rows of totals stand for {showings:,.0f} showings."
    excess = np.average(rows.impressions / variation.exposures, weights=rows.impressions)
    if not variation.freedom:
        note += (
            " No two rows are alike, so the intervals allow for chance alone. A row for each day "
            "would show whether rates vary by more."
        )
    elif excess >= _NOTABLE_EXCESS:
        note += (
            " Rows vary more than chance, which makes the intervals about "
            f"{np.sqrt(excess):.1f} times as wide."
        )
    if mix.adjusted:
        return [
            note,
            f"The offers were delivered unevenly by {listed(map(repr, mix.adjusted))}, which "
            "changes the reward. Rates are adjusted to an even delivery, so they differ from "
            "each offer's total over its impressions.",
        ]
    assumed = "Offers are taken as served at random, apart from what the columns show."
    return [note, assumed] if log.propensities is None else [note]
