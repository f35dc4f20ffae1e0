"""Memory for arrays. Those that are too large are mapped from temporary files.

The files have no name, so visitors' rows never outlive the process, however it ends.
"""

import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Array, Floats

LARGEST_IN_MEMORY = 2**30
_BYTES_AT_ONCE = 2**24


@contextmanager
def writing_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdgroveError(
            f"Cannot write temporary data in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder on a disk with more room."
        ) from None


class Spool:
    """An array that is written from its start to its end."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        with writing_scratch():
            self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, values: Array) -> None:
        with writing_scratch():
            self._file.write(np.ascontiguousarray(values, self._dtype).ravel().data)
            self._file.flush()

    def mapped(self) -> Array:
        with self._file as file:
            size = file.tell() // self._dtype.itemsize
            return np.ndarray(size, self._dtype, mmap.mmap(file.fileno(), 0) if size else None)


def large_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `np.empty`, but on disk if it is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    # Written out, since a full disk under a sparse file would kill the process with no message.
    spool = Spool(np.uint8)
    for start in range(0, size, _BYTES_AT_ONCE):
        spool.append(np.zeros(min(_BYTES_AT_ONCE, size - start), np.uint8))
    return spool.mapped().view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, since a vector that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def joined(parts: Iterable[Floats], width: int) -> Floats:
    """Stack rows of floats, on disk once they are many."""
    held: list[Floats] = [np.empty((0, width))]
    size, spool = 0, None
    for part in parts:
        held.append(part)
        size += part.nbytes
        if size > LARGEST_IN_MEMORY // 8:
            spool = spool or Spool(float)
            spool.append(np.vstack(held))
            held = []
    return spool.mapped().reshape(-1, width) if spool else np.vstack(held)


def release(*arrays: Array) -> None:
    """Hand the pages of mapped arrays back to the system's cache. Their values stay."""
    for array in arrays:
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap) and hasattr(owner, "madvise"):
            owner.madvise(mmap.MADV_DONTNEED)
