"""Machine operations that Numba does not offer: vectors, wide masks, prefetch, bit scans.

Each is a plain Python function, which states its meaning and runs when the JIT is off, and an LLVM
form that kernels use. LLVM lowers the vectors to whatever the processor has.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from adgrove.runtime.arrays import Array
from adgrove.trees.lowering import I8, I32, I64, lowers, repeated, vector

MASK_WORDS = 16  # A table of masks has so many columns, or else one.
LANES = 16
TALLIED_ROWS, TALLIED_WORDS, TALLY_DIGITS = 15, 8, 4

_PAIR = ir.VectorType(I64, 2)
_ROWS, _BYTES = ir.VectorType(I32, LANES), ir.VectorType(I8, LANES)
_WORDS = ir.VectorType(I64, TALLIED_WORDS)


def add_pair(pairs: Array, index: Any, first: Any, second: Any) -> None:
    """Add to both halves of row `index` of an int64 array with two columns."""
    pairs[index, 0] += first
    pairs[index, 1] += second


def add_bits(lanes: Array, group: Any, word: Any, amount: Any) -> None:
    """Add `amount` to each of the `group`-th 64 integers whose bit is set in `word`."""
    for lane in range(64):
        lanes[64 * group + lane] += amount * (int(word) >> lane & 1)


def tally_bits(digits: Array, bit_rows: Array, word: Any, rows: Array, start: Any) -> None:
    """Count how many of the TALLIED_ROWS rows from `rows[start]` have each bit of their
    TALLIED_WORDS words from `word`. Write the counts' binary digits, one to a row of `digits`.

    The last TALLIED_WORDS of `bit_rows` are blank, and fill in past the end of `rows`.
    """
    digits[:] = 0
    for row in rows[start : start + TALLIED_ROWS]:
        carry = bit_rows[row:].ravel()[word : word + TALLIED_WORDS]
        for digit in digits:
            digit[:], carry = digit ^ carry, digit & carry


def copy_chosen(target: Array, at: Any, source: Array, start: Any, chosen: Any) -> int:
    """Of the LANES uint32 from `source[start]`, copy to `target[at]` those whose bit is set in
    `chosen`, and count them. The rest of the LANES places from `target[at]` are overwritten."""
    lanes = [start + lane for lane in range(LANES) if chosen >> lane & 1]
    target[at : at + LANES] = np.append(source[lanes], np.zeros(LANES - len(lanes), np.uint32))
    return len(lanes)


def bits_of_rows(bitset: Array, rows: Array, start: Any) -> int:
    """Return the bits, in a bitset of bytes, of the LANES rows from `rows[start]`.

    It is quicker if all lie shortly after the first.
    """
    own = rows[start : start + LANES]
    return sum(int(bitset[row >> 3] >> (row & 7) & 1) << lane for lane, row in enumerate(own))


def bins_within(bins: Array, rows: Array, start: Any, low: Any, high: Any) -> int:
    """Return a bit for each of the LANES rows from `rows[start]`: whether low < its bin <= high."""
    own = rows[start : start + LANES]
    return sum(int(low < bins[row] <= high) << lane for lane, row in enumerate(own))


def blend_masks(masks: Array, target: Any, tests: Array, test: Any, yes: Any, no: Any) -> int:
    """Take each bit of `masks[target]` from `masks[yes]` if it is set in `tests[test]`, and else
    from `masks[no]`. Return 0 only if those two masks are equal."""
    masks[target] = (masks[yes] & tests[test]) | (masks[no] & ~tests[test])
    return int((masks[yes] != masks[no]).any())


def flip_mask(targets: Array, target: Any, masks: Array, mask: Any) -> None:
    """Flip the bits of `targets[target]` that are set in `masks[mask]`."""
    targets[target] ^= masks[mask]


def prefetch(array: Array, index: Any) -> None:
    """Start loading row `index` of a contiguous array. The row need not exist."""


def lowest_bit(word: Any) -> int:
    """Return the position of the lowest set bit."""
    return (int(word) & -int(word)).bit_length() - 1


def _load_rows(builder: Any, rows: Any, start: Any) -> Any:
    """Load LANES uint32. In a bitset, they may start at any byte."""
    return builder.load(builder.bitcast(rows(start, I32), _ROWS.as_pointer()), align=1)


def _look_up(builder: Any, table: Any, rows: Any, start: Any, shift: int) -> Any:
    """Load the byte `table[row >> shift]` for each of LANES rows."""
    found = []
    for lane in range(LANES):
        row = builder.zext(builder.load(rows(builder.add(start, I64(lane)), I32)), I64)
        found.append(builder.load(table(builder.lshr(row, I64(shift)), I8)))
    return vector(builder, _BYTES, found)


def _for_each_width(builder: Any, masks: Any) -> Iterator[Any]:
    """Yield each type that a mask may have, while the builder is in the branch for that type."""
    with builder.if_else(builder.icmp_signed("==", masks.width, I64(1))) as branches:
        for branch, words in zip(branches, (1, MASK_WORDS), strict=True):
            with branch:
                yield ir.VectorType(I64, words)


def _as_bits(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(truths.type.count)), I64)


@lowers(add_pair, types.none)
def _add_pair(builder: Any, pairs: Any, index: Any, first: Any, second: Any) -> None:
    cell = pairs(index, _PAIR)
    total = builder.add(builder.load(cell, align=8), vector(builder, _PAIR, [first, second]))
    builder.store(total, cell, align=8)


@lowers(add_bits, types.none)
def _add_bits(builder: Any, lanes: Any, group: Any, word: Any, amount: Any) -> None:
    kind = ir.VectorType(lanes.element, 64)
    before = builder.load(lanes(group, kind), align=1)
    after = builder.add(before, repeated(builder, kind, builder.trunc(amount, kind.element)))
    chosen = builder.bitcast(word, ir.VectorType(ir.IntType(1), 64))
    builder.store(builder.select(chosen, after, before), lanes(group, kind), align=1)


@lowers(tally_bits, types.none)
def _tally_bits(builder: Any, digits: Any, bit_rows: Any, word: Any, rows: Any, start: Any) -> None:
    blank, terms = builder.sub(bit_rows.length, I64(TALLIED_WORDS)), []
    for lane in range(TALLIED_ROWS):
        at = builder.add(start, I64(lane))
        row = builder.zext(builder.load(rows(at, I32)), I64)
        row = builder.select(builder.icmp_signed("<", at, rows.length), row, blank)
        first = builder.gep(bit_rows(row, I64), [word])
        terms.append(builder.load(builder.bitcast(first, _WORDS.as_pointer()), align=8))
    for digit in range(TALLY_DIGITS):  # Full adders, whose carries are the next digit's terms.
        total, carries = terms[0], []
        for first, second in zip(terms[1::2], terms[2::2], strict=True):
            either = builder.xor(first, second)
            carries.append(builder.or_(builder.and_(first, second), builder.and_(either, total)))
            total = builder.xor(total, either)
        builder.store(total, digits(I64(digit), _WORDS), align=8)
        terms = carries


@lowers(copy_chosen, types.int64)
def _copy_chosen(builder: Any, target: Any, at: Any, source: Any, start: Any, chosen: Any) -> Any:
    kind, mask = _ROWS, ir.VectorType(ir.IntType(1), LANES)
    name = f"llvm.experimental.vector.compress.v{LANES}i32"
    compress = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind, mask, kind]), name
    )
    lanes = _load_rows(builder, source, start)
    chosen = builder.trunc(chosen, ir.IntType(LANES))
    packed = builder.call(compress, [lanes, builder.bitcast(chosen, mask), kind(ir.Undefined)])
    builder.store(packed, builder.bitcast(target(at, I32), kind.as_pointer()), align=4)
    return builder.zext(builder.ctpop(chosen), I64)


@lowers(bits_of_rows, types.int64)
def _bits_of_rows(builder: Any, bitset: Any, rows: Any, start: Any) -> Any:
    own = _load_rows(builder, rows, start)
    first = builder.and_(builder.extract_element(own, I32(0)), I32(-8))
    byte = builder.zext(builder.lshr(first, I32(3)), I64)
    ahead = builder.sub(own, repeated(builder, _ROWS, first))
    far = _as_bits(builder, builder.icmp_unsigned(">=", ahead, _ROWS([32 * LANES] * LANES)))
    fits = builder.icmp_signed("<=", builder.add(byte, I64(4 * LANES)), bitset.length)
    bits = cgutils.alloca_once(builder, _ROWS)
    with builder.if_else(builder.and_(fits, builder.icmp_signed("==", far, I64(0)))) as cases:
        with cases[0]:  # One load holds all their bits, and one shuffle finds them.
            window = _load_rows(builder, bitset, byte)
            words = builder.lshr(ahead, _ROWS([5] * LANES))
            picks = (builder.extract_element(words, I32(lane)) for lane in range(LANES))
            found = vector(builder, _ROWS, [builder.extract_element(window, at) for at in picks])
            builder.store(builder.lshr(found, builder.and_(ahead, _ROWS([31] * LANES))), bits)
        with cases[1]:
            found = builder.zext(_look_up(builder, bitset, rows, start, 3), _ROWS)
            builder.store(builder.lshr(found, builder.and_(own, _ROWS([7] * LANES))), bits)
    return _as_bits(builder, builder.trunc(builder.load(bits), ir.VectorType(ir.IntType(1), LANES)))


@lowers(bins_within, types.int64)
def _bins_within(builder: Any, bins: Any, rows: Any, start: Any, low: Any, high: Any) -> Any:
    found = _look_up(builder, bins, rows, start, 0)
    low, high = (repeated(builder, _BYTES, builder.trunc(end, I8)) for end in (low, high))
    above, below = builder.icmp_unsigned(">", found, low), builder.icmp_unsigned("<=", found, high)
    return _as_bits(builder, builder.and_(above, below))


@lowers(blend_masks, types.int64)
def _blend_masks(
    builder: Any, masks: Any, target: Any, tests: Any, test: Any, yes: Any, no: Any
) -> Any:
    differs = cgutils.alloca_once(builder, I64)
    for kind in _for_each_width(builder, masks):
        failing = builder.load(masks(no, kind), align=8)
        differing = builder.xor(builder.load(masks(yes, kind), align=8), failing)
        changed = builder.and_(differing, builder.load(tests(test, kind), align=8))
        builder.store(builder.xor(failing, changed), masks(target, kind), align=8)
        builder.store(
            _as_bits(builder, builder.icmp_unsigned("!=", differing, kind(None))), differs
        )
    return builder.load(differs)


@lowers(flip_mask, types.none)
def _flip_mask(builder: Any, targets: Any, target: Any, masks: Any, mask: Any) -> None:
    for kind in _for_each_width(builder, masks):
        before, flips = (
            builder.load(at, align=8) for at in (targets(target, kind), masks(mask, kind))
        )
        builder.store(builder.xor(before, flips), targets(target, kind), align=8)


@lowers(prefetch, types.none)
def _prefetch(builder: Any, array: Any, index: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, into_every_cache, as_data = I32(0), I32(3), I32(1)
    builder.call(hint, [array(index, I8), for_reading, into_every_cache, as_data])


@lowers(lowest_bit, types.int64)
def _lowest_bit(builder: Any, word: Any) -> Any:
    return builder.cttz(word, ir.IntType(1)(0))
