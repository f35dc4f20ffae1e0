"""Vowpal Wabbit's and Azure Personalizer's DSJSON logs."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from adgrove.errors import AdgroveError
from adgrove.runtime.garbage import collector_paused
from adgrove.tables.cells import spell
from adgrove.tables.formats.bandit_events import Action, Actions, BanditEvent, table_of
from adgrove.tables.formats.jsonlines import json_lines
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Table

_KEYS = b'"_label_cost"', b'"_multi"'
_DECISION = re.compile(rb'(?m)^[ \t]*\{.*"(?:_label_cost|_multi)"')
_CHECKPOINT = re.compile(rb"(?m)^[ \t]*\[.*")


class _Label(msgspec.Struct):
    cost: float = msgspec.field(name="_label_cost")
    probability: float = msgspec.field(name="_label_probability")
    ranking: list[int] = msgspec.field(name="a", default_factory=list)
    """Positions in the context's `_multi`, from 1 or from 0. Some logs put ids of their own."""
    probabilities: list[float] = msgspec.field(name="p", default_factory=list)
    action: int | None = msgspec.field(name="_label_Action", default=None)
    index: int | None = msgspec.field(name="_labelIndex", default=None)
    time: str | None = msgspec.field(name="Timestamp", default=None)


def is_dsjson(block: bytes) -> bool:
    return any(key in block for key in _KEYS) and bool(_DECISION.search(block))


@collector_paused()
def read_dsjson(blocks: Iterable[bytes], name: str, wanted: Wanted, options: ReadOptions) -> Table:
    events, drop_rates, known = [], set(), Actions()
    skipped = 0
    notes = [f"{name}: read as DSJSON, with each reward the negative of its cost."]
    without_checkpoints = (_CHECKPOINT.sub(b"{}", block) for block in blocks)
    for line, record in json_lines(without_checkpoints, name, options, notes):
        if not ("c" in record or "_multi" in record) or record.get("_skipLearn"):
            skipped += 1
            continue
        events.append(_event(record, known, name, line))
        drop_rates.add(spell(record.get("pdrop") or 0))
        if len(drop_rates) > 1:
            raise AdgroveError(
                f"{name}, line {line}: events were dropped from this log at different rates "
                "(pdrop), so the rest are not a fair sample."
            )
    if skipped:
        notes.append(f"{name}: skipped {skipped:,} lines that have _skipLearn or no decision.")
    return table_of(events, name, notes, wanted, options)


def _event(record: dict[str, Any], known: Actions, name: str, line: int) -> BanditEvent:
    if "_outcomes" in record:
        raise AdgroveError(
            f"{name}, line {line}: DSJSON with several slots (_outcomes) is not supported."
        )
    try:
        # With --json in place of --dsjson, the context is the record itself.
        context = record if "_multi" in record else msgspec.convert(record["c"], dict[str, Any])
        labels = {k: v for k, v in record.items() if context is not record or k.startswith("_")}
        label = msgspec.convert(labels, _Label)
        described = msgspec.convert(context.get("_multi", []), list[dict[str, Any]])
    except msgspec.ValidationError as error:
        raise AdgroveError(
            f"{name}, line {line}: not a DSJSON decision with a label ({error})."
        ) from None
    first = _first_number(label, len(described))
    ranked = [number - first for number in label.ranking]
    actions = {at: _action(own, known) for at, own in enumerate(described)}
    actions = actions or {at: known.of(str(at + first), {}) for at in ranked}
    chosen = _chosen(label, first)
    if chosen not in actions:
        raise AdgroveError(
            f"{name}, line {line}: there is no action {chosen + 1} among the {len(actions)}."
        )
    # Vowpal Wabbit itself never reads `a`, so a log in which it means something else is sound.
    is_ranking = chosen in ranked and len(actions.keys() & ranked) == len(ranked)
    chances = dict(zip(ranked, label.probabilities, strict=False)) if is_ranking else {}
    places = sorted(ranked if is_ranking else actions)
    return BanditEvent(
        line,
        _features(context, "", {}),
        [actions[at] for at in places],
        places.index(chosen),
        label.cost,
        label.probability,
        [chances[at] for at in places] if len(chances) == len(places) else None,
        label.time,
    )


def _first_number(label: _Label, count: int) -> int:
    """Return whether `a` counts from 0 or from 1."""
    if 0 in label.ranking:
        return 0
    return int(count in label.ranking or label.ranking[:1] != [label.index])


def _chosen(label: _Label, first: int) -> int:
    """The action shown is normally first in `a`. Some logs count only `_label_Action` from 1."""
    if label.index is not None:
        return label.index
    leader = label.ranking[0] - first if label.ranking else -1
    return leader if label.action in (None, leader + 1) else (label.action or 0) - first


def _action(action: dict[str, Any], known: Actions) -> Action:
    features = _features(action, "", {})
    ids = {key: features.pop(key) for key in ("i.id", "id") if key in features}
    known_as = next(filter(None, map(spell, (action.get("_tag"), *ids.values()))), None)
    for key, own in ids.items():  # One that is not the name tells apart actions that share a tag.
        if spell(own) not in (None, known_as):
            features[key] = own
    return known.of(known_as, features)


def _features(namespace: dict[str, Any], prefix: str, found: dict[str, Any]) -> dict[str, Any]:
    """Add to `found`. A list of objects is one namespace, and a list of numbers is a vector.

    Keys that start with `_` are not features, apart from the words of `_text`.
    """
    for key, value in namespace.items():
        kind, name = type(value), prefix + key
        if key.startswith("_"):
            if key == "_text" and kind is str:
                found[f"{prefix}words"] = value.split()
        elif kind is dict:
            _features(value, name and f"{name}.", found)
        elif kind is list and all(type(item) is dict for item in value):
            for item in value:
                _features(item, name and f"{name}.", found)
        elif kind is list and all(type(item) in (int, float) for item in value):
            found.update((f"{name}.{position}", item) for position, item in enumerate(value))
        else:
            found[name] = value
    return found
