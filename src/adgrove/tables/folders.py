"""The files that a folder, a glob or a list of paths stands for."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from adgrove.errors import AdgroveError
from adgrove.tables.cells import natural_order

_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"}
_HIDDEN = (".", "_", "~$")  # Markers, checksums, unfinished output and spreadsheets' locks.
_PATTERN = re.compile(r"[*?\[]")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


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


def files_of(paths: list[Path]) -> Files:
    """List the files in order of name, each once."""
    if not are_several(paths):
        return Files(str(paths[0]), [File(paths[0], {})])
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    found, others = {}, []
    for path in (match for given in paths for match in _matches(given)):
        members = sorted(_walk(path), key=lambda own: natural_order(str(own)))
        has_tables = any(_suffix(member) in _TABLES for member in members)
        for member in members:
            is_other = has_tables and _suffix(member) not in _TABLES
            if is_other or (member.is_file() and not member.stat().st_size):
                others.append(member)
            else:
                found[member.resolve()] = member
    if not found:
        raise AdgroveError(f"{name} holds no files with rows.")
    folders = [path if path.is_dir() else path.parent for path in (*paths, *found.values())]
    root = os.path.commonpath([own.absolute() for own in folders if not _is_glob(own)])
    notes = [f"{name}: reading {len(found):,} file{'s' * (len(found) > 1)}."]
    if others:
        listed = ", ".join(map(str, others[:3])) + ", ..." * (len(others) > 3)
        notes.append(f"{name}: skipped {len(others):,} empty or other files ({listed}).")
    return Files(name, [File(path, _keys(path, root)) for path in found.values()], tuple(notes))


def each_file(paths: list[Path]) -> list[Path]:
    return [file.path for file in files_of(paths).members]


def _is_glob(path: Path) -> bool:
    return bool(_PATTERN.search(str(path))) and not os.path.exists(path)  # noqa: PTH110


def _matches(path: Path) -> list[Path]:
    if not _is_glob(path):
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True), key=natural_order)  # noqa: PTH207
    if not matches:
        raise AdgroveError(f"No file matches {path}.")
    return [Path(match) for match in matches if Path(match).name != "_SUCCESS"]


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    if (path / "_delta_log").is_dir() or any(path.glob("metadata/*.metadata.json")):
        raise AdgroveError(
            f"{path} is a Delta or Iceberg table, whose files may hold deleted rows. Export it as "
            "plain Parquet."
        )
    try:
        members = list(path.iterdir())
    except OSError as error:
        raise AdgroveError(f"Cannot read {path}: {error.strerror}.") from None
    for member in members:
        is_loop = member.is_symlink() and path.resolve().is_relative_to(member.resolve())
        if not member.name.startswith(_HIDDEN) and not is_loop:
            yield from _walk(member)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _keys(path: Path, root: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.absolute().parent.relative_to(root).parts)
    return {
        unquote(k): None if v == _NO_VALUE else unquote(v) for k, mark, v in pairs if k and mark
    }
