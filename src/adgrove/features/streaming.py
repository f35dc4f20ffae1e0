"""Encoding contexts that are too large for memory, in two passes.

The first reads a few whole columns at a time, so it finds the variables and the bins that a table
in memory would get. The second reads a run of rows at a time, and keeps only their compact form.
"""

import numpy as np

from adgrove.features.compact import CompactRows
from adgrove.features.discovery import discover
from adgrove.features.quantiles import BINS, fit_edges, rows_for_edges, typical_values
from adgrove.features.schema import Schema
from adgrove.features.variables import Dense, Variable
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.progress import tracked
from adgrove.runtime.workers import Threads
from adgrove.tables import Stack

_MOST_THREADS = 4  # Each holds a part of the table, and Polars has threads of its own.

_Found = dict[str, list[Variable] | str]
_Codings = dict[Variable, tuple[Floats, Floats]]  # A number's edges, and its bins' values.


def encode_stack(stack: Stack, threads: int = 1) -> tuple[Schema, CompactRows]:
    workers, groups = Threads(min(threads, _MOST_THREADS)), stack.column_groups()
    found: _Found = {}
    codings: _Codings = {}
    surveys = workers.map(_survey, (stack, rows_for_edges(stack.height)), groups)
    for own_found, own_codings in tracked(surveys, "Reading columns", len(groups)):
        found |= own_found
        codings |= own_codings
    schema = Schema.of(found)
    pairs = [codings[variable] for variable in schema.variables if isinstance(variable, Dense)]
    edges, values = np.array(pairs, np.float32).reshape(-1, 2, BINS).swapaxes(0, 1).copy()
    used = stack.renamed({variable.column: variable.column for variable in schema.variables})
    runs = list(used.runs())

    def encode(_: None, run: slice) -> CompactRows:
        return CompactRows.of(schema.encode(used.table(rows=run)), edges, values)

    parts = tracked(workers.map(encode, None, runs), "Reading rows", len(runs))
    return schema, CompactRows.on_disk(parts)


def _survey(shared: tuple[Stack, Ints | slice], names: list[str]) -> tuple[_Found, _Codings]:
    stack, sample = shared
    table = stack.table(names)
    found = {name: discover(table, name) for name in names}
    codings: _Codings = {}
    for variable in (own for outcome in found.values() for own in outcome):
        if isinstance(variable, Dense):
            numbers = variable.encode(table)[sample].astype(np.float32)[:, None]
            edges = fit_edges(numbers)
            codings[variable] = edges, typical_values(numbers, edges)
    return found, codings
