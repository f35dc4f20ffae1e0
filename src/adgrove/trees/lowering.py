"""Giving a Python function a form in LLVM's instructions, which kernels then use in its place."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def lowers(function: Callable[..., Any], result: Any) -> Callable[[Any], Any]:
    """Register code for `function`. It gets the builder, then rows' pointer makers and int64s."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typer(*arguments: Any) -> Any:
            is_supported = all(
                argument.layout == "C" or (argument.ndim, argument.dtype) == (1, types.uint8)
                for argument in arguments
                if isinstance(argument, types.Array)
            )
            return result if is_supported else None

        typer.__wrapped__ = function  # type: ignore[attr-defined]
        type_callable(function)(lambda context: typer)

        @lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                _RowPointers(context.make_array(kind)(context, builder, value), kind, builder)
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands) or context.get_dummy_value()

        return emit

    return register


class _RowPointers:
    """Makes pointers to the rows of an array."""

    def __init__(self, array: Any, kind: Any, builder: Any) -> None:
        self._array, self._dimensions, self._builder = array, kind.ndim, builder
        self._is_strided = kind.layout == "A"
        self.length = builder.extract_value(array.shape, 0)
        self.width = builder.extract_value(array.shape, kind.ndim - 1)
        self.element = ir.IntType(kind.dtype.bitwidth)

    def __call__(self, index: Any, pointee: Any) -> Any:
        array, builder = self._array, self._builder
        if self._is_strided:  # A column of bytes.
            offset = builder.mul(index, builder.extract_value(array.strides, 0))
            return builder.gep(builder.bitcast(array.data, I8.as_pointer()), [offset])
        if isinstance(pointee, ir.VectorType):  # A vector is one whole row.
            return builder.gep(builder.bitcast(array.data, pointee.as_pointer()), [index])
        if self._dimensions == 2:
            index = builder.mul(index, builder.extract_value(array.shape, 1))
        return builder.bitcast(builder.gep(array.data, [index]), pointee.as_pointer())


def repeated(builder: Any, kind: Any, lane: Any) -> Any:
    first, zeros = (
        vector(builder, kind, [lane]),
        ir.Constant(ir.VectorType(I32, kind.count), None),
    )
    return builder.shuffle_vector(first, first, zeros)


def vector(builder: Any, kind: Any, lanes: list[Any]) -> Any:
    built = ir.Constant(kind, None)
    for position, lane in enumerate(lanes):
        built = builder.insert_element(built, lane, I32(position))
    return built
