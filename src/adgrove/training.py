"""From a log to a policy, past the same guards that an evaluation has."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from adgrove.cluster.distributed_boosting import boosting_across_machines
from adgrove.cluster.jobs import on_log
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.evaluation.guards.checks import check_log
from adgrove.runtime.threads import thread_count
from adgrove.tables import Log, LogColumns, ReadOptions, Source, read_table
from adgrove.tables.logs.checked_columns import offers_of


def train(
    log: Source,
    offer: str = "offer",
    reward: str | None = None,
    propensity: str | None = None,
    ignore: Sequence[str] = (),
    *,
    eligible: str | None = None,
    visitor: str | None = None,
    time: str | None = None,
    impressions: str | None = None,
    id: str | Sequence[str] = (),
    outcomes: Source | None = None,
    empty_as_zero: bool = False,
    skip_empty: bool = False,
    keep: Sequence[str] = (),
    reading: ReadOptions = ReadOptions(),
    cluster: str | None = None,
    **settings: Any,
) -> Policy:
    """Fit a policy on every row of a log. `settings` are those of `Policy`.

    A column that seems to be recorded after the outcome is an error, unless it is in `ignore` or
    `keep`. `cluster` is the address of a Dask scheduler.
    """
    roles = offer, reward, propensity, eligible, visitor, time, ignore
    columns = LogColumns(*roles, impressions, id, outcomes, empty_as_zero, skip_empty)
    return train_from(log, columns, reading, keep, cluster, **settings)


def train_from(
    source: Source,
    columns: LogColumns,
    reading: ReadOptions,
    keep: Sequence[str],
    cluster: str | None,
    attribute_file: Path | None = None,
    **settings: Any,
) -> Policy:
    described = read_attributes(attribute_file, columns.offer, reading) if attribute_file else None

    def fit(log: Log) -> Policy | bytes:
        if described is not None:
            settings["attributes"] = {n: described[n] for n in log.offer_names if n in described}
            if not settings["attributes"]:
                raise AdgroveError(f"{attribute_file} describes none of the log's offers.")
        policy = _train_on(log, keep, **settings)
        return policy if cluster is None else policy.to_bytes()

    fitted = on_log(fit, source, columns, reading, cluster)
    threads = settings.get("threads", -1)
    return Policy.from_bytes(fitted, threads) if isinstance(fitted, bytes) else fitted


def _train_on(log: Log, keep: Sequence[str], **settings: Any) -> Policy:
    threads = thread_count(settings.get("threads", -1))
    Policy(log.offer_names, **settings)  # Refuses bad settings before the long work.
    checked = check_log(log, keep, settings.get("seed") or 0, threads)
    log = replace(
        checked.log if log.totals else log, propensities=checked.traffic.propensities.astype(float)
    )
    with boosting_across_machines() if settings.get("model") == "boosted" else nullcontext():
        return Policy.from_log(log, (checked.schema, checked.rows), **settings)


def read_attributes(
    source: Source, offer: str, reading: ReadOptions = ReadOptions()
) -> Mapping[str, Mapping[str, Any]]:
    """Read a table with one row for each offer."""
    table = read_table(source, expect=[offer], text=[offer, "offer"], options=reading)
    column = table.find(offer) or table.find("offer") or offer
    names, codes = offers_of(table, column)
    described: dict[str, Mapping[str, Any]] = {}
    for row, record in enumerate(table.frame.iter_rows(named=True)):
        del record[column]
        if described.setdefault(name := names[codes[row]], record) != record:
            raise AdgroveError(f"{table.where(row, column)}: {name!r} is described twice.")
    return described
