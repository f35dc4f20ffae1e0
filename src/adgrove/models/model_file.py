"""The model file: a versioned zip of JSON and arrays. Nothing in it is ever run."""

import io
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.forks import require_polars

Content = TypeVar("Content")

# Version 2 added what imported models need, and 3 the pair model. All that is new has defaults.
FORMAT_VERSION = 3
_FORMAT = "adgrove-model"
_LARGEST_BYTES = 16 * 2**30


class _Header(msgspec.Struct):
    format: str
    version: int
    content: msgspec.Raw


class Damaged(AdgroveError):
    def __init__(self, name: object, cause: object) -> None:
        super().__init__(f"{name} is damaged or is not an adgrove model file: {cause}.")


def pack(content: object) -> bytes:
    """Store a structure as JSON, with each array and frame in a member of its own."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def add(name: str, data: bytes) -> str:
            # A fixed date, so that equal models are equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
            return name

        def store(value: Any) -> str:
            member = io.BytesIO()
            if isinstance(value, pl.DataFrame):
                value.write_parquet(member)
                return add(f"{len(archive.filelist)}.parquet", member.getvalue())
            np.save(member, value, allow_pickle=False)
            return add(f"{len(archive.filelist)}.npy", member.getvalue())

        raw = msgspec.Raw(msgspec.json.encode(content, enc_hook=store))
        add("model.json", msgspec.json.encode(_Header(_FORMAT, FORMAT_VERSION, raw)))
    return buffer.getvalue()


def read_bytes(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise AdgroveError(f"Cannot read {path}: {error.strerror}.") from error


def unpack(data: bytes, kind: type[Content], name: object) -> Content:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.filelist) > _LARGEST_BYTES:
                raise Damaged(name, f"it unpacks to over {_LARGEST_BYTES // 2**30} GiB")
            header = msgspec.json.decode(archive.read("model.json"), type=_Header)
            if header.format != _FORMAT or header.version < 1:
                raise Damaged(name, "its format is unknown")
            if header.version > FORMAT_VERSION:
                raise AdgroveError(
                    f"{name} has model format {header.version}, which is newer than this adgrove "
                    f"reads ({FORMAT_VERSION}). Upgrade adgrove."
                )

            def load(wanted: type, member: str) -> Any:
                stream = io.BytesIO(archive.read(member))
                if wanted is pl.DataFrame:
                    require_polars()
                    return pl.read_parquet(stream)
                return np.require(np.load(stream, allow_pickle=False), requirements=["C", "W"])

            return msgspec.json.decode(header.content, type=kind, dec_hook=load)
    except AdgroveError:
        raise
    except _FAULTS as error:
        raise Damaged(name, str(error).strip("\"'.") or type(error).__name__) from error


# What the zip, NumPy and Parquet readers raise on altered bytes.
_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, msgspec.MsgspecError, pl.exceptions.PolarsError),
    *(KeyError, ValueError, EOFError, OSError, RuntimeError, MemoryError),
)
