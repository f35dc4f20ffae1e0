"""From a query to its bidders, in time that depends on the matches and not on the catalog.

A bidder is any small number, such as an offer's place. Its keywords and their prefixes lie together
in `entries`. `table` is a hash table with linear probing, from a key to the newest entry that has
it, and `next` links that entry to the older ones. A removed entry stays, marked `_GONE`, until the
array is full. Then the rest are copied, so a change costs in proportion to its size on average.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adgrove.budgets.auction import Record
from adgrove.budgets.keywords.keys import (
    BROAD,
    EXACT,
    NEGATIVE,
    PHRASE,
    Keywords,
    as_prefix,
    encoded,
    extended,
    hash_words,
    sort_distinct,
    spelling_code,
)
from adgrove.budgets.keywords.words import words_of
from adgrove.runtime.arrays import Array, Ints
from adgrove.runtime.jit import inlined, kernel, undispatched

# Broad keywords are sought among this many of a query's first words, since a search of them all
# could take time in proportion to the catalog.
MOST_BROAD_WORDS = 64
_ENTRY = np.dtype(
    [
        ("key", np.int64),
        ("bid", np.int64),
        ("spelling", np.uint32),
        ("bidder", np.int32),
        ("number", np.int32),  # Among the bidder's keywords, and then its prefixes.
        ("next", np.int32),
    ]
)
_NONE = _GONE = -1
_GROWTH = 1.5
_STEP = 16_384  # Entries that are added or copied at once.
_MATCH_RANK = 1 << 32  # A match ranks by its type, and then by its number of words.


class Matches(NamedTuple):
    """Each bidder's most specific match, in rising order of bidder."""

    bidders: Ints
    bids_micros: Ints  # `NEGATIVE` where a negative keyword matches, whatever else does.
    numbers: Ints  # Among the bidder's keywords.


NO_MATCHES = Matches(*np.empty((3, 0), np.int64))


class KeywordIndex:
    """Call it from one thread."""

    def __init__(self) -> None:
        self._entries, self._table = np.empty(0, _ENTRY), np.full(1, _NONE, np.int32)
        self._used = self._live = 0  # Entries, with and without those that are gone.
        self._keywords: dict[int, Keywords] = {}  # By bidder, once all of them are in.
        self._starts, self._sizes = np.zeros((2, 0), np.int64)  # Of each bidder's entries.

    def __bool__(self) -> bool:
        return self._live > 0

    def put(self, bidder: int, keywords: Keywords) -> None:
        """Replace the bidder's keywords."""
        for _ in self.put_in_steps(bidder, keywords):
            pass

    def put_in_steps(self, bidder: int, keywords: Keywords) -> Iterator[None]:
        """Like `put`, but yield every few milliseconds. Only `find` may be called meanwhile."""
        if self._keywords.get(bidder) is keywords:
            return
        self.remove(bidder)
        rows, prefixes = keywords.rows, keywords.prefixes
        if not (size := len(rows) + len(prefixes)):
            return
        if bidder >= len(self._starts):
            self._starts, self._sizes = np.pad(
                [self._starts, self._sizes], [(0, 0), (0, bidder + 1)]
            )
        if self._used + size > len(self._entries):
            yield from self._make_room(size)
        self._starts[bidder] = self._used
        for first in range(0, size, _STEP):
            stop = min(first + _STEP, size)
            _add(self._entries, self._table, self._used, bidder, rows, prefixes, first, stop)
            self._used, self._live = self._used + stop - first, self._live + stop - first
            self._sizes[bidder] = stop
            if self._used % _STEP < stop - first:  # Small bidders add up to a step too.
                yield
        self._keywords[bidder] = keywords

    def remove(self, bidder: int) -> None:
        if bidder < len(self._sizes) and (size := self._sizes.item(bidder)):
            start = self._starts[bidder]
            self._entries["bidder"][start : start + size] = _GONE
            self._live, self._sizes[bidder] = self._live - size, 0
            self._keywords.pop(bidder, None)

    def find(self, spelling: str, bidder_count: int = 1 << 31) -> Matches:
        """Match a query, given as its `spelling_of`, to the first `bidder_count` bidders.

        Exact beats phrase, which beats broad. Within a type, the keyword with more words wins,
        then an exact one that is spelled as the query is, and then the higher bid.
        """
        words = words_of(spelling)
        code = spelling_code(spelling, words)
        return Matches(*_find(self._entries, self._table, encoded(words), code, bidder_count))

    def _make_room(self, more: int) -> Iterator[None]:
        entries = np.empty(int((self._live + more) * _GROWTH), _ENTRY)
        table = np.full(1 << int(len(entries) * _GROWTH).bit_length(), _NONE, np.int32)
        old, starts, used = self._entries[: self._used], self._starts.copy(), 0
        for first in range(0, len(old), _STEP):
            used = _copy_live(old[first : first + _STEP], entries, table, used, starts)
            yield
        self._entries, self._table, self._starts, self._used = entries, table, starts, used


