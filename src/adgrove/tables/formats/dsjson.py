"""Vowpal Wabbit's and Azure Personalizer's DSJSON logs, as the columns that an export has."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from adgrove.errors import AdgroveError
from adgrove.tables.cells import spell
from adgrove.tables.formats.frames import from_records
from adgrove.tables.formats.jsonlines import json_lines
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Table

_START_BYTES = 1 << 16


class _Event(msgspec.Struct):
    context: dict[str, Any] = msgspec.field(name="c")
    cost: float = msgspec.field(name="_label_cost")
    probability: float = msgspec.field(name="_label_probability")
    ranking: list[int] = msgspec.field(name="a")
    """Positions in the context's `_multi`, counted from 1."""
    action: int | None = msgspec.field(name="_label_Action", default=None)
    index: int | None = msgspec.field(name="_labelIndex", default=None)
    time: str | None = msgspec.field(name="Timestamp", default=None)


def is_dsjson(block: bytes) -> bool:
    start = block[:_START_BYTES]
    return b'"_label_cost"' in start or (b'"_multi"' in start and b'"c"' in start)


def read_dsjson(blocks: Iterable[bytes], name: str, wanted: Wanted, options: ReadOptions) -> Table:
    rows, lines, drop_rates = [], [], set()
    skipped = 0
    for line, record in json_lines(blocks, name):
        if "c" not in record or record.get("_skipLearn"):
            skipped += 1
            continue
        rows.append(_row(record, f"{name}, line {line}"))
        lines.append(line)
        drop_rates.add(spell(record.get("pdrop") or 0))
        if len(drop_rates) > 1:
            raise AdgroveError(
                f"{name}, line {line}: events were dropped from this log at different rates "
                "(pdrop), so the rest are not a fair sample."
            )
    notes = [f"{name}: read as DSJSON, with each reward the negative of its cost."]
    if skipped:
        notes.append(f"{name}: skipped {skipped:,} lines that have _skipLearn or no decision.")
    table = from_records(rows, name, wanted, options)
    return replace(table, lines=np.array(lines, np.int64), notes=tuple(notes))


def _row(record: dict[str, Any], place: str) -> dict[str, Any]:
    if "_outcomes" in record:
        raise AdgroveError(f"{place}: DSJSON with several slots (_outcomes) is not supported.")
    try:
        event = msgspec.convert(record, _Event)
        actions = msgspec.convert(event.context.get("_multi", []), list[dict[str, Any]])
    except msgspec.ValidationError as error:
        raise AdgroveError(f"{place}: not a DSJSON decision with a label ({error}).") from None
    names = {number: _action_name(action, number) for number, action in enumerate(actions, 1)}
    names = names or {number: str(number) for number in event.ranking}
    chosen = event.action or next(iter(event.ranking), 0)
    chosen = chosen if event.index is None else event.index + 1
    for number in (chosen, *event.ranking):
        if number not in names:
            raise AdgroveError(f"{place}: there is no action {number} among the {len(names)}.")
    return {
        "offer": names[chosen],
        "reward": 0.0 - event.cost,
        "propensity": event.probability,
        "eligible": [names[number] for number in event.ranking],
        "time": event.time,
        "visitor": None,
        **dict(_features(event.context, "context")),
    }


def _action_name(action: dict[str, Any], number: int) -> str:
    identity = action.get("i")
    known_as = identity.get("id") if isinstance(identity, dict) else None
    return spell(action.get("_tag")) or spell(known_as) or spell(action.get("id")) or str(number)


def _features(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """A list of objects is one namespace, and keys that start with `_` are not features."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if not key.startswith("_"):
                yield from _features(inner, f"{name}.{key}")
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for item in value:
            yield from _features(item, name)
    elif isinstance(value, list) and any(isinstance(item, float) for item in value):
        yield from ((f"{name}.{position}", item) for position, item in enumerate(value))
    else:
        yield name, value
