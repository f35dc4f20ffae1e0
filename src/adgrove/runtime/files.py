"""Writing a file whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fsync
from pathlib import Path
from typing import BinaryIO

from adgrove.errors import AdgroveError


@contextmanager
def written_whole(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block succeeds."""
    target = Path(path)
    try:
        if target.is_char_device() or target.is_fifo():  # Such as /dev/stdout: nothing to replace.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise AdgroveError(f"Cannot write {path}: {error.strerror or error}.") from error
