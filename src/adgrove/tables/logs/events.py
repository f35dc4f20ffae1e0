"""Logs in which a showing is several rows: its view, and its clicks or orders.

A showing's offer and context come from its view alone, since what a later row adds was not known
when the offer was chosen. Its clicks count once, and its amounts add up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.tables.cells import offer_name, shown
from adgrove.tables.logs.checked_columns import group_numbers, spellings_of
from adgrove.tables.logs.impressions import words_of
from adgrove.tables.logs.reward_column import RewardColumn
from adgrove.tables.options import ReadOptions
from adgrove.tables.reader import Source, read_table
from adgrove.tables.table import Table
from adgrove.tables.types.convert import to_text

_NOT_SET = ["", "(not set)"]  # The second is how Google Analytics writes an empty cell.
_MOST_KINDS = 50
_EVENT_WORDS = {"event", "action", "activity", "interaction"}
_NEARLY_ALL = 0.98
_IDS_TO_SAMPLE = 2_000


class Showings(NamedTuple):
    rows: Ints  # Each one's view.
    rewards: Floats


def names_events(column: str) -> bool:
    words = words_of(column).split()
    return words in (["type"], ["kind"]) or not _EVENT_WORDS.isdisjoint(words)


def showings_of(
    table: Table, named: Mapping[str, str], ids: Sequence[str], rewards: Floats, notes: list[str]
) -> Showings:
    """Join the rows that share an id. `rewards` has one for each row, and NaN counts as 0."""
    groups, rewards = group_numbers(_keys(table, ids)), np.nan_to_num(rewards)
    offers = _offer_codes(table.column(named["offer"]))
    count, is_rewarded = int(groups.max()) + 1, rewards != 0
    could_be_view = offers >= 0
    if _outcomes_are_rows(groups, is_rewarded):
        could_be_view = _are_views(table, named["offer"], groups, could_be_view & ~is_rewarded)
    order = np.flatnonzero(could_be_view)
    if not len(order):
        raise AdgroveError(f"{table.name}: no row shows an offer in {named['offer']!r}.")
    if "time" in named:
        order = order[table.column(named["time"]).gather(order).arg_sort(nulls_last=True)]
    views = np.sort(order[np.unique(groups[order], return_index=True)[1]])
    view_of = np.full(count, -1)
    view_of[groups[views]] = views
    _refuse_two_offers(table, named["offer"], offers, view_of[groups])
    if len(views) < len(groups):
        notes.append(f"{table.name}: {len(groups):,} rows make {len(views):,} showings.")
    unmatched = view_of[groups] < 0
    _note_unmatched(table, unmatched, rewards, notes)
    return Showings(views, _earned(groups, rewards, count)[groups[views]])


def outcomes_of(
    showings: Table,
    ids: Sequence[str],
    source: Source,
    reward: RewardColumn | None,
    options: ReadOptions,
    notes: list[str],
) -> Floats:
    """Return what each showing earned in a table of outcomes. With no `reward`, any is a click."""
    text = [*ids, *([reward.name] if reward and reward.value is not None else [])]
    used = [*ids, *([reward.name, f"{reward.name}={reward.value}"] if reward else [])]
    options = replace(options, sheet=None, row_labels=False)
    table = read_table(source, expect=used[: len(ids) + 1], text=text, only=used, options=options)
    notes.extend(note for note in table.notes if note not in notes)
    keys, count = _keys(table, ids), showings.frame.height
    if not len(keys):
        notes.append(f"{table.name} lists no outcomes.")
        return np.zeros(count)
    rewards = reward.as_in(table).read(table) if reward else np.ones(len(keys))
    if (empty := np.isnan(rewards)).any():
        notes.append(
            f"{empty.sum():,} of {len(empty):,} outcomes have an empty reward, which counts as 0. "
            f"The first is {table.place(int(empty.argmax()))}."
        )
        rewards[empty] = 0
    known = _keys(showings, ids).to_frame("key").with_row_index("showing")
    joined = keys.to_frame("key").join(known, "key", "left", maintain_order="left")
    places = joined["showing"].fill_null(count).to_numpy()
    if (places == count).all():
        raise AdgroveError(
            f"None of the ids in {table.name}, such as {shown(keys[0])}, is among those of "
            f"{showings.name}, such as {shown(known['key'][0])}. Is --id the right column?"
        )
    _note_unmatched(table, places == count, rewards, notes)
    return _earned(places, rewards, count + 1)[:count]


def _keys(table: Table, ids: Sequence[str]) -> pl.Series:
    """Return each row's id as text, or null. pandas writes 12 as 12.0 in a column with gaps."""
    columns = [to_text(table.column(name)).alias(str(at)) for at, name in enumerate(ids)]
    text = pl.all().str.strip_chars().str.replace(r"^([0-9]+)\.0$", "${1}")
    parts = pl.DataFrame(columns).select(text)
    parts = parts.select(pl.when(~pl.all().is_in([*_NOT_SET, "NA", "null", "NULL"])).then(pl.all()))
    return parts.select(pl.concat_str(pl.all(), separator="\t")).to_series()


