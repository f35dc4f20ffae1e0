"""Running a whole job on a cluster.

One worker leads: it reads the files, hands out the pieces and gathers the result, so no rows pass
through the caller. Dask runs a lost piece again, and the whole job if the leader is lost.
"""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from adgrove.cluster.connecting import connected
from adgrove.cluster.dask_workers import DaskWorkers
from adgrove.errors import AdgroveError
from adgrove.runtime import progress
from adgrove.runtime.notes import gathered_notes, noted
from adgrove.runtime.workers import cluster
from adgrove.tables import Log, LogColumns, ReadOptions, Source, read_log
from adgrove.tables.formats.folders import for_other_processes, paths_in

Result = TypeVar("Result")


def on_log(
    work: Callable[[Log], Result],
    source: Source,
    columns: LogColumns,
    reading: ReadOptions,
    address: str | None,
) -> Result:
    """Read a log and work on it, here or on the cluster at `address`."""
    if address is None:
        return work(read_log(source, columns, reading, lazily=True))
    source = for_other_processes(paths_in(source)) or source
    if columns.outcomes is not None and (files := for_other_processes(paths_in(columns.outcomes))):
        columns = replace(columns, outcomes=files)
    with connected(address) as client:
        job = client.submit(_lead, lambda: on_log(work, source, columns, reading, None), pure=False)
        outcome: Returned[Result] = job.result()
    return outcome.unpacked()


def _lead(job: Callable[[], Result]) -> "Returned[Result]":
    import distributed

    worker, context = distributed.get_worker(), copy_context()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_abandoned(_: str, done: int, total: int) -> None:
        if done < total and task.state == "cancelled":  # Dask cannot stop a task that has begun.
            raise AdgroveError("The caller has left.")

    with distributed.worker_client() as client:
        context.run(cluster.set, DaskWorkers(client, worker.address))
        context.run(progress.listener.set, stop_if_abandoned)
        return context.run(returned_by, job)


@dataclass(frozen=True)
class Returned(Generic[Result]):
    """What a worker has for the caller: its notes, and a result or a refusal."""

    notes: list[str]
    value: Result | AdgroveError

    def unpacked(self) -> Result:
        noted(self.notes)
        if isinstance(self.value, AdgroveError):
            raise self.value
        return self.value


def returned_by(job: Callable[[], Result]) -> Returned[Result]:
    with gathered_notes() as notes:
        try:
            return Returned(notes, job())
        except AdgroveError as error:
            return Returned(notes, AdgroveError(str(error)))
