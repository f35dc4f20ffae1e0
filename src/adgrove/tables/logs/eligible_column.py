"""The offers that each row of a log could have shown.

An entry is a name, or a JSON object of `offer` and the values that it had for that request.
"""

import json
from typing import Any

import msgspec
import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Ints
from adgrove.tables.cells import listed, offer_name, shown, spell
from adgrove.tables.logs.checked_columns import spellings_of
from adgrove.tables.logs.eligible_lists import Eligible
from adgrove.tables.table import Table
from adgrove.tables.types.convert import to_lists, to_text

_LIST_SEPARATORS = "|;, "
_CELLS_AT_ONCE = 2_000
_FEW_OFFERS = 50
_SELDOM_LISTED = 5  # Showings to expect at even odds. With fewer, chance explains having none.
_MATERIAL_SHARE = 0.01  # Of the rows.


def candidate_of(entry: str) -> tuple[str, dict[str, Any]]:
    """Return an entry's offer, which is empty if it has none, and its values."""
    try:
        values = json.loads(entry) if entry.startswith("{") else {"offer": entry}
    except (ValueError, RecursionError):  # A name may start with a brace too.
        values = {"offer": entry}
    name = spell(values.pop("offer", None)) or ""
    return offer_name(name) if name.strip() else "", values


def values_of(entries: pl.Series) -> list[dict[str, Any]]:
    """Return each entry's values, which for a plain name are none."""
    try:
        objects = pl.select(pl.when(entries.str.starts_with("{")).then(entries)).to_series()
        found = msgspec.json.decode(f"[{objects.fill_null('{}').str.join(',').item()}]")
    except (msgspec.DecodeError, RecursionError):  # As for NaN, which strict JSON lacks.
        return [candidate_of(entry)[1] for entry in entries]
    for values in found:
        values.pop("offer", None)
    return list(found)


def eligible_of(
    table: Table, name: str, names: tuple[str, ...], offers: Ints, notes: list[str]
) -> tuple[tuple[str, ...], Eligible]:
    """Return the log's offers, with any of a catalog's that it never shows last, and the lists."""
    every, eligible = read_eligible(table, name, names)
    if (is_absent := eligible.entries_of(offers) < 0).any():
        row = int(is_absent.argmax())
        raise AdgroveError(
            f"{table.where(row, name)}: the offer shown, {names[offers[row]]!r}, "
            "is not among the eligible offers."
        )
    if len(every) == len(names) or _are_unshown_by_chance(eligible, len(names)):
        return every, eligible
    some = listed(map(repr, every[len(names) :]))
    notes.append(f"{table.name}: left out eligible offers that were never shown: {some}.")
    kept = np.flatnonzero(eligible.offers < len(names))
    texts = None if eligible.texts is None else eligible.texts.gather(kept)
    starts = np.searchsorted(kept, eligible.starts)
    return names, Eligible(len(names), starts, eligible.offers[kept], eligible.lists, texts)


def _are_unshown_by_chance(eligible: Eligible, shown_count: int) -> bool:
    """Most of a catalog goes unshown. To leave that out would favor the offer that was drawn."""
    expected = eligible.by_offer(1 / eligible.sizes)[shown_count:]
    by_chance = expected[expected < _SELDOM_LISTED].sum() / len(eligible.lists)
    return eligible.offer_count > _FEW_OFFERS and bool(by_chance > _MATERIAL_SHARE)


def read_eligible(
    table: Table, name: str, names: tuple[str, ...]
) -> tuple[tuple[str, ...], Eligible]:
    """Return `names` followed by the other offers that are listed, and the lists."""
    column = table.column(name)
    if column.dtype.is_nested():
        lists, rows = column, np.arange(len(column))
    else:  # Logs repeat a few sets, so each is split once.
        cells, codes = spellings_of(to_text(column).fill_null(""))
        lists, rows = _split(pl.Series(cells, dtype=pl.String), names), codes.to_numpy()
    lengths = lists.list.len().fill_null(0).to_numpy()
    texts = lists.filter(lengths > 0).explode().fill_null("").cast(pl.String)
    owners = np.repeat(np.arange(len(lists)), lengths)

    def refusal(entries: Ints, fault: str) -> AdgroveError:
        row = int(np.isin(rows, owners[entries]).argmax())
        text = texts[int(entries[owners[entries] == rows[row]][0])]
        return AdgroveError(f"{table.where(row, name)}: the candidate {shown(text)} {fault}.")

    is_object = texts.str.starts_with("{") & ~texts.is_in(names)
    every, offers = _offers_of(texts, is_object, names)
    if (is_nameless := (offers < 0) & is_object.to_numpy()).any():
        raise refusal(np.flatnonzero(is_nameless), "has no 'offer'")
    keys = owners * len(every) + offers
    order = np.flatnonzero(offers >= 0)
    order = order[np.argsort(keys[order], kind="stable")]
    is_repeat = np.diff(keys[order], prepend=-1) == 0
    if is_object.any() and is_repeat.any():  # Which of its values held is unknown.
        raise refusal(order[is_repeat], "is listed twice")
    order = order[~is_repeat]
    starts = np.searchsorted(owners[order], np.arange(len(lists) + 1))
    kept = texts.gather(order) if is_object.any() else None
    return every, Eligible(len(every), starts, offers[order], rows.astype(np.int64), kept)


def _split(cells: pl.Series, names: tuple[str, ...]) -> pl.Series:
    """Read JSON arrays, or split at the first separator in use that no offer's name holds."""
    free = [mark for mark in _LIST_SEPARATORS if not any(mark in name for name in names)]
    mark = next((mark for mark in free if cells.str.contains(mark, literal=True).any()), "\0")
    parts = []
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        own = cells.slice(start, _CELLS_AT_ONCE)
        arrays = pl.Series(list(map(_json_entries, own)), dtype=pl.List(pl.String))
        if arrays.has_nulls():
            arrays = to_lists(own)
            arrays = arrays.zip_with(arrays.is_not_null(), own.str.split(mark))
        parts.append(arrays.alias(""))
    return pl.concat(parts)


def _json_entries(cell: str) -> list[str | None] | None:
    """Read a strict JSON array. For objects this is several times as fast as `to_lists`."""
    try:
        items = msgspec.json.decode(cell, type=list)
    except (msgspec.DecodeError, RecursionError):
        return None
    return [msgspec.json.encode(own).decode() if type(own) is dict else spell(own) for own in items]


def _offers_of(
    texts: pl.Series, is_object: pl.Series, names: tuple[str, ...]
) -> tuple[tuple[str, ...], Ints]:
    """Return `names` and then the other offers, and each entry's place among them or -1."""
    if is_object.any():
        inner = texts.str.json_path_match("$.offer")
        is_named = is_object & (inner.str.strip_chars() != "").fill_null(False)
        texts = inner.zip_with(is_named, texts)
    spellings, codes = spellings_of(texts)
    known = set(names)
    named = [own if own in known else candidate_of(own)[0] for own in spellings]
    every = (*names, *sorted(set(named) - known - {""}))
    positions = {offer: position for position, offer in enumerate(every)}
    return every, np.array([positions.get(own, -1) for own in named], np.int32)[codes.to_numpy()]
