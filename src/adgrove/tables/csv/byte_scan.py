"""One quick pass over a block's bytes, for what Polars' parser would not report."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adgrove.runtime.jit import inlined, lean_kernel

_TAB, _NEWLINE, _RETURN, _SPACE, _QUOTE, _APOSTROPHE, _DASH, _ZERO, _NINE = map(
    np.uint8, b"\t\n\r \"'-09"
)
_LAST_ASCII = np.uint8(127)
_RUN = 256


class ByteScan(NamedTuple):
    zero_led: int
    """Cells that start with a zero and another digit."""
    untidy: bool
    """Whether any cell may need trimming, be a blank such as `--`, or have a formula guard."""


def scan_bytes(data: bytes, separator: str) -> ByteScan:
    # The kernel sees each byte between its neighbors, which the first and last lack.
    pieces = (b"\n" + data[:2], data, data[-2:] + b"\n") if len(data) > 1 else (b"\n%b\n" % data,)
    counts = [_count(np.frombuffer(piece, np.uint8), np.uint8(ord(separator))) for piece in pieces]
    return ByteScan(sum(zeros for zeros, _ in counts), any(untidy for _, untidy in counts))


@lean_kernel
def _count(text: NDArray[np.uint8], separator: np.uint8) -> tuple[int, bool]:
    zero_led, untidy = 0, False
    for start in range(0, len(text) - 2, _RUN):
        run = text[start : start + _RUN + 2]
        # Sums of one byte let the loop take a whole register of bytes at a time.
        zeros, oddities = np.uint8(0), np.uint8(0)
        for at in range(len(run) - 2):
            before, byte, after = run[at], run[at + 1], run[at + 2]
            first, last = _is_edge(before, separator), _is_edge(after, separator)
            padded = first & (byte == _ZERO) & (after >= _ZERO) & (after <= _NINE)
            blank = (byte == _SPACE) | ((byte == _TAB) & (separator != _TAB)) | (byte > _LAST_ASCII)
            marked = (byte == _APOSTROPHE) | ((byte == _DASH) & (after == _DASH))
            zeros = np.uint8(zeros + np.uint8(padded))
            oddities = np.uint8(oddities | np.uint8((blank & (first | last)) | (marked & first)))
        zero_led += int(zeros)
        untidy |= bool(oddities)
    return zero_led, untidy


@inlined
def _is_edge(byte: np.uint8, separator: np.uint8) -> np.bool_:
    return np.bool_((byte == separator) | (byte == _NEWLINE) | (byte == _RETURN) | (byte == _QUOTE))
