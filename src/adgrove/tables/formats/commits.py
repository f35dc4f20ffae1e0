"""Which of a folder's files Spark has committed.

A task that failed or ran twice leaves its files behind, so Spark's readers go by a record: the
batches in `_spark_metadata` for a stream's output, or `_committed_*` files on Databricks.
"""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import unquote

import msgspec

from adgrove.errors import AdgroveError

_BATCH = re.compile(r"([0-9]+)(\.compact)?")
_JOB = re.compile(r"-tid-([0-9]+)-")

_Record = TypeVar("_Record")


class _SinkFile(msgspec.Struct):
    path: str
    action: str = "add"


class _Commit(msgspec.Struct):
    added: list[str] = []
    removed: list[str] = []


def uncommitted(files: Iterable[Path]) -> set[Path]:
    """Return those that Spark would not read. The paths are absolute."""
    by_folder: dict[Path, list[Path]] = {}
    for file in files:
        by_folder.setdefault(file.parent, []).append(file)
    above = {parent for folder in by_folder for parent in (folder, *folder.parents)}
    streams = {root: _streamed(root) for root in above if (root / "_spark_metadata").is_dir()}
    left: set[Path] = set()
    for folder, members in by_folder.items():
        root = next((own for own in (folder, *folder.parents) if own in streams), None)
        if root is None:
            left.update(_outside_commits(folder, members))
        else:
            left.update(own for own in members if own.relative_to(root).parts not in streams[root])
    return left


def _streamed(root: Path) -> set[tuple[str, ...]]:
    """Return the paths below `root` that its batches list. A compact batch repeats all before."""
    found = ((_BATCH.fullmatch(own.name), own) for own in (root / "_spark_metadata").iterdir())
    batches = sorted((int(match[1]), bool(match[2]), own) for match, own in found if match)
    start = max((number for number, is_compact, _ in batches if is_compact), default=0)
    listed: set[tuple[str, ...]] = set()
    for path in (own for number, _, own in batches if number >= start):
        for line in filter(bytes.strip, path.read_bytes().splitlines()[1:]):  # After the version.
            entry = _decoded(line, _SinkFile, path)
            (listed.discard if entry.action == "delete" else listed.add)(_tail(entry.path, root))
    return listed


def _tail(address: str, root: Path) -> tuple[str, ...]:
    """The folder may have been copied, so only a file's name and its partitions are compared."""
    parts = PurePosixPath(unquote(address)).parts
    start = len(parts) - 1
    while start > 0 and "=" in parts[start - 1] and parts[start - 1] != root.name:
        start -= 1
    return parts[start:]


def _outside_commits(folder: Path, members: list[Path]) -> list[Path]:
    """A job's files count if it lists them, or if its markers are gone, as after a vacuum."""
    commits = [_decoded(own.read_bytes(), _Commit, own) for own in folder.glob("_committed_*")]
    markers = (own.name for kind in ("_committed_*", "_started_*") for own in folder.glob(kind))
    jobs = {name.rpartition("_")[2] for name in markers}
    added = {PurePosixPath(name).name for commit in commits for name in commit.added}
    removed = {PurePosixPath(name).name for commit in commits for name in commit.removed}

    def is_left_over(name: str) -> bool:
        job = _JOB.search(name)
        return name in removed or (name not in added and (job[1] in jobs if job else bool(added)))

    return [member for member in members if is_left_over(member.name)]


def _decoded(text: bytes, kind: type[_Record], path: Path) -> _Record:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise AdgroveError(
            f"{path} should list the files that Spark committed, and is damaged ({error})."
        ) from None
