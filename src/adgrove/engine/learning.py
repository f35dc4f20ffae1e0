"""From remembered rows to a fitted model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adgrove.engine.change import still_current
from adgrove.engine.memory import Memory
from adgrove.features import AnyRows, Rows, Schema
from adgrove.models import Model, ModelSettings, Observations, fit_model
from adgrove.models.fitting import fit_and_check
from adgrove.tables import Table, read_table

Attributes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Learned:
    schema: Schema
    model: Model
    # The offer behind each of the model's outputs. One more output is for any offer added later.
    outputs: tuple[str, ...]


def encoded(memory: Memory) -> tuple[Schema, Rows]:
    if not memory.contexts.width:
        return Schema(), Schema().encode([{}]).take(np.zeros(len(memory), int))
    schema = Schema.fit(memory.contexts)
    return schema, schema.encode(Table(memory.contexts, "The table"))


def learn_from(
    memory: Memory,
    offers: Sequence[str],
    attributes: Attributes,
    settings: ModelSettings,
    forgetful: bool = False,
    features: tuple[Schema, AnyRows] | None = None,
) -> tuple[Learned, Memory]:
    """Fit the model. If `forgetful`, first drop the rows from before any change in taste."""
    schema, rows = features or encoded(memory)
    outputs = tuple(dict.fromkeys([*offers, *memory.offer_names]))
    places = {name: place for place, name in enumerate(outputs)}
    codes = np.array([places[name] for name in memory.offer_names], np.int32)[memory.offers]
    described = attribute_rows(outputs, attributes)
    data = Observations(
        rows, codes, memory.rewards, len(outputs) + 1, memory.propensities, described
    )
    if not (forgetful and memory.starts_period[1:].any()):
        model, kept = fit_model(data, settings), np.ones(0, bool)
    else:
        model, predictions = fit_and_check(data, settings)
        kept = still_current(data, predictions, memory.starts_period)
    if kept.all():
        return Learned(schema, model.trimmed(), outputs), replace(memory, unfitted=0)
    logging.getLogger("adgrove").info(
        f"Rewards have shifted, so {np.sum(~kept):,} rows from before the shift are forgotten."
    )
    learned, current = learn_from(memory.kept(kept), offers, attributes, settings, forgetful)
    # Misses alone may be waiting for their clicks, so the next fit judges the older rows anew.
    return learned, current if current.rewards.any() else replace(memory, unfitted=0)


def attribute_rows(outputs: Sequence[str], attributes: Attributes) -> Rows | None:
    if not any(attributes.values()):
        return None
    table = read_table([attributes.get(name, {}) for name in outputs])
    schema = Schema.fit(table.frame)
    if not schema.variables:
        return None
    return Rows.concatenate([schema.encode(table), schema.encode([{}])])