@inlined
def _cell(entries: Array, table: Ints, key: int) -> int:
    """Return the cell of the table that holds this key, or the empty one where it would go."""
    mask = len(table) - 1
    cell = key & mask
    while table[cell] != _NONE and entries[table[cell]]["key"] != key:
        cell = (cell + 1) & mask
    return cell


@inlined
def _link(entries: Array, table: Ints, start: int, stop: int) -> None:
    for at in range(start, stop):
        cell = _cell(entries, table, entries[at]["key"])
        entries[at]["next"], table[cell] = table[cell], at


@kernel
def _add(
    entries: Array,
    table: Ints,
    used: int,
    bidder: int,
    rows: Array,
    prefixes: Ints,
    first: int,
    stop: int,
) -> None:
    """Add those from `first` to `stop` of a bidder's keywords, followed by its prefixes."""
    for number in range(first, stop):
        entry = entries[used + number - first]
        entry["bidder"], entry["number"] = bidder, number
        if number < len(rows):
            row = rows[number]
            entry["key"], entry["bid"], entry["spelling"] = row["key"], row["bid"], row["spelling"]
        else:
            entry["key"] = prefixes[number - len(rows)]
    _link(entries, table, used, used + stop - first)


@kernel
def _copy_live(old: Array, entries: Array, table: Ints, used: int, starts: Ints) -> int:
    """Add the old entries that are not gone, and return how many entries are then used."""
    first = used
    for at in range(len(old)):
        if old[at]["bidder"] != _GONE:
            if old[at]["number"] == 0:
                starts[old[at]["bidder"]] = used
            entries[used], used = old[at], used + 1
    _link(entries, table, first, used)
    return used


@inlined
def _is_prefix(entries: Array, table: Ints, key: int) -> bool:
    return bool(table[_cell(entries, table, as_prefix(key))] != _NONE)


@inlined
def _runs(entries: Array, table: Ints, words: Ints) -> list[tuple[int, int]]:
    """Return the key and the rank of every keyword that could match these words."""
    key = EXACT
    for word in words:
        key = extended(key, word)
    runs = [(key, EXACT * _MATCH_RANK)]
    for first in range(len(words)):
        key = PHRASE
        for last in range(first, len(words)):
            key = extended(key, words[last])
            runs.append((key, PHRASE * _MATCH_RANK + last - first))
            if not _is_prefix(entries, table, key):
                break
    count = sort_distinct(words[:MOST_BROAD_WORDS])
    prefixes = [(BROAD, 0, 0)]  # Each one's key, its length, and the first word to follow it.
    while len(prefixes):
        prefix, length, first = prefixes.pop()
        for last in range(first, count):
            key = extended(prefix, words[last])
            runs.append((key, BROAD * _MATCH_RANK + length))
            if _is_prefix(entries, table, key):
                prefixes.append((key, length + 1, last + 1))
    return runs


@inlined
def _next_live(entries: Array, at: int) -> int:
    """Follow a link, and cut out entries that are gone so that no later search passes them."""
    following = entries[at]["next"]
    while following != _NONE and entries[following]["bidder"] == _GONE:
        following = entries[at]["next"] = entries[following]["next"]
    return int(following)


@inlined
def _standing(entry: Record, rank: int, spelling: int) -> tuple[bool, int, bool, int, int]:
    """Return what a bidder's matches are compared by. A tie goes to the keyword listed first."""
    is_as_spelled = rank == EXACT * _MATCH_RANK and entry["spelling"] == spelling
    return entry["bid"] == NEGATIVE, rank, is_as_spelled, entry["bid"], -entry["number"]


@undispatched
@kernel
def _find(
    entries: Array, table: Ints, letters: bytes, spelling: int, bidder_count: int
) -> tuple[Ints, Ints, Ints]:
    words, hits = np.empty(len(letters) + 1, np.int64), []
    for key, rank in _runs(entries, table, words[: hash_words(letters, words)]):
        at = int(table[_cell(entries, table, key)])
        while at != _NONE:
            if _GONE < entries[at]["bidder"] < bidder_count:
                hits.append((at, rank))
            at = _next_live(entries, at)

    # Sorted by bidder, with each hit's place in the low bits.
    order = np.empty(len(hits), np.int64)
    for place, (at, _) in enumerate(hits):
        order[place] = (np.int64(entries[at]["bidder"]) << 32) + place
    order.sort()
    found, count = np.empty((3, len(hits)), np.int64), 0
    bidders, bids, numbers = found[0], found[1], found[2]
    best = (False, 0, False, 0, 0)
    for packed in order:
        at, rank = hits[packed & 0xFFFFFFFF]
        entry = entries[at]
        standing = _standing(entry, rank, spelling)
        is_new = count == 0 or bidders[count - 1] != entry["bidder"]
        if is_new or standing > best:
            best, count = standing, count + is_new
            bidders[count - 1], bids[count - 1] = entry["bidder"], entry["bid"]
            numbers[count - 1] = entry["number"]
    return bidders[:count], bids[:count], numbers[:count]
