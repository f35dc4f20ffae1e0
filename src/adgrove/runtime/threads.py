"""Running kernels side by side."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from adgrove.errors import AdgroveError
from adgrove.runtime.progress import tracked

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """Read `n_jobs` as scikit-learn does: None is 1, -1 is every core, and -2 all but one."""
    if n_jobs == 0:
        raise AdgroveError("The number of threads cannot be 0. Use -1 for every core.")
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) + 1 + n_jobs)


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, label: str | None = None
) -> list[Result]:
    """Return `work(item)` for each item, in order. With a label, report progress."""
    pool = ThreadPoolExecutor(threads) if min(threads, len(items)) > 1 else None
    try:
        results = pool.map(work, items) if pool else map(work, items)
        return list(tracked(results, label, len(items)) if label else results)
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


class _OneBlasThread(ContextDecorator):
    """Keeps BLAS to one thread, so that sums don't depend on the machine and threads don't pile up.

    The limit holds for the whole process, so it is lifted only when the last user leaves.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
                self._give_up_control()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()
                self._give_up_control()

    def _give_up_control(self) -> None:
        """threadpoolctl ignores all other threads until the one that set a limit leaves a block."""
        with self._libraries.limit(limits=None):
            pass


one_blas_thread = _OneBlasThread()
