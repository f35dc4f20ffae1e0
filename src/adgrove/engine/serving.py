"""All that a policy's choice reads. It is swapped whole, so threads may choose while one learns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from adgrove.engine.learning.history import Familiarity
from adgrove.engine.offer_list import Named, OfferList, is_collection
from adgrove.engine.shelf import Shelf
from adgrove.errors import AdgroveError
from adgrove.explore import Explorer
from adgrove.features import Rows
from adgrove.features.descriptions import Description
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.threads import in_threads
from adgrove.tables import Source

_CELLS_AT_ONCE = 1_000_000
_ROWS_FOR_THREAD = 2_000


class Chances(NamedTuple):
    """For a run of rows, as rows x candidates. A short row ends in chances of 0."""

    places: Ints
    probabilities: Floats


class Serving(NamedTuple):
    offers: OfferList
    shelf: Shelf
    explorer: Explorer
    history: Familiarity | None = None

    def chances_of_one(self, context: Mapping[str, Any], eligible: Any) -> tuple[Ints, Floats]:
        """Return the candidates' places, and the probability of each."""
        offers, shelf, explorer, history = self
        if eligible is None and history is None:
            places, slates, untried = shelf.all_offers(offers.places)
            mean, spread = shelf.learned.model.estimate_slates(self._encoded(context, None), slates)
        else:
            places, values = self._candidates(eligible)
            mean, spread = self.estimate_one(context, places, values, None, history)
            untried = shelf.owed_even_share(places, len(offers))
        return places, explorer.probabilities(shelf.net(mean, places), spread, None, None, untried)

    def chances(self, contexts: Source, eligible: Any, threads: int) -> Iterator[Chances]:
        """Yield them for a run of rows at a time, since rows x candidates can be huge."""
        rows = self.shelf.learned.schema.encode(contexts)
        if is_collection(eligible) and not isinstance(eligible, Mapping):
            eligible = list(eligible)
            if any(is_collection(own) and not isinstance(own, Mapping) for own in eligible):
                yield from self._chances_of_each(rows, eligible, threads)
                return
        places, values = self._candidates(eligible)
        untried = self.shelf.owed_even_share(places, len(self.offers))
        for part in _runs(rows, len(places)):
            mean, spread = self._for_all(part, places, values, self.history, threads)
            net = self.shelf.net(mean, places)
            probabilities = self.explorer.probabilities(net, spread, None, None, untried)
            yield Chances(np.broadcast_to(places, mean.shape), probabilities)

    def estimate_one(
        self,
        context: Mapping[str, Any],
        places: Ints,
        values: Sequence[Description] | None,
        drift: Drift | None,
        history: Familiarity | None,
    ) -> tuple[Floats, Floats]:
        named = Named(_one_row(len(places)), places, values)
        return self.shelf.estimate_named(self._encoded(context, drift), named, history)

    def predict(self, contexts: Source, threads: int) -> Floats:
        learned, places = self.shelf.learned, self.offers.places
        rows = learned.schema.encode(contexts)
        if self._wants_most_outputs(places):
            return learned.model.predict(rows, threads).take(self.shelf.outputs(places), axis=1)
        parts = _runs(rows, len(places))
        return np.vstack([self._for_all(part, places, None, None, threads)[0] for part in parts])

    def _encoded(
        self, context: Mapping[str, Any], drift: Drift | None
    ) -> tuple[Floats, Ints, Ints]:
        numbers, flags = self.shelf.learned.schema.request_encoder.encode(context, drift)
        return numbers[None], _one_row(len(flags)), flags

    def _candidates(self, eligible: Any) -> tuple[Ints, Sequence[Description] | None]:
        if eligible is None:
            return self.offers.places, None
        places, values = self.offers.candidates(eligible)
        return np.array(places, np.int64), values

    def _wants_most_outputs(self, places: Ints) -> bool:
        """If so, scoring every output for a block of rows at once is the quicker way."""
        learned = self.shelf.learned
        return learned.model.pairs is None and 2 * len(places) >= len(learned.outputs)

    def _for_all(
        self,
        rows: Rows,
        places: Ints,
        values: Sequence[Description] | None,
        history: Familiarity | None,
        threads: int,
    ) -> tuple[Floats, Floats]:
        """Estimate the same candidates for every row, as rows x candidates."""
        if self._wants_most_outputs(places):
            mean, spread = self.shelf.learned.model.estimate(rows, threads)
            outputs = self.shelf.outputs(places)
            return mean.take(outputs, axis=1), spread.take(outputs, axis=1)
        starts, shape = len(places) * np.arange(len(rows) + 1), (len(rows), len(places))
        named = Named(starts, np.tile(places, len(rows)), values and list(values) * len(rows))
        mean, spread = self._estimate(rows, named, history, threads)
        return mean.reshape(shape), spread.reshape(shape)

    def _chances_of_each(self, rows: Rows, eligible: list[Any], threads: int) -> Iterator[Chances]:
        if len(eligible) != len(rows):
            counts = f"{len(rows):,} contexts but {len(eligible):,} eligible lists"
            raise AdgroveError(f"There are {counts}.")
        named = self.offers.candidates_of_rows(eligible)
        sizes = np.diff(named.starts)
        mean, spread = self._estimate(rows, named, self.history, threads)
        net = self.shelf.net(mean, named.places)
        untried = self.shelf.owed_even_share(named.places, len(self.offers))
        step = _CELLS_AT_ONCE // sizes.max() + 1
        for start in range(0, len(rows), step):
            run = slice(start, start + step)
            columns = np.arange(sizes[run].max())
            is_real = columns < sizes[run, None]
            at = named.starts[:-1][run, None] + columns * is_real
            probabilities = self.explorer.probabilities(
                net[at], spread[at], None, is_real, untried[at]
            )
            yield Chances(named.places[at], probabilities)

    def _estimate(
        self, rows: Rows, named: Named, history: Familiarity | None, threads: int
    ) -> tuple[Floats, Floats]:
        mean, spread = np.empty((2, len(named.places)))
        step = max(_ROWS_FOR_THREAD, len(rows) // threads + 1)

        def estimate_from(start: int) -> None:
            part, starts = (
                rows.take(slice(start, start + step)),
                named.starts[start : start + step + 1],
            )
            own = slice(starts[0], starts[-1])
            some = Named(starts - starts[0], named.places[own], named.values and named.values[own])
            contexts = part.numbers, part.starts, part.flags
            mean[own], spread[own] = self.shelf.estimate_named(contexts, some, history)

        in_threads(estimate_from, range(0, len(rows), step), threads, "Scoring")
        return mean, spread


def _runs(rows: Rows, candidates: int) -> Iterator[Rows]:
    step = _CELLS_AT_ONCE // candidates + 1
    return (rows.take(slice(start, start + step)) for start in range(0, max(len(rows), 1), step))


@lru_cache(maxsize=1024)
def _one_row(size: int) -> Ints:
    """Return the starts of one row of this size."""
    return np.array([0, size])
