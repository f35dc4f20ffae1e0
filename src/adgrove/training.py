"""From a log to a policy, past the same guards that an evaluation has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.evaluation.guards import check_log
from adgrove.runtime.threads import thread_count
from adgrove.tables import Log, LogColumns, ReadOptions, Source, read_log, read_table
from adgrove.tables.outcomes import offers_of


def train(
    log: Source,
    offer: str = "offer",
    reward: str = "reward",
    propensity: str | None = None,
    ignore: Sequence[str] = (),
    *,
    keep: Sequence[str] = (),
    reading: ReadOptions = ReadOptions(),
    **settings: Any,
) -> Policy:
    """Fit a policy on every row of a log. `settings` are those of `Policy`.

    A column that seems to be recorded after the outcome is an error, unless it is in `ignore` or
    `keep`.
    """
    columns = LogColumns(offer, reward, propensity, ignore=ignore)
    return train_on(read_log(log, columns, reading), keep, **settings)


def train_on(log: Log, keep: Sequence[str] = (), **settings: Any) -> Policy:
    threads = thread_count(settings.get("threads", -1))
    Policy(log.offer_names, **settings)  # Refuses bad settings before the long work.
    checked = check_log(log, keep, settings.get("seed") or 0, threads)
    log = replace(log, propensities=checked.traffic.propensities.astype(float))
    return Policy.from_log(log, (checked.schema, checked.rows), **settings)


def read_attributes(
    source: Source, offer: str, offers: Sequence[str] | None, reading: ReadOptions = ReadOptions()
) -> Mapping[str, Mapping[str, Any]]:
    """Read a table with one row for each offer. Rows for any but `offers` are passed over."""
    table = read_table(source, expect=[offer], text=[offer, "offer"], options=reading)
    column = table.find(offer) or table.find("offer") or offer
    names, codes = offers_of(table, column)
    described: dict[str, Mapping[str, Any]] = {}
    for row, record in enumerate(table.frame.iter_rows(named=True)):
        del record[column]
        if described.setdefault(name := names[codes[row]], record) != record:
            raise AdgroveError(f"{table.where(row, column)}: {name!r} is described twice.")
    if offers is None:
        return described
    known = {name: described[name] for name in offers if name in described}
    if not known:
        raise AdgroveError(f"{table.name} describes none of the log's offers.")
    return known
