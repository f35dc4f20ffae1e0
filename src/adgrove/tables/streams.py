"""Opening a file or a pipe, and reading it as blocks of whole lines in UTF-8."""

import codecs
import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, cast

from adgrove.errors import AdgroveError
from adgrove.tables.options import MAX_LINE_BYTES

BLOCK_BYTES = 16 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield the file's bytes, unzipped, in a stream that can be read twice."""
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(Path(path).expanduser().open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            if starts_with(file, b"\x1f\x8b"):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb")))
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise AdgroveError(f"Cannot read {path}: it is damaged or cut short ({error}).") from None
    except OSError as error:
        raise AdgroveError(f"Cannot read {path}: {error.strerror or error}.") from None


def starts_with(file: IO[bytes], *signatures: bytes) -> bool:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return start.startswith(signatures)


class TextBlocks:
    """A file's text, which can be gone through more than once."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._unread: Iterator[bytes] | None = _text_blocks(file, name)
        self.first = next(self._unread, b"")

    def __iter__(self) -> Iterator[bytes]:
        rest, self._unread = self._unread, None
        return _text_blocks(self._file, self._name) if rest is None else chain([self.first], rest)


def _text_blocks(file: IO[bytes], name: str) -> Iterator[bytes]:
    """Yield the text from its start. Each block but the last ends a line."""
    file.seek(0)
    encoding = None
    while block := file.read(BLOCK_BYTES):
        if len(block) == BLOCK_BYTES:
            block += _rest_of_line(file, name, encoding == "utf_16" or b"\0" in block)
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
            raise _not_text(name)
        yield block if b"\n" in block else block.replace(b"\r", b"\n")


def _rest_of_line(file: IO[bytes], name: str, two_byte_units: bool) -> bytes:
    if two_byte_units:  # A newline's byte may be half of another character.
        return file.read()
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


def _not_text(name: str) -> AdgroveError:
    return AdgroveError(
        f"{name} is not Parquet, a workbook, or text in UTF-8, UTF-16 or Windows-1252. "
        "It holds bytes that are not text."
    )
