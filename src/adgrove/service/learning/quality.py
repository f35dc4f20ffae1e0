"""How good a model is on logged rows, scored by the same path that serves."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
import polars as pl

from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.accuracy import auc
from adgrove.features.descriptions import Description
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Floats
from adgrove.service.deciding.live_catalog import context_defaults
from adgrove.service.learning.dataset import shown_candidates
from adgrove.store.versions import CalibrationBin, Report, Segment

_BINS = 10
_CELLS_FOR_SEGMENTS = 40_000
_MOST_SEGMENT_ROWS, _FEWEST_SEGMENT_ROWS = 4_000, 200


def estimates(policy: Policy, rows: pl.DataFrame) -> Iterator[Floats]:
    defaults = context_defaults(policy)
    drift: Drift = Counter()
    for text in rows["context"]:
        yield policy.estimate_one(defaults | msgspec.json.decode(text), drift)[0]


def predictions(
    policy: Policy, rows: pl.DataFrame, attributes: Mapping[str, Description]
) -> Floats:
    """Predict the reward that each row's own candidate has earned by now."""
    names, places = np.unique(rows["offer"].to_numpy(), return_inverse=True)
    shelf, defaults = policy.shelf(), context_defaults(policy)
    shelf.put_all(range(len(names)), names, map(attributes.get, names))
    contexts = [defaults | msgspec.json.decode(text) for text in rows["context"]]
    values = [[own] if isinstance(own, dict) else None for own in shown_candidates(rows)]
    found = shelf.estimate(contexts, list(places[:, None]), values, Counter())
    predicted = np.concatenate([mean for mean, _ in found]) * rows["exposure"].to_numpy()
    if not np.isfinite(predicted).all():
        raise AdgroveError("The model predicts values that are not numbers.")
    return np.asarray(predicted)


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


def segments(policy: Policy, contexts: pl.DataFrame) -> list[Segment]:
    """Describe the groups of recent visitors that the model treats differently."""
    from adgrove.evaluation.estimates.segments import explain  # scikit-learn is slow to import.

    if not policy.schema.variables:
        return []
    wanted = _CELLS_FOR_SEGMENTS // len(policy.offers)
    recent = contexts.tail(min(max(wanted, _FEWEST_SEGMENT_ROWS), _MOST_SEGMENT_ROWS))
    means, rows = policy.predict(recent), policy.schema.encode(recent)
    gains = means - means.mean(axis=1, keepdims=True)
    found = []
    for rule, members in explain(policy.schema, rows, np.arange(len(rows)), gains).segments.items():
        own = means[members].mean(axis=0)
        offer = str(policy.offers[int(own.argmax())])
        found.append(Segment(rule, float(members.mean()), offer, float(own.max())))
    return sorted(found, key=lambda segment: -segment.share)
