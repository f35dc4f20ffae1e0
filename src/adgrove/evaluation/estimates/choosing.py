"""What a fitted model makes of a log's candidates, and what a policy then does with them.

This is `Policy`'s choice for rows that are encoded already, so that many fits can share that work.
Tables are rows x candidates: a row's own, where the log lists them, and otherwise every offer.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adgrove.evaluation.guards.checks import CheckedLog
from adgrove.evaluation.traffic import Traffic
from adgrove.explore import Explorer
from adgrove.features import Rows
from adgrove.models import Model, ModelSettings, Observations, fit_model
from adgrove.models.fitting import FEW_OFFERS
from adgrove.models.model import Slates
from adgrove.runtime.arrays import Array, Bools, Floats, Ints

_CELLS = 1_000_000


@dataclass(frozen=True)
class Requests:
    """Some rows of a log, as a policy meets them."""

    contexts: Rows
    offer_count: int
    offers: Ints  # Rows x candidates. One row serves for all, if every offer is a candidate.
    is_listed: Bools  # Shaped as `offers`. False for the padding of a short row.
    is_allowed: Bools  # Also false for an offer that the log shows too seldom to judge.
    logged: Ints  # The column of the offer that each row showed.
    values: Rows | None  # Of the listed candidates, end to end.

    @classmethod
    def of(cls, checked: CheckedLog, index: Ints) -> Self:
        traffic, values = checked.traffic, None
        logged, count = traffic.offers[index], traffic.offer_count
        if traffic.eligible is None:
            offers, is_listed = np.arange(count)[None], np.ones((1, count), bool)
        else:
            own = traffic.eligible.take(index)
            columns = np.arange(own.sizes.max(initial=1))
            is_listed = columns < own.sizes[:, None]
            entries = own.starts[own.lists][:, None] + columns * is_listed
            offers = own.offers[entries]
            logged = (offers == logged[:, None]).argmax(axis=1)
            if checked.values:
                values = checked.values.listed.take(entries[is_listed])
        is_allowed = is_listed & np.isin(offers, traffic.strays, invert=True)
        contexts = checked.rows.take(index).in_memory()
        return cls(contexts, count, offers, is_listed, is_allowed, logged, values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.logged), self.offers.shape[1]

    def of_logged(self, table: Floats) -> Floats:
        return table[np.arange(len(table)), self.logged]

    def likeliest(self, table: Floats) -> Ints:
        return np.take_along_axis(self.offers, table.argmax(axis=1)[:, None], 1)[:, 0]

    def chances(
        self, explorer: Explorer, mean: Floats, spread: Floats, untried: Bools | None = None
    ) -> Floats:
        """Return a policy's probabilities. One row of estimates may serve for all."""
        table = explorer.probabilities(mean, spread, None, self.is_allowed, untried)
        return np.broadcast_to(table, self.shape)

    def always(self, offers: Ints) -> Floats:
        """Return the probabilities of a rule that names each row's offer."""
        return np.asarray((self.offers == offers[:, None]) & self.is_listed, float)

    def by_offer(self, table: Array, groups: Ints | None = None) -> Floats:
        """Spread a table out to rows x offers, or to rows x the offers' `groups`."""
        columns = self.offers if groups is None else groups[self.offers]
        width = self.offer_count if groups is None else int(groups.max()) + 1
        cells = width * np.arange(len(table))[:, None] + columns
        sums = np.bincount(cells.ravel(), table.ravel(), width * len(table))
        return np.asarray(sums, float).reshape(-1, width)


@dataclass(frozen=True)
class Fitted:
    model: Model
    outputs: Ints  # The model's number for each of the log's offers.
    is_blind: bool = False  # Whether it estimates the same for every visitor.

    @classmethod
    def on(cls, seen: Observations, settings: ModelSettings) -> Self:
        """As in `Policy`, a catalog's untried offers share one output, so they cost nothing."""
        outputs = np.arange(seen.offer_count)
        if seen.offer_count > FEW_OFFERS:
            tried, offers = np.unique(seen.offers, return_inverse=True)
            outputs[:] = len(tried)
            outputs[tried] = np.arange(len(tried))
            seen = replace(seen, offers=offers.astype(np.int32), offer_count=len(tried) + 1)
        return cls(fit_model(seen, settings), outputs, settings.name == "rates")

    def owed_even_share(self, requests: Requests) -> Bools | None:
        """Mark the untried among few offers. In a catalog they compete on their prior."""
        if requests.offer_count > FEW_OFFERS:
            return None
        return np.asarray(self.model.rates.rows[self.outputs[requests.offers]] == 0)

    def estimate(self, requests: Requests, threads: int = 1) -> tuple[Floats, Floats]:
        """Return each candidate's expected reward and its uncertainty."""
        model, rows, outputs = self.model, requests.contexts, self.outputs[requests.offers]
        wants_most_outputs = model.pairs is None and 2 * outputs.shape[1] >= len(model.rates.mean)
        if wants_most_outputs or len(outputs) < len(rows):  # Whole blocks are quicker to score.
            mean, spread = model.estimate(rows.take(slice(1)) if self.is_blind else rows, threads)
            return np.take_along_axis(mean, outputs, 1), np.take_along_axis(spread, outputs, 1)
        is_listed = requests.is_listed
        starts = np.append(0, np.cumsum(is_listed.sum(axis=1)))
        slates = Slates(starts, outputs[is_listed], model.tilts(requests.values))
        mean, spread = np.zeros((2, *outputs.shape))
        contexts = rows.numbers, rows.starts, rows.flags
        mean[is_listed], spread[is_listed] = model.estimate_slates(contexts, slates)
        return mean, spread


def in_parts(traffic: Traffic, index: Ints, more_cells: int = 0) -> list[Ints]:
    """Split rows so that no table is large, and no long list pads many short ones.

    `more_cells` is the memory that a row takes besides its candidates.
    """
    sizes, parts = traffic.candidate_counts[index], []
    kinds = np.log2(sizes).astype(int)
    for kind in np.unique(kinds):
        own, widest = index[kinds == kind], int(sizes[kinds == kind].max())
        parts += np.array_split(own, min(len(own), 1 + len(own) * (widest + more_cells) // _CELLS))
    return parts
