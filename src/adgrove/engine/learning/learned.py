"""From remembered rows to a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adgrove.engine.costs import Costs
from adgrove.engine.learning.change import still_current
from adgrove.engine.learning.history import Encounters, Familiarity
from adgrove.engine.learning.memory import Memory
from adgrove.engine.offer_list import NO_VALUES, OfferList
from adgrove.features import AnyRows, Rows, Schema
from adgrove.features.descriptions import Description, encode_leniently, schema_of
from adgrove.models import Model, ModelSettings, Observations, fit_model
from adgrove.models.fitting import FEW_OFFERS, fit_and_check, is_catalog
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import note
from adgrove.tables import Table

Attributes = Mapping[str, Description]

ROWS_FOR_VALUE_SCHEMA = 10_000


@dataclass(frozen=True)
class Learned:
    schema: Schema
    model: Model
    # The offer behind each of the model's outputs. One more output is for any other offer.
    outputs: tuple[str, ...]
    attribute_schema: Schema = field(default_factory=Schema)
    value_schema: Schema = field(default_factory=Schema)
    costs: Costs = field(default_factory=Costs)

    @cached_property
    def output_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.outputs)}


class Fit(NamedTuple):
    learned: Learned
    memory: Memory  # The rows that are still worth keeping.
    history: Familiarity | None


def encoded(memory: Memory) -> tuple[Schema, Rows]:
    if not memory.contexts.width:
        return Schema(), Rows.without_columns(len(memory))
    schema = Schema.fit(memory.contexts)
    return schema, schema.encode(Table(memory.contexts, "The table"))


def learn_from(
    memory: Memory,
    offers: OfferList,
    attributes: Attributes,
    settings: ModelSettings,
    forgetful: bool = False,
    features: tuple[Schema, AnyRows] | None = None,
) -> Fit:
    """Fit the model. If `forgetful`, first drop the rows from before any change in taste."""
    schema, rows = features or encoded(memory)
    # A catalog's untried offers need no outputs, so a fit costs nothing for them.
    listed = offers.names if len(offers) <= FEW_OFFERS else ()
    outputs = tuple(dict.fromkeys([*listed, *memory.offer_names]))
    described = [attributes.get(name, NO_VALUES) for name in outputs] if len(memory) else []
    attribute_schema = schema_of(described)
    value_schema = schema_of(memory.values, ROWS_FOR_VALUE_SCHEMA)
    data = Observations(
        rows,
        _output_of_rows(memory, outputs),
        memory.rewards,
        len(outputs) + 1,
        memory.propensities,
        attributes=_rows_of(attribute_schema, [*described, NO_VALUES]),
        exposures=memory.exposures,
        values=_rows_of(value_schema, memory.values),
    )
    encounters = None
    if is_catalog(data, settings) and (
        encounters := Encounters.of(rows, data.offers, data.rewards)
    ):
        data = replace(data, history=encounters.before_each_row)
    if not (forgetful and memory.starts_period[1:].any()):
        model, kept = fit_model(data, settings), np.ones(0, bool)
    else:
        model, predictions = fit_and_check(data, settings)
        kept = still_current(data, predictions, memory.starts_period)
    if kept.all():
        learned = Learned(schema, model.trimmed(), outputs, attribute_schema, value_schema)
        history = Familiarity(encounters, model.pairs) if encounters and model.pairs else None
        return Fit(learned, replace(memory, unfitted=0), history)
    note(f"Rewards have shifted, so {np.sum(~kept):,} rows from before the shift are forgotten.")
    fit = learn_from(memory.kept(kept), offers, attributes, settings, forgetful)
    # Misses alone may be waiting for their clicks, so the next fit judges the older rows anew.
    return fit if fit.memory.rewards.any() else fit._replace(memory=replace(memory, unfitted=0))


def history_of(learned: Learned, memory: Memory | None) -> Familiarity | None:
    """Work out again what a fit knew of its visitors, which no file holds."""
    pairs = learned.model.pairs
    if not (memory and pairs and pairs.history_effects.any()):
        return None
    fitted = slice(len(memory) - memory.unfitted)
    rows = learned.schema.encode(Table(memory.contexts[fitted], "The table"))
    outputs = _output_of_rows(memory, learned.outputs)[fitted]
    encounters = Encounters.of(rows, outputs, memory.rewards[fitted])
    return Familiarity(encounters, pairs) if encounters else None


def _output_of_rows(memory: Memory, outputs: Sequence[str]) -> Ints:
    numbers = {name: number for number, name in enumerate(outputs)}
    of_names = [numbers.get(name, len(outputs)) for name in memory.offer_names]
    return np.array(of_names, np.int32)[memory.offers]


def _rows_of(schema: Schema, descriptions: Sequence[Description]) -> Rows | None:
    return encode_leniently(schema, descriptions) if schema.variables else None
