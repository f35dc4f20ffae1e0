"""Keeping the rows of a table that may be larger than memory.

Rows lie in consecutive pieces. Plain columns of a long Parquet file stay in that file. All others
are held in memory until the table proves to be large, and from then on in a temporary file.
"""

import io
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Array
from adgrove.runtime.scratch import Spool, release
from adgrove.tables.csv.streams import unreadable_named
from adgrove.tables.formats.frames import frame_of
from adgrove.tables.formats.parquet import damage_named, scan_in_place
from adgrove.tables.types.narrow import narrowed

LARGE_CELLS = 64_000_000
CELLS_AT_ONCE = 12_000_000
_COLUMNS_TOGETHER = 8


@dataclass
class _Piece:
    height: int
    held: pl.DataFrame
    spilled: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each column, the bytes of the temporary file that hold it and its neighbors."""
    path: Path = Path()
    first_row: int = 0
    in_place: dict[str, str] = field(default_factory=dict)
    """Each column's name in the Parquet file."""
    stamp: tuple[int, int] | None = None


class Pieces:
    def __init__(self) -> None:
        self.height = self._cells = self._spilled_bytes = self._settled = 0
        self._pieces: list[_Piece] = []
        self._waiting: list[pl.DataFrame] = []
        self._waiting_cells = 0
        self._spool: Spool | None = None
        self._spilled: Array = np.empty(0, np.uint8)

    @property
    def is_large(self) -> bool:
        return self._cells > LARGE_CELLS

    def add(
        self, frame: pl.DataFrame, path: Path, first_row: int, in_place: dict[str, str]
    ) -> None:
        self.height += frame.height
        self._cells += frame.height * (frame.width + len(in_place))
        if in_place or not frame.width:
            self._join_waiting()
            stamp = _stamp(path) if in_place else None
            self._pieces.append(_Piece(frame.height, frame, {}, path, first_row, in_place, stamp))
        else:
            if self._waiting and _times(frame) != _times(self._waiting[0]):
                self._join_waiting()  # Polars joins no times of different zones.
            self._waiting.append(frame)
            self._waiting_cells += frame.height * frame.width
            if self._waiting_cells >= CELLS_AT_ONCE // 2:
                self._join_waiting()
        self._spill_if_large()

    def close(self) -> None:
        """Call after the last `add`, and before the first `read`."""
        self._join_waiting()
        self._spill_if_large()
        self._starts = [0, *accumulate(piece.height for piece in self._pieces)]
        if self._spool:
            self._spilled = self._spool.mapped()

    def runs(self, columns: int) -> Iterator[slice]:
        """Yield consecutive runs of rows that are quick to read, and fit in memory."""
        for start, stop in pairwise(self._starts):
            step = -(-(stop - start) // (1 + (stop - start) * columns // CELLS_AT_ONCE)) or 1
            yield from (slice(at, min(at + step, stop)) for at in range(start, stop, step))

    def read(self, types: dict[str, pl.DataType], start: int, stop: int) -> pl.DataFrame:
        frames = []
        first = bisect_right(self._starts, start) - 1
        for offset, piece in zip(self._starts[first:], self._pieces[first:], strict=False):
            if offset >= stop:
                break
            skipped = max(start - offset, 0)
            count = min(stop - offset, piece.height) - skipped
            found = {own.name: own for own in self._columns(piece, types, skipped, count)}
            absent = pl.Series([None]).clear(count)
            columns = [found.get(name, absent).cast(own).alias(name) for name, own in types.items()]
            frames.append(frame_of(columns, count))
        if not (frames and types):
            return pl.DataFrame(schema=types) if types else pl.DataFrame(height=stop - start)
        return pl.concat(frames)

    def _columns(
        self, piece: _Piece, names: dict[str, pl.DataType], start: int, count: int
    ) -> Iterator[pl.Series]:
        held = set(piece.held.columns)
        yield from (piece.held[name].slice(start, count) for name in names if name in held)
        for first, last in {piece.spilled[name] for name in names if name in piece.spilled}:
            yield from pl.read_ipc(self._spilled[first:last].tobytes()).slice(start, count)
            release(self._spilled)
        if own := {piece.in_place[name]: name for name in names if name in piece.in_place}:
            if _stamp(piece.path) != piece.stamp:
                raise AdgroveError(f"{piece.path} changed while it was being read.")
            with unreadable_named(piece.path), damage_named(str(piece.path)):
                scan = scan_in_place(piece.path).slice(piece.first_row + start, count)
                places = {name: at for at, name in enumerate(scan.collect_schema())}
                frame = scan.select(pl.nth([places[name] for name in own])).collect()
            yield from (column.alias(own[column.name]) for column in frame)

    def _join_waiting(self) -> None:
        if self._waiting:
            joined = pl.concat(self._waiting, how="diagonal_relaxed")
            for part in joined.iter_slices(max(1, CELLS_AT_ONCE // joined.width)):
                self._pieces.append(_Piece(part.height, part))
            self._waiting, self._waiting_cells = [], 0

    def _spill_if_large(self) -> None:
        while self.is_large and self._settled < len(self._pieces):
            piece = self._pieces[self._settled]
            self._spool, frame = self._spool or Spool(np.uint8), narrowed(piece.held)
            for first in range(0, frame.width, _COLUMNS_TOGETHER):
                group, buffer = frame[:, first : first + _COLUMNS_TOGETHER], io.BytesIO()
                group.write_ipc(buffer, compression="lz4")
                self._spool.append(np.frombuffer(buffer.getbuffer(), np.uint8))
                place = self._spilled_bytes, self._spilled_bytes + buffer.getbuffer().nbytes
                piece.spilled |= dict.fromkeys(group.columns, place)
                self._spilled_bytes = place[1]
            piece.held, self._settled = pl.DataFrame(), self._settled + 1


def _stamp(path: Path) -> tuple[int, int]:
    with unreadable_named(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def _times(frame: pl.DataFrame) -> dict[str, pl.DataType]:
    return {name: dtype for name, dtype in frame.schema.items() if dtype == pl.Datetime}
