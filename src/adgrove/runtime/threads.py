"""Running kernels side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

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
