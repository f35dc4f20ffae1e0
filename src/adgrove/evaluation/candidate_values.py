"""The values that a log's candidates came with, encoded once for every fit."""

from typing import NamedTuple, Self

from adgrove.engine.learning.learned import ROWS_FOR_VALUE_SCHEMA
from adgrove.features import Rows, Schema
from adgrove.features.descriptions import encode_leniently, schema_of
from adgrove.runtime.arrays import Ints
from adgrove.tables import Log
from adgrove.tables.logs.eligible_column import values_of

_AT_ONCE = 100_000


class CandidateValues(NamedTuple):
    schema: Schema
    listed: Rows  # For each entry of the log's eligible lists.
    shown: Ints  # Each row's entry for the offer that it showed.

    @classmethod
    def of(cls, log: Log) -> Self | None:
        """Like `Policy`, learn the variables from the candidates that were shown."""
        if log.eligible is None or (texts := log.eligible.texts) is None:
            return None
        shown = log.eligible.entries_of(log.offers)
        sample = shown[:: len(shown) // ROWS_FOR_VALUE_SCHEMA + 1]
        schema = schema_of(values_of(texts.gather(sample)))
        if not schema.variables:
            return None
        parts = (texts.slice(start, _AT_ONCE) for start in range(0, len(texts), _AT_ONCE))
        listed = Rows.concatenate([encode_leniently(schema, values_of(part)) for part in parts])
        return cls(schema, listed, shown)
