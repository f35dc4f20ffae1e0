"""The half of a policy that only reads: choosing and estimating. It takes no lock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adgrove.engine.costs import Costs
from adgrove.engine.offer_list import Label
from adgrove.engine.serving import Serving
from adgrove.engine.shelf import Shelf
from adgrove.explore import Explorer, draw, draw_one
from adgrove.features import Schema
from adgrove.features.request import Drift
from adgrove.models import Model, ModelSettings
from adgrove.runtime.arrays import Array, Bools, Floats
from adgrove.runtime.forks import Draws
from adgrove.runtime.threads import thread_count
from adgrove.tables import Source


class Choice(NamedTuple):
    offer: Label
    probability: float


@dataclass(frozen=True, eq=False)
class Choices:
    offer: Array
    probability: Floats

    def __len__(self) -> int:
        return len(self.offer)


class Chooser:
    _serving: Serving
    _draws: Draws
    _settings: ModelSettings

    @property
    def offers(self) -> list[Label]:
        return list(self._serving.offers.labels)

    @property
    def schema(self) -> Schema:
        return self._serving.shelf.learned.schema

    @property
    def model(self) -> Model:
        return self._serving.shelf.learned.model

    @property
    def costs(self) -> Costs:
        return self._serving.shelf.learned.costs

    @property
    def explorer(self) -> Explorer:
        return self._serving.explorer

    @property
    def untried(self) -> Bools:
        """Which offers the model has no rows for."""
        serving = self._serving
        return serving.shelf.untried(serving.offers.places)

    @property
    def importance(self) -> dict[str, float]:
        """Each variable's share of the model's gain, the largest first."""
        shares = zip(self.schema.names, self.model.importance.tolist(), strict=True)
        return dict(sorted(shares, key=lambda pair: -pair[1]))

    def choose_one(
        self, context: Mapping[str, Any], eligible: Iterable[Any] | None = None
    ) -> Choice:
        """`eligible` lists candidates: offers, or dicts of "offer" and values for this request."""
        serving = self._serving
        places, probabilities = serving.chances_of_one(context, eligible)
        picked = draw_one(probabilities, self._draws.rng)
        return Choice(serving.offers.label_at[places.item(picked)], probabilities.item(picked))

    def choose(self, contexts: Source, eligible: Iterable[Any] | None = None) -> Choices:
        """Choose for each row. `eligible` is one list of candidates, or one list for each row."""
        serving, picks, chances = self._serving, [], []
        for places, probabilities in serving.chances(contexts, eligible, self._threads):
            picked = np.arange(len(places)), draw(probabilities, self._draws.rng)
            picks += places[picked].tolist()
            chances.append(probabilities[picked])
        labels = np.array([serving.offers.label_at[place] for place in picks], object)
        return Choices(labels, np.concatenate(chances))

    def probabilities(self, contexts: Source, eligible: Iterable[Any] | None = None) -> Floats:
        """Return the chance that `choose` gives each offer, as rows x offers."""
        serving = self._serving
        runs = list(serving.chances(contexts, eligible, self._threads))
        table = np.zeros((sum(len(run.places) for run in runs), len(serving.offers.label_at)))
        first = 0
        for places, probabilities in runs:
            rows, columns = np.nonzero(probabilities)
            table[first + rows, places[rows, columns]] = probabilities[rows, columns]
            first += len(places)
        listed = serving.offers.places
        return table if len(listed) == table.shape[1] else table.take(listed, axis=1, mode="clip")

    def predict(self, contexts: Source) -> Floats:
        """Return the expected reward of each offer, as rows x offers."""
        return self._serving.predict(contexts, self._threads)

    def estimate_one(
        self, context: Mapping[str, Any], drift: Drift | None = None
    ) -> tuple[Floats, Floats]:
        """Return each offer's expected reward and its uncertainty. `drift` is the encoder's."""
        serving = self._serving
        return serving.estimate_one(context, serving.offers.places, None, drift, None)

    def shelf(self, earlier: Shelf | None = None) -> Shelf:
        """Return the model for a caller that keeps its own list of offers.

        It starts with no offers, or takes over those of an `earlier` shelf.
        """
        return Shelf(self._serving.shelf.learned, earlier)

    @property
    def _threads(self) -> int:
        return thread_count(self._settings.threads)
