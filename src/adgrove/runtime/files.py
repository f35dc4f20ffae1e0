"""Writing a file whole or not at all."""

import secrets
from collections.abc import Iterable, Iterator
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


def require_writable(path: Path, reading: Iterable[Path | None] = ()) -> None:
    """Refuse, before long work, an output that cannot be written or that is one of the inputs."""
    if path.is_dir():
        raise AdgroveError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise AdgroveError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.is_file() and any(read and read.exists() and read.samefile(path) for read in reading):
        raise AdgroveError(f"Cannot write {path}: it is also an input, and would be lost.")
