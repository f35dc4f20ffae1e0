"""The offers that each row of a log could have shown.

An entry is a name, or a JSON object of `offer` and the values that it had for that request.
"""

import json
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError
from adgrove.tables.cells import listed, offer_name, shown, spell
from adgrove.tables.logs.checked_columns import spellings_of
from adgrove.tables.table import Table
from adgrove.tables.types.convert import to_lists, to_text

_LIST_SEPARATORS = "|;, "
_MAX_ELIGIBLE_CELLS = 4_000_000_000


class _Nameless(Exception):
    def __init__(self, entry: str) -> None:
        self.entry = entry


def candidate_of(entry: str) -> tuple[str, dict[str, Any]]:
    """Return an entry's offer, which is empty if it has none, and its values."""
    try:
        values = json.loads(entry) if entry.startswith("{") else {"offer": entry}
    except (ValueError, RecursionError):  # A name may start with a brace too.
        values = {"offer": entry}
    name = spell(values.pop("offer", None)) or ""
    return offer_name(name) if name.strip() else "", values


def eligible_of(
    table: Table, name: str, names: tuple[str, ...], offers: NDArray[np.int32], notes: list[str]
) -> NDArray[np.bool_]:
    """Return rows by offers, and add to `notes` the offers that were left out."""
    if len(offers) * len(names) > _MAX_ELIGIBLE_CELLS:
        raise AdgroveError(
            f"{table.name}: with eligible offers, rows times offers may be at most "
            f"{_MAX_ELIGIBLE_CELLS:,}, and this log has {len(offers):,} x {len(names):,}."
        )
    values = table.column(name)
    if values.dtype.is_nested():
        lists, rows = values, np.arange(len(values))
    else:  # Logs repeat a few sets, so each is split once.
        cells, codes = spellings_of(to_text(values).fill_null(""))
        lists, rows = _split(pl.Series(cells, dtype=pl.String), names), codes.to_numpy()
    try:
        members, unshown = _membership(lists, names)
    except _Nameless as error:
        row = int(lists.list.contains(error.entry).fill_null(False).to_numpy()[rows].argmax())
        raise AdgroveError(
            f"{table.where(row, name)}: the candidate {shown(error.entry)} has no 'offer'."
        ) from None
    eligible = members[rows]
    allowed = eligible[np.arange(len(offers)), offers]
    if not allowed.all():
        row = int(allowed.argmin())
        raise AdgroveError(
            f"{table.where(row, name)}: the offer shown, {names[offers[row]]!r}, "
            "is not among the eligible offers."
        )
    if unshown:
        some = listed(map(repr, unshown))
        notes.append(f"{table.name}: left out eligible offers that were never shown: {some}.")
    return eligible


def _split(cells: pl.Series, names: tuple[str, ...]) -> pl.Series:
    """Read JSON arrays, or split at the first separator in use that no offer's name holds."""
    free = [mark for mark in _LIST_SEPARATORS if not any(mark in name for name in names)]
    mark = next((mark for mark in free if cells.str.contains(mark, literal=True).any()), "\0")
    arrays = to_lists(cells)
    return arrays.zip_with(arrays.is_not_null(), cells.str.split(mark))


def _membership(lists: pl.Series, names: tuple[str, ...]) -> tuple[NDArray[np.bool_], list[str]]:
    """Return which offers each list holds, and the listed names that are no offer."""
    lengths = lists.list.len().fill_null(0).to_numpy()
    spellings, codes = spellings_of(lists.filter(lengths > 0).explode().fill_null(""))
    positions = {offer: position for position, offer in enumerate(names)}
    named = [own if own in positions else candidate_of(own)[0] for own in spellings]
    for entry, offer in zip(spellings, named, strict=True):
        if entry.strip() and not offer:
            raise _Nameless(entry)
    columns = np.array([positions.get(offer, len(names)) for offer in named], np.int32)
    members = np.zeros((len(lists), len(names) + 1), np.bool_)
    members[
        np.repeat(np.arange(len(lists), dtype=np.int32), lengths), columns[codes.to_numpy()]
    ] = 1
    return members[:, :-1], sorted(set(named) - {"", *names})
