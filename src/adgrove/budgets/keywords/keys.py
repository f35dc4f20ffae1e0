"""Keywords as 64-bit keys, so that the index holds no text.

A keyword's key is a running hash of its match type and its words, which are sorted for a broad
one. Each shorter run of a phrase or broad keyword is a *prefix*, with a key of its own. A search
adds a word to a run only if the run is some keyword's prefix, so it never tries every subset of
the query. Among a million keywords, about one lookup in 10^13 meets another's key.
"""

from array import array
from collections.abc import Mapping, Sequence
from itertools import accumulate
from zlib import crc32

import numpy as np

from adgrove.budgets.keywords.syntax import Keyword, MatchType, bid_keyword, negative_keyword
from adgrove.budgets.keywords.words import words_of
from adgrove.errors import AdgroveError
from adgrove.money import format_micros
from adgrove.runtime.arrays import Array, Ints
from adgrove.runtime.jit import inlined, kernel

BROAD, PHRASE, EXACT = (match.value for match in MatchType)
NEGATIVE = -1  # In place of a bid.
KEYWORD = np.dtype([("key", np.int64), ("bid", np.int64), ("spelling", np.uint32)])
_SPACE = ord(" ")
_NO_ROWS: Array = np.empty(0, KEYWORD)
_NO_PREFIXES: Ints = np.empty(0, np.int64)


class Keywords:
    """One bidder's keywords, checked and ready for the index. It never changes once it is made.

    A keyword's number is its place in `rows`: first the bids, and then the negative keywords.
    """

    __slots__ = ("_joined", "_starts", "bid_count", "highest_bid_micros", "prefixes", "rows")

    def __init__(
        self, bids_micros: Mapping[str, int] | None = None, negative: Sequence[str] = ()
    ) -> None:
        bids_micros = bids_micros or {}
        if isinstance(negative, str):
            raise AdgroveError(f"negative must be a list of keywords, such as [{negative!r}].")
        if min(bids_micros.values(), default=0) < 0:
            raise AdgroveError("A bid cannot be negative.")
        self.bid_count = len(bids_micros)
        self.highest_bid_micros = max(bids_micros.values(), default=0)
        self.rows, self.prefixes = _NO_ROWS, _NO_PREFIXES
        if texts := [*bids_micros, *negative]:
            self._hash(texts, [*bids_micros.values(), *[NEGATIVE] * len(negative)])
        # A string for each keyword would take three times the memory.
        self._joined = "".join(texts)
        self._starts = array("I", accumulate(map(len, texts), initial=0))

    def text(self, number: int) -> str:
        """Return a keyword as it was written."""
        return self._joined[self._starts[number] : self._starts[number + 1]]

    def _hash(self, texts: list[str], bids_micros: list[int]) -> None:
        words, matches, ends, spellings = bytearray(), bytearray(), array("q"), array("I")
        for text, bid in zip(texts, bids_micros, strict=True):
            keyword = negative_keyword(text) if bid == NEGATIVE else bid_keyword(text)
            own = words_of(keyword.spelling)
            words += encoded(own)
            matches.append(keyword.match)
            ends.append(len(words))
            spellings.append(spelling_code(keyword.spelling, own))
        self.rows = np.empty(len(ends), KEYWORD)
        self.rows["bid"], self.rows["spelling"] = bids_micros, spellings
        letters, types = np.frombuffer(words, np.uint8), np.frombuffer(matches, np.uint8)
        self.prefixes, repeated = _fill_keys(letters, np.array(ends, np.int64), types, self.rows)
        if len(repeated):
            self._check_repeats(texts, np.isin(self.rows["key"][: self.bid_count], repeated))

    def _check_repeats(self, texts: list[str], shares_a_key: Array) -> None:
        """`cafe` and `café` may have different bids, but `cafe` and `CAFE` may not."""
        bids: dict[Keyword, int] = {}
        for number in np.flatnonzero(shares_a_key).tolist():
            keyword, bid = bid_keyword(texts[number]), int(self.rows["bid"][number])
            if bids.setdefault(keyword, bid) != bid:
                raise AdgroveError(
                    f"There are two different bids on {keyword.text[:60]!r}, "
                    f"{format_micros(bids[keyword])} and {format_micros(bid)}."
                )


NO_KEYWORDS = Keywords()


def encoded(words: str) -> bytes:
    return words.encode(errors="surrogatepass")


def spelling_code(spelling: str, words: str) -> int:
    """Return a number that tells apart spellings of the same words."""
    return 0 if spelling == words else crc32(encoded(spelling))


@inlined
def extended(key: int, word: int) -> int:
    """Return the key of a run with one more word. The mixing is SplitMix64's."""
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(word)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(mixed ^ (mixed >> np.uint64(31))))


@inlined
def as_prefix(key: int) -> int:
    return ~key


@inlined
def hash_words(letters: Array | bytes, words: Ints) -> int:
    """Put each word's hash in `words`, and return how many there are."""
    count, words[0] = 1, 0
    for letter in letters:
        if letter == _SPACE:
            words[count], count = 0, count + 1
        else:
            words[count - 1] = extended(words[count - 1], letter + 1)
    return count


@inlined
def sort_distinct(values: Ints) -> int:
    """Move the distinct values to the front, in order, and return how many there are."""
    values.sort()
    count = 0
    for value in values:
        if count == 0 or value != values[count - 1]:
            values[count], count = value, count + 1
    return count


@kernel
def _fill_keys(letters: Array, ends: Ints, matches: Array, rows: Array) -> tuple[Ints, Ints]:
    """Set each row's key. Return the distinct prefixes, and the keys that several rows have."""
    spaces = 0
    for letter in letters:
        spaces += letter == _SPACE
    words, prefixes = np.empty(spaces + 1, np.int64), np.empty(spaces, np.int64)
    keys, start, found = np.empty(len(rows), np.int64), 0, 0
    for number, match in enumerate(matches):
        count = hash_words(letters[start : ends[number]], words)
        if match == BROAD:
            count = sort_distinct(words[:count])
        key, start = extended(int(np.int64(match)), words[0]), ends[number]
        for word in words[1:count]:
            if match != EXACT:
                prefixes[found], found = as_prefix(key), found + 1
            key = extended(key, word)
        rows[number]["key"] = keys[number] = key
    keys.sort()
    repeated = 0
    for number in range(1, len(keys)):
        if keys[number] == keys[number - 1]:
            keys[repeated], repeated = keys[number], repeated + 1
    return prefixes[: sort_distinct(prefixes[:found])].copy(), keys[:repeated]
