"""Boosting across machines, by XGBoost's own Dask training."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from operator import getitem
from typing import Any

import numpy as np
from scipy import sparse

from adgrove.cluster.dask_workers import DaskWorkers
from adgrove.errors import AdgroveError
from adgrove.features import AnyRows
from adgrove.importing.margins import margin_ensemble
from adgrove.models.boosted import DRAWN_SHARE, Lesson, shared_booster
from adgrove.runtime.arrays import Bools, Ints
from adgrove.runtime.extras import import_extra
from adgrove.runtime.workers import cluster
from adgrove.trees.boosting import Boosted, Boosting
from adgrove.trees.scoring import Scorer

PEER_SECONDS = 120  # XGBoost does not always notice that the worker it waits for has died.
_CELLS_IN_CHUNK = 16_000_000
_ATTEMPTS = 3


@contextmanager
def boosting_across_machines() -> Iterator[None]:
    """Within a job on a cluster, let XGBoost grow the trees that all offers share."""
    workers = cluster.get()
    token = shared_booster.set(
        partial(_boost, workers) if isinstance(workers, DaskWorkers) else None
    )
    try:
        yield
    finally:
        shared_booster.reset(token)


def _boost(workers: DaskWorkers, lesson: Lesson, plan: Boosting, held: Bools | None) -> Boosted:
    import_extra("xgboost", "cluster")
    booster, rows = _retried(partial(_train, workers, lesson, plan, held)), lesson.rows
    best = booster if held is None else booster[: booster.best_iteration + 1]
    trees = margin_ensemble(best, rows.number_count, rows.flag_count, sparse=True, base=0.0)
    scorer, margins = Scorer(trees), lesson.offsets.copy()
    for run, part in rows.parts():
        margins[run] += scorer.score(part)[:, 0]
    return Boosted(replace(trees, column_gains=_gains(best, len(trees.column_gains))), margins)


def _retried(train: Callable[[], Any]) -> Any:
    """XGBoost gives up when it loses a worker, with whichever error it meets first."""
    for _ in range(_ATTEMPTS):
        try:
            return train()
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".:")
    raise AdgroveError(
        f"XGBoost failed {_ATTEMPTS} times on the cluster ({cause}). The scheduler and every "
        "worker need adgrove's cluster extra, and must reach each other on any port."
    )


def _train(workers: DaskWorkers, lesson: Lesson, plan: Boosting, held: Bools | None) -> Any:
    from distributed.comm.addressing import get_address_host
    from xgboost import dask as xgboost
    from xgboost.collective import Config

    rows, growth, client = lesson.rows, lesson.growth, workers.client
    parameters = {
        "objective": "binary:logistic" if plan.logistic else "reg:squarederror",
        "tree_method": "hist",
        "eta": plan.learning_rate,
        "max_depth": growth.max_depth,
        "min_child_weight": growth.min_hessian if plan.logistic else growth.min_rows,
        "lambda": growth.reg_lambda,
        "colsample_bynode": DRAWN_SHARE,
        "seed": lesson.seed % 2**31,
    }
    client.run(_load_xgboost)  # So that the workers join at nearly the same moment.
    with ExitStack() as offers:

        def matrix(index: Ints, **more: Any) -> Any:
            numbers, targets, offsets = _spread(workers, lesson, index, offers)
            return xgboost.DaskQuantileDMatrix(
                client, numbers, targets, base_margin=offsets, **more
            )

        learned = matrix(np.arange(len(rows)) if held is None else np.flatnonzero(~held))
        checks = [] if held is None else [(matrix(np.flatnonzero(held), ref=learned), "held")]
        _free_lost_locks(client)
        # Left alone, XGBoost listens on the outward address even of a cluster on loopback.
        host = get_address_host(client.scheduler_info()["address"])
        return xgboost.train(
            client,
            parameters,
            learned,
            plan.rounds,
            evals=checks,
            early_stopping_rounds=plan.patience if checks else None,
            verbose_eval=False,
            coll_cfg=Config(
                tracker_host_ip=host, tracker_timeout=PEER_SECONDS, timeout=PEER_SECONDS
            ),
        )["booster"]


def _load_xgboost() -> None:
    import_module("xgboost.dask")


def _free_lost_locks(client: Any) -> None:
    """XGBoost locks its workers by address, for good if the leader that holds the lock dies."""

    def free(dask_scheduler: Any) -> None:
        locks = dask_scheduler.extensions["multi_locks"]
        for holder, names in list(locks.requests.items()):
            if any("://" in str(name) and name not in dask_scheduler.workers for name in names):
                locks.release(holder)

    client.run_on_scheduler(free)


def _spread(workers: DaskWorkers, lesson: Lesson, index: Ints, offers: ExitStack) -> list[Any]:
    """Deal rows out to the workers, as Dask arrays of their columns, targets and offsets."""
    arrays: Any = import_module("dask.array")
    rows, places = lesson.rows, list(workers.client.nthreads())
    cells = len(index) * (rows.number_count + len(rows.flags) // len(rows) + 1)
    count = min(len(index), len(places) * (1 + cells // (_CELLS_IN_CHUNK * len(places))))
    whole = offers.enter_context(workers.offered(lesson))
    chunks: list[list[Any]] = [[], [], []]
    for turn, own in enumerate(np.array_split(index, count)):
        place = places[turn % len(places)]
        made = workers.submit(place, _as_matrix, workers.beside_leader(_cut, whole, own))
        shapes = [(len(own), rows.number_count + rows.flag_count), (len(own),), (len(own),)]
        for at, shape in enumerate(shapes):
            part = workers.submit(place, getitem, made, at)
            chunks[at].append(arrays.from_delayed(part, shape, np.float32))
    return [arrays.concatenate(own) for own in chunks]


def _cut(lesson: Lesson, index: Ints) -> Lesson:
    parts = lesson.rows.take(index), lesson.targets[index], lesson.offsets[index]
    return Lesson(*parts, lesson.growth, lesson.seed)


def _as_matrix(lesson: Lesson) -> tuple[Any, Any, Any]:
    return _sparse(lesson.rows), lesson.targets.astype("f4"), lesson.offsets.astype("f4")


def _sparse(encoded: AnyRows) -> Any:
    """Every number is an entry, zeros too, since XGBoost reads what is absent as missing."""
    rows = encoded.in_memory()
    present = ~np.isnan(rows.numbers)
    starts = np.append(0, np.cumsum(present.sum(axis=1)))
    entries = rows.numbers[present], np.nonzero(present)[1], starts
    numbers = sparse.csr_matrix(entries, shape=rows.numbers.shape)
    return sparse.hstack([numbers, sparse.csr_matrix(rows.flag_matrix())], "csr")


def _gains(booster: Any, columns: int) -> Any:
    gains = np.zeros(columns)
    for name, gain in booster.get_score(importance_type="total_gain").items():
        gains[int(name.removeprefix("f"))] = gain
    return gains
