"""What one call of `learn` was given, once it has been checked."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import polars as pl

from adgrove.engine.offer_list import OFFER, is_collection, split_candidates
from adgrove.errors import AdgroveError
from adgrove.features.descriptions import Description
from adgrove.runtime.arrays import Floats
from adgrove.tables import Table, as_offer_names, as_propensities, as_rewards


class NewRows(NamedTuple):
    contexts: Table
    offers: list[str]
    rewards: Floats
    propensities: Floats | None
    exposures: Floats | None  # None if every row is a whole showing.
    values: tuple[dict[str, Any], ...]  # Empty if no candidate has any.

    @classmethod
    def read(
        cls,
        contexts: Table,
        offers: Iterable[Any],
        rewards: Iterable[Any],
        propensities: Iterable[Any] | None,
        exposures: Iterable[Any] | None,
    ) -> Self:
        values = None
        if _may_hold_dicts(offers):
            offers, values = split_candidates(list(offers))
        batch = cls(
            contexts,
            as_offer_names(offers),
            as_rewards(rewards),
            None if propensities is None else as_propensities(propensities),
            None if exposures is None else _exposures(exposures),
            _plain(values) if values else (),
        )
        rows = contexts.frame.height
        for noun in ("offers", "rewards", "propensities", "exposures"):
            if (column := getattr(batch, noun)) is not None and len(column) != rows:
                raise AdgroveError(f"There are {rows:,} contexts but {len(column):,} {noun}.")
        is_whole = batch.exposures is None or (batch.exposures == 1).all()
        return batch._replace(exposures=None) if is_whole else batch


def _may_hold_dicts(offers: Any) -> bool:
    if isinstance(offers, pl.Series):
        return offers.dtype in (pl.Struct, pl.Object)
    if hasattr(offers, "ndim"):
        return bool(offers.ndim == 1 and offers.dtype == object)
    return is_collection(offers) and not isinstance(offers, dict | pl.DataFrame)


def _exposures(given: Any) -> Floats:
    rule = "An exposure is a number above 0 and at most 1"
    try:
        exposures = np.fromiter(given, float)
    except (TypeError, ValueError) as error:
        raise AdgroveError(f"{rule}, and each row needs one.") from error
    if len(wrong := np.flatnonzero(~((exposures > 0) & (exposures <= 1)))):
        raise AdgroveError(f"{rule}, but row {wrong[0] + 1} has {exposures[wrong[0]]:g}.")
    return exposures


def _plain(candidates: Sequence[Description]) -> tuple[dict[str, Any], ...]:
    """Copy the values as a model file can hold them. One that it cannot hold is missing."""
    values = [{str(key): own[key] for key in own if key != OFFER} for own in candidates]
    if not any(values):
        return ()
    try:
        text = msgspec.json.encode(
            values, enc_hook=lambda odd: getattr(odd, "tolist", type(None))()
        )
    except (TypeError, ValueError) as error:
        raise AdgroveError(f"A candidate's values must be plain data: {error}.") from error
    return tuple(msgspec.json.decode(text))
