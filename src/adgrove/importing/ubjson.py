"""Universal Binary JSON, as far as XGBoost writes it. Typed arrays come back as NumPy's."""

import io
import struct
from typing import Any

import numpy as np

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def decode(data: bytes) -> Any:
    """Raise ValueError if the bytes are anything else."""
    stream = io.BytesIO(data)
    return _value(stream, _take(stream, 1))


def _take(stream: io.BytesIO, size: int) -> bytes:
    if len(data := stream.read(size)) != size:
        raise ValueError("it ends too soon")
    return data


def _format(marker: bytes) -> str:
    if marker not in _NUMBERS:
        raise ValueError("it is not valid UBJSON")
    return _NUMBERS[marker]


def _number(stream: io.BytesIO, marker: bytes) -> Any:
    layout = _format(marker)
    return struct.unpack(layout, _take(stream, struct.calcsize(layout)))[0]


def _text(stream: io.BytesIO, length_marker: bytes) -> str:
    return _take(stream, _number(stream, length_marker)).decode()


def _value(stream: io.BytesIO, marker: bytes) -> Any:
    if marker == b"{":
        members = {}
        while (marker := _take(stream, 1)) != b"}":
            key = _text(stream, marker)
            members[key] = _value(stream, _take(stream, 1))
        return members
    if marker == b"[":
        return _array(stream)
    if marker == b"S":
        return _text(stream, _take(stream, 1))
    return _CONSTANTS[marker] if marker in _CONSTANTS else _number(stream, marker)


def _array(stream: io.BytesIO) -> Any:
    marker = _take(stream, 1)
    if marker == b"$":
        kind = np.dtype(_format(_take(stream, 2)[:1]))
        return np.frombuffer(_take(stream, kind.itemsize * _number(stream, _take(stream, 1))), kind)
    if marker == b"#":
        return [_value(stream, _take(stream, 1)) for _ in range(_number(stream, _take(stream, 1)))]
    items = []
    while marker != b"]":
        items.append(_value(stream, marker))
        marker = _take(stream, 1)
    return items
