"""Opening a file or a pipe, and reading it as blocks of whole lines in UTF-8."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from isal import igzip, isal_zlib

from adgrove.errors import AdgroveError
from adgrove.tables.options import MAX_LINE_BYTES

BLOCK_BYTES = 30 << 20
# Small, because cutting the header off a block copies it.
FIRST_BLOCK_BYTES = 2 << 20
_GZIP_ERRORS: Any = (EOFError, isal_zlib.error, igzip.BadGzipFile)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield the file's bytes, unzipped, in a stream that can be read twice."""
    with unreadable_named(path), ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(Path(path).expanduser().open("rb"))
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        if starts_with(file, b"\x1f\x8b"):
            file = stack.enter_context(igzip.open(file))  # type: ignore[no-untyped-call]
        yield file


@contextmanager
def unreadable_named(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except _GZIP_ERRORS as error:
        raise AdgroveError(f"Cannot read {path}: it is damaged or cut short ({error}).") from None
    except OSError as error:
        cause = error.strerror or error
        raise AdgroveError(f"Cannot read {error.filename or path}: {cause}.") from None


def starts_with(file: IO[bytes], *signatures: bytes) -> bool:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return start.startswith(signatures)


def count_byte(data: bytes, character: str) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


class TextBlocks:
    """A file's text, which can be gone through more than once."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._unread: Iterator[bytes] | None = None

    @cached_property
    def first(self) -> bytes:
        self._unread = _text_blocks(self._file, self._name)
        return next(self._unread, b"")

    def __iter__(self) -> Iterator[bytes]:
        rest, self._unread = self._unread, None
        return _text_blocks(self._file, self._name) if rest is None else chain([self.first], rest)


def _text_blocks(file: IO[bytes], name: str) -> Iterator[bytes]:
    """Yield the text from its start. Each block but the last ends a line."""
    # In UTF-16 a newline's byte may be half of another character, so it is not cut into blocks.
    whole = starts_with(file, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding, size = None, FIRST_BLOCK_BYTES
    while block := file.read() if whole else _whole_lines(file, size, name):
        size = BLOCK_BYTES
        # ASCII is the same in UTF-8 and Windows-1252, so it says nothing about the encoding.
        if encoding is None and not block.isascii():
            encoding = _encoding(block, name)
            decode = codecs.getincrementaldecoder(encoding)().decode
        if encoding:
            try:
                block = decode(block).removeprefix("\ufeff").encode()
            except UnicodeError:
                raise _not_text(name) from None
        if b"\0" in block:
            raise _not_text(name, "NUL bytes")
        yield block if b"\n" in block else block.replace(b"\r", b"\n")


def _whole_lines(file: IO[bytes], size: int, name: str) -> bytes:
    if not isinstance(file, io.BufferedReader):
        return file.read(size) + _rest_of_line(file, name)
    start = file.tell()  # Looking ahead for the line's end spares a copy of the block.
    file.seek(start + size)
    size += len(_rest_of_line(file, name))
    file.seek(start)
    return file.read(size)


def _rest_of_line(file: IO[bytes], name: str) -> bytes:
    rest = file.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise AdgroveError(f"{name} has a line over {MAX_LINE_BYTES >> 20} MiB, the limit.")
    return rest


def _encoding(block: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # Its score for how natural a text looks would read a short UTF-8 "£1" as "Â£1".
    matches = from_bytes(block, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise _not_text(name)
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def _not_text(name: str, found: str = "other bytes") -> AdgroveError:
    return AdgroveError(
        f"{name} is not Parquet, a workbook, or text in UTF-8, UTF-16 or Windows-1252. "
        f"It holds {found}."
    )
