"""The files that a folder, a glob or a list of paths stands for."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from adgrove.errors import AdgroveError
from adgrove.tables.cells import listed, natural_order
from adgrove.tables.csv.streams import opened, unreadable_named
from adgrove.tables.formats.commits import uncommitted

# A folder's tables are its files of the first of these kinds that it has. A table that was rotated,
# or compressed in a way that cannot be read, still counts: its rows must not go missing.
_AFTERWARDS = r"(?:[.-][0-9][0-9_-]*)?(?:\.(?:gz|bz2|xz|zst|lz4|snappy|deflate|zip))?$"
_KINDS = [
    re.compile(kind + _AFTERWARDS, re.IGNORECASE)
    for kind in (
        r"\.(?:csv|tsv|parquet|pq|jsonl|ndjson|xlsx)",
        r"(?:\.(?:json|dsjson|vw|txt|log|dat|xls)|^(?!readme|license)[^.]*)",
        "",
    )
]
# Markers, checksums, unfinished output and spreadsheets' locks. `_day=1` is a partition.
_HIDDEN = re.compile(r"\.(?!\.$)|_[^=]*$|~\$")
_MARKER = re.compile(r"_(?:SUCCESS|temporary|(?:common_|spark_)?metadata|(?:committed|started)_.*)")
_VERSIONED = ("_delta_log", ".hoodie", "metadata/*.metadata.json")
_PATTERN = re.compile(r"[*?\[]")
_OWN_STREAMS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_LARGEST_EMPTY_BYTES = 256  # Nothing, gzipped with its file's name.


class File(NamedTuple):
    path: Path
    keys: dict[str, str | None]
    """The columns that folders such as `day=2025-03-14` give it."""


@dataclass(frozen=True)
class Files:
    name: str
    members: list[File]
    notes: tuple[str, ...] = ()


def paths_in(source: Any) -> list[Path]:
    """Return the paths that a source names, or none if it holds rows itself."""
    several = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(path, str | os.PathLike) for path in several):
        return [Path(path).expanduser() for path in several]
    return []


def are_several(paths: list[Path]) -> bool:
    return len(paths) > 1 or os.path.isdir(paths[0]) or _is_glob(paths[0])  # noqa: PTH112


def is_pipe(path: Path) -> bool:
    with unreadable_named(path):
        return path.is_fifo() or path.is_char_device() or path.is_socket()


def for_other_processes(paths: list[Path]) -> list[Path]:
    """Return paths that mean the same in any working folder. A pipe has none."""
    for path in paths:
        if path.parent in _OWN_STREAMS or is_pipe(path):
            raise AdgroveError(f"A cluster cannot read {path}, which is a stream. Give it a file.")
    return [path.absolute() for path in paths]


def files_of(paths: list[Path]) -> Files:
    """List each path's files in order of name, each once."""
    if not are_several(paths):
        return Files(str(paths[0]), [File(paths[0], {})])
    name = listed(map(str, paths), 1)
    found: dict[Path, Path] = {}
    others = []
    with unreadable_named(name):
        for match in chain.from_iterable(map(_matches, paths)):
            members = sorted(_walk(match, set()), key=lambda own: natural_order(str(own)))
            kind = next((k for k in _KINDS if any(k.search(m.name) for m in members)), _KINDS[-1])
            for member in members:
                if kind.search(member.name) and not _is_empty(member):
                    found.setdefault(Path(os.path.realpath(member)), member)
                else:
                    others.append(member)
        _refuse_versioned({folder for path in found for folder in path.parents})
        left_over = sorted(str(found.pop(path)) for path in uncommitted(found))
        root = os.path.commonpath([os.path.abspath(_start(path)) for path in paths])  # noqa: PTH100
    if not found:
        raise AdgroveError(f"{name} holds no {'committed ' * bool(left_over)}files with rows.")
    notes = [f"{name}: reading {len(found):,} file{'s' * (len(found) > 1)}."]
    if others := list(dict.fromkeys(others)):
        some = listed(map(str, others), 3)
        notes.append(f"{name}: skipped {len(others):,} empty or other files ({some}).")
    if left_over:
        some = listed(left_over, 3)
        notes.append(f"{name}: skipped {len(left_over):,} that Spark did not commit ({some}).")
    return Files(name, [File(path, _keys(path, root)) for path in found.values()], tuple(notes))


def each_file(paths: list[Path]) -> list[Path]:
    return [file.path for file in files_of(paths).members]


def _is_glob(path: Path) -> bool:
    return bool(_PATTERN.search(str(path))) and not os.path.lexists(path)


def _start(path: Path) -> Path:
    """Return the folder in which the search for a path's files starts."""
    if path.is_dir():
        return path
    return next(folder for folder in path.parents or [path] if not _is_glob(folder))


def _matches(path: Path) -> list[Path]:
    if not _is_glob(path):  # The shell may have expanded `logs/*`.
        return [] if _MARKER.fullmatch(path.name) else [path]
    start = _start(path)
    pattern = path.relative_to(start)
    matches = glob.glob(str(pattern), root_dir=start, recursive=True)  # noqa: PTH207
    if not _is_hidden(pattern):
        matches = [match for match in matches if not _is_hidden(Path(match))]
    if not matches:
        raise AdgroveError(f"No file matches {path}.")
    return [start / match for match in sorted(matches, key=natural_order)]


def _is_hidden(path: Path) -> bool:
    return any(map(_HIDDEN.match, path.parts))


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Links come last, so that a file is known by its own place. None leads up or in a circle."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in seen:
        seen.update([real] if seen else [real, *real.parents])
        members = sorted(path.iterdir(), key=lambda own: (own.is_symlink(), own))
        for member in members:
            if not _HIDDEN.match(member.name):
                yield from _walk(member, seen)


def _is_empty(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > _LARGEST_EMPTY_BYTES:
        return False
    with opened(path) as file:
        return not file.read().removeprefix(b"\xef\xbb\xbf").strip()


def _refuse_versioned(folders: set[Path]) -> None:
    for folder in folders:
        if any(glob.glob(marker, root_dir=folder) for marker in _VERSIONED):  # noqa: PTH207
            raise AdgroveError(
                f"{folder} is a Delta, Hudi or Iceberg table, whose files may hold deleted rows. "
                "Export it as plain Parquet."
            )


def _keys(path: Path, root: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in Path(os.path.relpath(path.parent, root)).parts)
    return {
        unquote(k): None if v in (_NO_VALUE, "") else unquote(v)
        for k, mark, v in pairs
        if k and mark
    }
