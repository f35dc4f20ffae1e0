"""What a caller asks of the reader, and the limits of what it reads."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from adgrove.errors import AdgroveError

MAX_ROWS = 1_000_000_000
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_BYTES = 64 << 20
_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")  # As pandas and Dask write them.


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file can leave open. `None` lets the file decide."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark in a column whose values, such as `1.200`, could have either."""
    day_first: bool | None = None
    """Whether `03/04/2025` is in April, in a column that shows neither order."""
    header: bool | None = None
    """Whether a row names the columns. Without one they are named `1`, `2` and so on."""
    row_labels: bool = False
    """Whether each row starts with a label that the header leaves out, as R writes them."""
    sheet: str | None = None
    """The sheet of a workbook."""
    pad_short_rows: bool = False
    """Whether a row with too few cells only leaves out empty ones at its end."""
    skip_bad_rows: bool = False
    """Whether to leave out rows with too few or too many cells, and broken lines of JSON."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise AdgroveError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")


UNSETTLED = ReadOptions()


@lru_cache(maxsize=1 << 15)
def fold_name(name: str) -> str:
    """Return the form in which names are compared: without case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(maxsize=1 << 15)
def underscored(name: str) -> str:
    """Return the other name that a column answers to, since LightGBM stores spaces so."""
    return fold_name(name.strip().replace(" ", "_"))


def literal_name(name: str) -> str:
    """Return the name that a user's column has in our frames.

    Polars reads `*` and `^...$` as patterns, even in a series' own methods. A space at the end
    stops that, and changes no comparison by `fold_name`.
    """
    return f"{name} " if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name


def users_name(name: str) -> str:
    """Undo `literal_name`."""
    return name[:-1] if literal_name(name[:-1]) == name else name


class Wanted:
    """Which columns to look for, to read, and to leave as text."""

    def __init__(
        self,
        expect: Iterable[str] = (),
        text: Iterable[str] = (),
        only: Iterable[str] | None = None,
        ignore: Iterable[str] = (),
    ) -> None:
        self._text = _folded(text)
        self.only = None if only is None else _folded(only)
        self._ignore = _folded(ignore)
        self.expected = _folded(expect) or self.only or frozenset()

    def also_with(self, prefix: str) -> "Wanted":
        """Return the same wishes, for each name both alone and after `prefix`."""

        def both(names: frozenset[str]) -> list[str]:
            return [*names, *(prefix + name for name in names)]

        only = None if self.only is None else both(self.only)
        return Wanted(self.expected, both(self._text), only, self._ignore)

    def also_as_text(self, names: Iterable[str]) -> "Wanted":
        return Wanted(self.expected, [*self._text, *names], self.only, self._ignore)

    def names(self, name: str) -> bool:
        """Whether the caller asked for this very column."""
        return _among(name, self.expected) or self.as_text(name)

    def keeps(self, name: str) -> bool:
        if name.startswith(_UNNAMED_INDEXES) and not self.names(name):
            return False
        return not self.ignores(name) and (self.only is None or _among(name, self.only))

    def ignores(self, name: str) -> bool:
        """Ignoring a nested column ignores its fields."""
        if not self._ignore:
            return False
        folded = fold_name(name)
        return folded in self._ignore or any(folded.startswith(f"{top}.") for top in self._ignore)

    def as_text(self, name: str) -> bool:
        return _among(name, self._text)


def _among(name: str, folded: frozenset[str]) -> bool:
    return fold_name(name) in folded or underscored(name) in folded


def _folded(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(fold_name, [names] if isinstance(names, str) else names))


def check_size(name: str, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise AdgroveError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit.")
    if columns > MAX_COLUMNS:
        raise AdgroveError(f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
