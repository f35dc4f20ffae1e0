"""Vowpal Wabbit's text format for contextual bandits.

With `--cb`, a decision is one line: `action:cost:probability |namespace features`. With `--cb_adf`
it is an optional `shared` line, a line for each action, of which the one shown has that label, and
an empty line.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from adgrove.errors import AdgroveError
from adgrove.runtime.garbage import collector_paused
from adgrove.tables.csv.streams import TextBlocks
from adgrove.tables.formats.bandit_events import Actions, BanditEvent, table_of
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Table

_START_BYTES = 1 << 18
# The probability tells a label from a time of day, in a table whose separator is a bar.
_LABELED = re.compile(
    rb"(?m)^(?:[^\s:|]+ +){0,1000}[\w-]+:[-+.\deE]+:(?:0?\.\d+|1(?:\.0*)?|\d[.\d]*[eE]-\d+)"
    rb"(?: [^|\n]*)?\|"
)
_ANY_LABEL = re.compile(rb"(?m)^[^|\n':]*:[^\s|:]*:")
_OTHER_KINDS = re.compile(rb"\s*(?:(?P<slots>ccb|slates) shared[^|\n]*|ca \S+:\S+:\S+ *)\|")
_SHARED = re.compile(rb"(?m)^shared(?: [^|\n]*)?\|")


class _Line(NamedTuple):
    number: int
    labels: list[str]
    tag: str | None
    features: dict[str, Any]

    @property
    def outcomes(self) -> list[str]:
        return [label for label in self.labels if ":" in label]


def is_vw_text(block: bytes) -> bool:
    start = block[:_START_BYTES]
    if b"|" not in start.lstrip().partition(b"\n")[0]:
        return False
    return bool(_OTHER_KINDS.match(start) or _LABELED.search(start))


@collector_paused()
def read_vw_text(blocks: TextBlocks, name: str, wanted: Wanted, options: ReadOptions) -> Table:
    start = blocks.first[:_START_BYTES]
    if other := _OTHER_KINDS.match(start):
        kind = "several slots" if other["slots"] else "continuous actions"
        raise AdgroveError(f"{name} is Vowpal Wabbit text with {kind}, which is not supported.")
    lists_actions, known = _lists_actions(start), Actions()
    groups = _groups(blocks, name)
    events, skipped = [], 0
    for lines in groups if lists_actions else ([line] for own in groups for line in own):
        if any(line.outcomes for line in lines):
            events.append(_event(lines, lists_actions, known, name))
        else:
            skipped += 1
    notes = [f"{name}: read as Vowpal Wabbit text, with each reward the negative of its cost."]
    if skipped:
        notes.append(f"{name}: skipped {skipped:,} examples that have no label.")
    return table_of(_with_actions(events, known), name, notes, wanted, options)


def _with_actions(events: list[BanditEvent], known: Actions) -> list[BanditEvent]:
    """Where only some lines list the actions that they could show, the others could show any."""
    unlisted = {str(event.chosen) for event in events if not event.actions}
    listed = {str(own.id) for event in events for own in event.actions}
    if not (listed and unlisted):
        return events
    names = sorted(listed | unlisted)
    actions, places = [known.of(name, {}) for name in names], {n: i for i, n in enumerate(names)}
    return [
        own if own.actions else own._replace(actions=actions, chosen=places[str(own.chosen)])
        for own in events
    ]


def _lists_actions(start: bytes) -> bool:
    """Whether the actions have lines of their own: then one label comes before each empty line."""
    paragraphs = re.split(rb"\n\s*\n", start.strip())
    return bool(_SHARED.search(start)) or (
        all(len(_ANY_LABEL.findall(own)) <= 1 for own in paragraphs)
        and any(b"\n" in own for own in paragraphs)
    )


def _groups(blocks: Iterable[bytes], name: str) -> Iterator[list[_Line]]:
    """Yield the lines between empty lines."""
    group: list[_Line] = []
    for number, text in enumerate((own for block in blocks for own in block.splitlines()), 1):
        line = _line(number, text.decode(), name) if text.strip() else None
        if group and (line is None or line.labels == ["shared"]):
            yield group
            group = []
        if line:
            group.append(line)
    if group:
        yield group


def _line(number: int, text: str, name: str) -> _Line:
    head, bar, body = text.partition("|")
    if not bar:
        raise AdgroveError(f"{name}, line {number}: Vowpal Wabbit text needs a | on every line.")
    labels, tag = head.split(), None
    # A tag touches the bar or starts with a quote.
    if labels and (labels[-1].startswith("'") or not head[-1].isspace()):
        is_label = labels[-1] == "shared" or labels[-1].count(":") == 2
        tag = None if is_label else labels.pop().removeprefix("'")
    return _Line(number, labels, tag, _features(body))


def _features(body: str) -> dict[str, Any]:
    """`age:30` is a number, `city=Lyon` and `city:Lyon` are text, and other words are tags."""
    features: dict[str, Any] = {}
    for section in body.split("|"):
        words = section.split()
        namespace, _, weight = (words.pop(0) if section[:1].strip() else "").partition(":")
        scale, prefix = _value(weight or "1"), f"{namespace}." if namespace else ""
        for word in words:
            key, colon, text = word.partition(":")
            if colon and isinstance(value := _value(text), float):
                features[prefix + key] = value * scale if isinstance(scale, float) else value
                continue
            key, mark, text = (key, colon, text) if colon else word.partition("=")
            if not mark:
                key, text = "words", word
            earlier = features.get(prefix + key)
            if isinstance(earlier, list):
                earlier.append(text)
            elif earlier is not None:
                features[prefix + key] = [earlier, text]
            else:
                features[prefix + key] = text if mark else [text]
    return features


def _value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _event(lines: list[_Line], lists_actions: bool, known: Actions, name: str) -> BanditEvent:
    labeled = [(line, label) for line in lines for label in line.outcomes]
    line, label = labeled[-1]
    place = f"{name}, line {line.number}"
    if len(labeled) > 1:
        raise AdgroveError(f"{place}: a decision has one action with a cost, and this has more.")
    action, *numbers = label.split(":")
    outcome = [number for number in map(_value, numbers) if isinstance(number, float)]
    if len(numbers) != 2 or len(outcome) != 2:
        raise AdgroveError(f"{place}: {label!r} is not a label, action:cost:probability.")
    cost, probability = outcome
    if not lists_actions:
        names = [own.partition(":")[0] for own in line.labels] if len(line.labels) > 1 else []
        actions = [known.of(own, {}) for own in names]
        chosen = names.index(action) if names else action
        return BanditEvent(line.number, line.features, actions, chosen, cost, probability)
    has_context = lines[0].labels == ["shared"]
    own_lines = lines[has_context:]
    actions = [known.of(own.tag, own.features) for own in own_lines]
    context = lines[0].features if has_context else {}
    return BanditEvent(line.number, context, actions, own_lines.index(line), cost, probability)
