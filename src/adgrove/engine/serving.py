"""All that a decision reads. It is swapped whole, so threads may choose while one learns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from adgrove.engine.learning import Learned
from adgrove.engine.offer_list import OfferList
from adgrove.explore import Explorer
from adgrove.features import Rows
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Bools, Floats
from adgrove.tables import Source

_CELLS_AT_ONCE = 4_000_000


class Serving:
    def __init__(self, offers: OfferList, learned: Learned, explorer: Explorer) -> None:
        self.offers, self.learned, self.explorer = offers, learned, explorer
        places = {name: place for place, name in enumerate(learned.outputs)}
        self.outputs = np.array([places.get(name, len(places)) for name in offers.names])
        self.untried: Bools = learned.model.rates.rows[self.outputs] == 0
        self.encode_one = learned.schema.request_encoder.encode

    def estimate_one(
        self, context: Mapping[str, Any], drift: Drift | None
    ) -> tuple[Floats, Floats]:
        mean, spread = self.learned.model.estimate_one(*self.encode_one(context, drift))
        return mean[self.outputs], spread[self.outputs]

    def predict(self, rows: Rows, threads: int) -> Floats:
        return self.learned.model.predict(rows, threads).take(self.outputs, axis=1)

    def probabilities(self, contexts: Source, eligible: Any, threads: int) -> Iterator[Floats]:
        """Yield them for a chunk of rows at a time, since rows x offers can be huge."""
        rows = self.learned.schema.encode(contexts)
        masks = None if eligible is None else self.offers.masks(eligible, len(rows))
        step = _CELLS_AT_ONCE // len(self.outputs)
        for start in range(0, max(len(rows), 1), step):
            part = slice(start, start + step)
            estimates = self.learned.model.estimate(rows.take(part), threads)
            mean, spread = (table.take(self.outputs, axis=1) for table in estimates)
            mask = None if masks is None else masks(part)
            yield self.explorer.probabilities(mean, spread, None, mask, self.untried)
