"""The decorators that compile hot loops.

Kernels are serial and release the GIL, and `threads.in_threads` runs them side by side: Numba's
own `parallel=True` is safe neither after a fork nor when two threads call in.

Numba notices a change only in a kernel's own file, and would keep stale callees and constants from
other files. So the cache folder is named after all the source in the subpackage, and a kernel may
use only its own subpackage, `runtime`, and those in `_CALLED_BY`.
"""

import functools
import gc
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCE = Path(__file__).parents[1]
_CALLED_BY = {"allocation": ("budgets",), "engine": ("budgets", "explore"), "trees": ("features",)}
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Lets sums vectorize, and unlike full fast-math keeps NaN, which marks a missing value.
_REORDER_SUMS = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code for later runs."""
    return _cached(numba.njit(**_OPTIONS)(function), function)


def summing_kernel(function: Function) -> Function:
    """Like `kernel`, for loops of floating-point sums that may be added up in any order."""
    return _cached(numba.njit(fastmath=_REORDER_SUMS, **_OPTIONS)(function), function)


def lean_kernel(function: Function) -> Function:
    """Like `kernel`, for code that makes no arrays. It skips reference counts, which are atomic,
    slow down every slice and helper call, and make threads fight over the arrays that they share.
    """
    return _cached(numba.njit(_nrt=False, **_OPTIONS)(function), function)


def inlined(function: Function) -> Function:
    """Mark a small helper that only kernels call."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


def part(function: Function) -> Function:
    """Like `kernel`, for code that only kernels call. It is quicker to compile, since it gets no
    entry from Python, which for a tuple of many arrays is most of its code.
    """
    return cast(Function, numba.njit(_nrt=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def summing_part(function: Function) -> Function:
    """Like `lean_part`, with sums in any order."""
    lean = {"_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(fastmath=_REORDER_SUMS, **lean, **_OPTIONS)(function))


def lean_part(function: Function) -> Function:
    """Like `lean_kernel`, for code that only kernels call, and too large to inline."""
    return cast(Function, numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function))


def undispatched(compiled: Function) -> Function:
    """Wrap a kernel that gets the same types on every call, to skip working them out each time.

    For named tuples of many arrays, that takes longer than a small kernel runs.
    """
    if numba.config.DISABLE_JIT:
        return compiled
    entry_point = None

    def call(*arguments: Any) -> Any:
        nonlocal entry_point
        if entry_point is None:
            entry_point = cast(Any, compiled).compile(tuple(map(numba.typeof, arguments)))
        return entry_point(*arguments)

    return cast(Function, call)


def _cached(compiled: Any, function: Function) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    users_folder = numba.config.CACHE_DIR
    root = Path(users_folder or platformdirs.user_cache_dir("adgrove"))
    numba.config.CACHE_DIR = str(root / _source_digest(function.__module__.split(".")[1]))
    try:
        compiled.enable_caching()
    except RuntimeError:
        _warn_of_no_cache()
    numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


@functools.cache
def _warn_of_no_cache() -> None:
    logging.getLogger("adgrove").warning(
        "No cache folder can be written, so kernels are compiled on every run. Set "
        "NUMBA_CACHE_DIR to a folder that can be."
    )


@functools.cache
def _source_digest(package: str) -> str:
    packages = (package, "runtime", *_CALLED_BY.get(package, ()))
    paths = sorted(path for name in packages for path in (_SOURCE / name).rglob("*.py"))
    source = b"".join(path.read_bytes() for path in paths)
    return f"{package}-{hashlib.sha256(source).hexdigest()[:12]}"


class _WhileCompiling(event.Listener):  # type: ignore[misc]
    """Explains the wait of a first run, and shortens it by pausing the garbage collector.

    Numba compiles under one lock, and a kernel's callees within it.
    """

    def __init__(self) -> None:
        self._has_begun, self._depth, self._was_collecting = False, 0, False

    def on_start(self, compiling: Any) -> None:
        if not self._depth:
            self._was_collecting = gc.isenabled()
            gc.disable()
        self._depth += 1
        compiled = compiling.data["dispatcher"]
        is_kept = compiled.__module__.startswith("adgrove.") and compiled.stats.cache_path
        if is_kept and not self._has_begun:
            self._has_begun = True
            logging.getLogger("adgrove").info(
                "Compiling kernels for this machine. This happens once, and the result is cached."
            )

    def on_end(self, compiling: Any) -> None:
        self._depth -= 1
        if not self._depth and self._was_collecting:
            gc.enable()


event.register("numba:compile", _WhileCompiling())
