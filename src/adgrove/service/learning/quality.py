"""How good a model is on logged rows, scored by the same path that serves."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
import polars as pl

from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.accuracy import auc
from adgrove.features import Rows
from adgrove.features.descriptions import Description
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Floats
from adgrove.service.deciding.live_catalog import context_defaults
from adgrove.service.learning.dataset import shown_candidates
from adgrove.store.versions import CalibrationBin, Report

_BINS = 10


def estimates(policy: Policy, rows: pl.DataFrame) -> Iterator[Floats]:
    defaults = context_defaults(policy)
    drift: Drift = Counter()
    for text in rows["context"]:
        yield policy.estimate_one(defaults | msgspec.json.decode(text), drift)[0]


class Predictor:
    """Predicts the reward that each row's own candidate has earned by now."""

    def __init__(
        self, policy: Policy, rows: pl.DataFrame, attributes: Mapping[str, Description]
    ) -> None:
        names, places = np.unique(rows["offer"].to_numpy(), return_inverse=True)
        self._shelf, defaults = policy.shelf(), context_defaults(policy)
        self._shelf.put_all(range(len(names)), names, map(attributes.get, names))
        contexts = [defaults | msgspec.json.decode(text) for text in rows["context"]]
        values = [[own] if isinstance(own, dict) else None for own in shown_candidates(rows)]
        starts = np.arange(len(places) + 1)
        encoded, self._named = self._shelf.encoded(contexts, starts, places, values, Counter())
        self.contexts = policy.schema.rows_of(*encoded)
        self._exposures = rows["exposure"].to_numpy()

    def __call__(self, contexts: Rows | None = None) -> Floats:
        """Other `contexts` take the place of the rows' own."""
        own = self.contexts if contexts is None else contexts
        mean, _ = self._shelf.estimate_named((own.numbers, own.starts, own.flags), self._named)
        if not np.isfinite(mean).all():
            raise AdgroveError("The model predicts values that are not numbers.")
        return np.asarray(mean * self._exposures)


def measured(predicted: Floats, rewards: Floats, goal: str) -> Report:
    groups = np.array_split(np.argsort(predicted, kind="stable"), min(_BINS, len(rewards)))
    return Report(
        held_out_rows=len(rewards),
        auc=auc(rewards, predicted) if goal == "clicks" else None,
        error=float(np.mean((predicted - rewards) ** 2)),
        calibration=[
            CalibrationBin(len(group), float(predicted[group].mean()), float(rewards[group].mean()))
            for group in groups
        ],
    )


def excess_error(predicted: Floats, rival: Floats, rewards: Floats, learned: Floats) -> float:
    """Return how much more squared error there is than the rival's, in standard errors.

    The `learned` rewards show how large one can be, though none so large may have been held out.
    """
    gaps = (predicted - rewards) ** 2 - (rival - rewards) ** 2
    # With few rewards the gaps hardly vary, though chance alone could have changed them.
    middle = (predicted + rival) / 2
    size = float(learned @ learned) / max(float(np.abs(learned).sum()), 1e-300)
    variances = np.maximum(middle * (size - middle), np.mean((rewards - middle) ** 2) + 1e-12)
    noise = 4 * np.mean((predicted - rival) ** 2 * variances)
    return float(gaps.mean() / np.sqrt(max(gaps.var(), noise, 1e-300) / len(gaps)))