def _offer_codes(values: pl.Series) -> Ints:
    """Number the offers, with -1 for none."""
    spellings, codes = spellings_of(to_text(values).fill_null(""))
    names = [None if own.strip() in _NOT_SET else offer_name(own) for own in spellings]
    places = {name: place for place, name in enumerate(names)} | {None: -1}
    return np.take([places[name] for name in names], codes.to_numpy())


def _outcomes_are_rows(groups: Ints, is_rewarded: Bools) -> bool:
    """Whether a click is a row after its view, and not a mark on the view's own row."""
    has_plain_row = np.bincount(groups, ~is_rewarded) > 0
    return bool(2 * has_plain_row[groups[is_rewarded]].sum() >= is_rewarded.sum())


def _are_views(table: Table, offer: str, groups: Ints, candidates: Bools) -> Bools:
    """Mark the views among the candidates, if a column names each row's event.

    Such a column has few values, which differ among an id's rows. Nearly every id has a view.
    """
    several = np.flatnonzero(np.bincount(groups) > 1)[:_IDS_TO_SAMPLE]
    sample = np.flatnonzero(np.isin(groups, several))
    views, most, count = candidates, 0, np.count_nonzero(np.bincount(groups, candidates))
    for column in table.frame if len(sample) else ():
        if column.dtype != pl.String or column.name == table.find(offer):
            continue
        pairs = pl.DataFrame({"id": groups[sample], "kind": column.gather(sample)}).drop_nulls()
        varied = (pairs.unique()["id"].value_counts()["count"] > 1).sum()
        if 2 * varied <= len(several) or pairs["kind"].n_unique() > _MOST_KINDS:
            continue
        kinds = pl.DataFrame({"id": groups, "kind": column}).filter(candidates).drop_nulls()
        least = count * (0.5 if names_events(column.name) else _NEARLY_ALL)
        for kind, ids in kinds.unique(maintain_order=True).group_by("kind", maintain_order=True):
            if len(ids) > max(most, least):
                views, most = candidates & (column == kind[0]).fill_null(False).to_numpy(), len(ids)
    return views


def _refuse_two_offers(table: Table, column: str, offers: Ints, views: Ints) -> None:
    differs = (views >= 0) & (offers >= 0) & (offers != offers[views])
    if differs.any():
        row = int(differs.argmax())
        names = table.column(column).gather([row, int(views[row])]).to_list()
        raise AdgroveError(
            f"{table.where(row, column)}: the offer is {shown(names[0])}, but it is "
            f"{shown(names[1])} for the same id in {table.place(int(views[row]))}. If the id is a "
            f"page's, with several offers, add --id {column!r}. If it is a visitor's, give it to "
            "--visitor."
        )


def _earned(groups: Ints, rewards: Floats, count: int) -> Floats:
    totals = np.bincount(groups, rewards, count).astype(float)
    return np.minimum(totals, 1) if np.isin(rewards, (0, 1)).all() else totals


def _note_unmatched(table: Table, unmatched: Bools, rewards: Floats, notes: list[str]) -> None:
    unmatched, outcomes = unmatched & (rewards != 0), np.count_nonzero(rewards)
    if unmatched.any():
        notes.append(
            f"{unmatched.sum():,} of {outcomes:,} outcomes match no showing, and are left out. "
            f"The first is {table.place(int(unmatched.argmax()))}."
        )
