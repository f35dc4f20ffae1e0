"""A bandit's logged decisions, from any of Vowpal Wabbit's formats, as an export's columns.

Such a log may describe an action only by its features, and list the actions in any order. So an
action with no id is named by the features that identify it throughout the log.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from adgrove.tables.cells import listed, spell
from adgrove.tables.formats.frames import from_records
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Table

_NAMING_KEY = re.compile(
    r"(?i:(?:^|[._])(?:id|sku|name|title|item|article|offer|action))$|[a-z]Id$"
)
_EVENTS_TO_GLANCE_AT = 2_000
_NEARLY_ALL = 0.9
_FEWEST_REPEATS = 3  # On average, of the values of a number that is an action's own.
_LONGEST_NAME = 80


@dataclass(eq=False, slots=True)
class Action:
    id: str | None
    features: dict[str, Any]
    spelled: str = ""  # As a candidate, under the name that it last had.
    spelled_for: str | None = None


class Actions:
    """Holds each distinct action once, since a log repeats a few on every line."""

    def __init__(self) -> None:
        self._known: dict[str, Action] = {}

    def of(self, known_as: str | None, features: dict[str, Any]) -> Action:
        key = repr((known_as, features))
        return self._known.get(key) or self._known.setdefault(key, Action(known_as, features))


class BanditEvent(NamedTuple):
    line: int
    context: dict[str, Any]
    actions: Sequence[Action]  # Empty if the log lists only the one chosen.
    chosen: int | str  # A position in `actions`, or else the action's name.
    cost: float
    probability: float
    probabilities: Sequence[float] | None = None  # Of each action.
    time: str | None = None


def table_of(
    events: list[BanditEvent], name: str, notes: list[str], wanted: Wanted, options: ReadOptions
) -> Table:
    namer = _Namer(events)
    table = from_records([_row(event, namer) for event in events], name, wanted, options)
    lines = np.array([event.line for event in events], np.int64)
    return replace(table, lines=lines, notes=(*notes, *(f"{name}: {n}" for n in namer.notes())))


def _row(event: BanditEvent, namer: "_Namer") -> dict[str, Any]:
    offer, probability, eligible = event.chosen, event.probability, None
    if isinstance(event.chosen, int):
        names = namer.names(event.actions)
        if event.probabilities is None:  # What repeats add to an offer's chance is unknown.
            names = _numbered(names)
        offer = names[event.chosen]
        others = [at for at, own in enumerate(names) if own == offer and at != event.chosen]
        if event.probabilities is not None:
            probability += sum(event.probabilities[at] for at in others)
        eligible = [namer.candidate(own, event.actions[at]) for own, at in _firsts(names)]
    return {
        "offer": offer,
        "reward": 0.0 - event.cost,
        "propensity": probability,
        "eligible": eligible,
        "time": event.time,
        "visitor": None,
        **{f"context.{key}": value for key, value in event.context.items()},
    }


def _firsts(names: list[str]) -> Iterable[tuple[str, int]]:
    firsts: dict[str, int] = {}
    for at, name in enumerate(names):
        firsts.setdefault(name, at)
    return firsts.items()


def _numbered(names: list[str]) -> list[str]:
    seen, numbered = Counter[str](), []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered


def _has_ids(actions: Sequence[Action]) -> bool:
    """An id that all of a decision's different actions share identifies none of them."""
    return len({action.id for action in actions}) > 1 or len(set(actions)) == 1


class _Namer:
    def __init__(self, events: list[BanditEvent]) -> None:
        unnamed = [
            [own for own in event.actions if not (own.id and has_ids)]
            for event in events[:: 1 + len(events) // _EVENTS_TO_GLANCE_AT]
            for has_ids in [_has_ids(event.actions)]
        ]
        self._keys = _identifying_keys([actions for actions in unnamed if actions])
        self._by_position = False
        self._names: dict[Action, str] = {}

    def names(self, actions: Sequence[Action]) -> list[str]:
        has_ids = _has_ids(actions)
        return [
            (own.id if has_ids else None) or self._described(own) or self._placed(own, number)
            for number, own in enumerate(actions, 1)
        ]

    def candidate(self, name: str, action: Action) -> str:
        """Spell a candidate as a log's eligible column holds it: a name, or a JSON object."""
        if action.spelled_for != name:
            text = action.features and spell({**action.features, "offer": name})
            action.spelled_for, action.spelled = name, text or name
        return action.spelled

    def notes(self) -> Iterable[str]:
        if self._keys:
            yield f"actions with no id of their own are named by {listed(map(repr, self._keys))}."
        if self._by_position:
            yield "some actions have no id and no lasting features, so each is named by position."

    def _described(self, action: Action) -> str:
        if action not in self._names:
            self._names[action] = _description(action, self._keys)
        return self._names[action]

    def _placed(self, action: Action, number: int) -> str:
        self._by_position |= bool(action.features)
        return f"position {number}" if action.features else str(number)


def _identifying_keys(decisions: list[list[Action]]) -> list[str]:
    """Try a key that is named like an id, then all the text, then also the numbers that recur.

    Numbers come last, since one such as a relevance may hold for one request alone.
    """
    values: dict[str, Counter[str | None]] = defaultdict(Counter)
    numbers, total = set(), sum(map(len, decisions))
    for action in (own for actions in decisions for own in actions):
        for key, value in action.features.items():
            values[key][spell(value)] += 1
            numbers.update([key] if _is_number(value) else [])
    varied = sorted(key for key, seen in values.items() if max(seen.values()) < total)
    recurring = [key for key in varied if total >= _FEWEST_REPEATS * len(values[key])]
    text = [key for key in varied if key not in numbers]
    named = sorted(filter(_NAMING_KEY.search, varied), key=lambda key: -len(values[key]))
    lasting = [key for key in text if key in recurring] or text
    widest = sorted({*lasting, *recurring})
    for keys in (*([key] for key in named), lasting, widest):
        apart = sum(
            len({_description(own, keys) for own in actions}) == len(set(actions))
            for actions in decisions
        )
        if keys and apart >= _NEARLY_ALL * len(decisions):
            return keys
    return lasting or widest


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _description(action: Action, keys: list[str]) -> str:
    parts = []
    for key in keys:
        value = action.features.get(key)
        if isinstance(value, list):
            parts += sorted(map(str, value))
        elif isinstance(value, str) or (_is_number(value) and len(keys) == 1):
            parts.append(spell(value) or "")
        elif value:  # To Vowpal Wabbit, a feature of 0 is no feature.
            parts.append(f"{key}={spell(value)}")
    text = " ".join(parts).strip() or ("no features" if keys and action.features else "")
    if len(text) <= _LONGEST_NAME:
        return text
    return f"{text[: _LONGEST_NAME - 12]}... {zlib.crc32(text.encode(errors='replace')):08x}"
