"""From a log to a policy, past the same guards that an evaluation has."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from adgrove.cluster.distributed_boosting import boosting_across_machines
from adgrove.cluster.jobs import on_log
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.profit import profit_of
from adgrove.evaluation.guards.checks import check_log
from adgrove.runtime.threads import thread_count
from adgrove.tables import Log, LogColumns, ReadOptions, Source, read_table
from adgrove.tables.logs.checked_columns import offers_of
from adgrove.tables.logs.impressions import RowTotals

_MOST_SHOWINGS = 1e15  # Of an offer, so that their sum fits 64 bits.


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
    """Fit a policy on a log. `settings` are those of `Policy`, such as `cost` and `value`.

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
    profit_of(log, settings.get("cost") or {}, settings.get("value", 1.0))
    Policy(log.offer_names, **settings)  # Refuses bad settings before the long work.
    checked = check_log(log, keep, settings.get("seed") or 0, threads)
    rows, traffic, exposures, contexts = checked.rows, checked.traffic, None, log.contexts
    rewards, to_fit = traffic.rewards, checked.to_fit
    if log.totals or to_fit.rows is not None or to_fit.periods is not None:
        index, traffic = to_fit.among(traffic, np.arange(len(traffic)))
        seen = checked.observations(index, traffic)
        rows, rewards, exposures = seen.rows, seen.rewards, seen.exposures
        if isinstance(contexts, pl.DataFrame) and contexts.width:
            contexts = pl.DataFrame() if log.totals else contexts[index]
    fitted = replace(
        log,
        contexts=contexts,
        eligible=traffic.eligible,
        offers=traffic.offers.astype(np.int32),
        rewards=rewards.astype(float),
        propensities=traffic.propensities.astype(float),
    )
    with boosting_across_machines() if settings.get("model") == "boosted" else nullcontext():
        policy = Policy.from_log(fitted, (checked.schema, rows), exposures, **settings)
    return _with_showings(policy, log, log.totals) if log.totals else policy


def _with_showings(policy: Policy, log: Log, totals: RowTotals) -> Policy:
    """Make a model that was fitted on rows' rates one of single showings, and count those."""
    learned = policy.shelf().learned
    rates = learned.model.rates
    counts = np.bincount(log.offers, totals.impressions, len(rates.rows))
    rates = replace(rates, rows=np.minimum(counts, _MOST_SHOWINGS).astype(np.int64))
    model = replace(learned.model, rates=rates)
    if totals.are_clicks and not model.are_clicks:
        rates = replace(rates, mean=rates.mean.clip(0, 1))
        model = replace(model, rates=rates, are_clicks=True, fitted_on_rates=True)
    return policy.with_learned(replace(learned, model=model))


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
