"""Machine operations that Numba does not offer: vector adds, wide masks, prefetch, bit scans.

Each is a plain Python function, which states its meaning and runs when the JIT is off, and an LLVM
form that kernels use. LLVM lowers the vectors to whatever the processor has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from adgrove.runtime.arrays import Array

MASK_WORDS = 16

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PAIR, _MASK = ir.VectorType(_I64, 2), ir.VectorType(_I64, MASK_WORDS)


def add_pair(pairs: Array, index: Any, first: Any, second: Any) -> None:
    """Add to both halves of row `index` of an int64 array with two columns."""
    pairs[index, 0] += first
    pairs[index, 1] += second


def split_mask(live: Array, top: Any, tests: Array, test: Any, flip: Any) -> int:
    """Leave in `live[top]` the bits that pass a test, and move the others to `live[top + 1]`.

    `flip` is 1 to negate the test. The result has a bit for each word of `live[top]` that is not
    empty, and above those a bit for each such word of `live[top + 1]`.
    """
    passing = ~tests[test] if flip else tests[test]
    live[top + 1] = live[top] & ~passing
    live[top] &= passing
    return sum(1 << int(word) for word in np.flatnonzero(live[top : top + 2]))


def prefetch(array: Array, index: Any) -> None:
    """Start loading row `index` of a contiguous array. The row need not exist."""


def lowest_bit(word: Any) -> int:
    """Return the position of the lowest set bit."""
    return (int(word) & -int(word)).bit_length() - 1


def _lowers(function: Callable[..., Any], result: Any) -> Callable[[Any], Any]:
    """Register code for `function`. It gets the builder, then rows' pointer makers and int64s."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typer(*arguments: Any) -> Any:
            contiguous = all(getattr(argument, "layout", "C") == "C" for argument in arguments)
            return result if contiguous else None

        typer.__wrapped__ = function  # type: ignore[attr-defined]
        type_callable(function)(lambda context: typer)

        @lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                _row_pointers(context.make_array(kind)(context, builder, value), kind, builder)
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands) or context.get_dummy_value()

        return emit

    return register


def _row_pointers(array: Any, kind: Any, builder: Any) -> Callable[[Any, Any], Any]:
    def pointer(index: Any, pointee: Any) -> Any:
        if isinstance(pointee, ir.VectorType):  # A vector is one whole row.
            return builder.gep(builder.bitcast(array.data, pointee.as_pointer()), [index])
        if kind.ndim == 2:
            index = builder.mul(index, builder.extract_value(array.shape, 1))
        return builder.bitcast(builder.gep(array.data, [index]), pointee.as_pointer())

    return pointer


def _vector(builder: Any, kind: Any, lanes: list[Any]) -> Any:
    vector = ir.Constant(kind, None)
    for position, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, _I32(position))
    return vector


@_lowers(add_pair, types.none)
def _add_pair(builder: Any, pairs: Any, index: Any, first: Any, second: Any) -> None:
    cell = pairs(index, _PAIR)
    total = builder.add(builder.load(cell, align=8), _vector(builder, _PAIR, [first, second]))
    builder.store(total, cell, align=8)


@_lowers(split_mask, types.int64)
def _split_mask(builder: Any, live: Any, top: Any, tests: Any, test: Any, flip: Any) -> Any:
    negation = _vector(builder, _MASK, [builder.neg(flip)] * MASK_WORDS)
    passing = builder.xor(builder.load(tests(test, _MASK), align=8), negation)
    rows = builder.load(live(top, _MASK), align=8)
    passed = builder.and_(rows, passing)
    occupied = _I64(0)
    for side, mask in enumerate([passed, builder.xor(rows, passed)]):
        builder.store(mask, live(builder.add(top, _I64(side)), _MASK), align=8)
        lanes = builder.icmp_unsigned("!=", mask, ir.Constant(_MASK, None))
        words = builder.zext(builder.bitcast(lanes, ir.IntType(MASK_WORDS)), _I64)
        occupied = builder.or_(occupied, builder.shl(words, _I64(MASK_WORDS * side)))
    return occupied


@_lowers(prefetch, types.none)
def _prefetch(builder: Any, array: Any, index: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, into_every_cache, as_data = _I32(0), _I32(3), _I32(1)
    builder.call(hint, [array(index, _I8), for_reading, into_every_cache, as_data])


@_lowers(lowest_bit, types.int64)
def _lowest_bit(builder: Any, word: Any) -> Any:
    return builder.cttz(word, ir.IntType(1)(0))
