"""Scoring files of visitors, a part at a time, here or on a cluster."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from adgrove.cluster.connecting import connected
from adgrove.cluster.jobs import Returned, returned_by
from adgrove.engine.offer_list import Named
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Floats
from adgrove.runtime.notes import noted
from adgrove.runtime.scratch import joined
from adgrove.runtime.workers import in_order
from adgrove.tables import ReadOptions, Table, offer_name
from adgrove.tables.formats.folders import Files, files_of, for_other_processes
from adgrove.tables.logs.eligible_column import read_eligible, values_of

_ROWS_AT_ONCE = 2_000
_NAMES_TO_GLANCE_AT = 2_000


def predict_files(
    policy: Policy, paths: list[Path], reading: ReadOptions, cluster: str | None = None
) -> Floats:
    """Return rows x offers, in the files' order. A large result is mapped from disk."""
    if cluster is None:
        parts = policy.schema.read_in_parts(paths, reading)
        return joined(map(policy.predict, parts), len(policy.offers))
    return joined(_on_cluster(policy, paths, reading, cluster), len(policy.offers))


def best_candidates(
    policy: Policy, paths: list[Path], reading: ReadOptions, column: str
) -> pl.DataFrame:
    """Return each row's best of the candidates that `column` lists, and its expected reward."""
    # Names show which separators are no part of a name. A sample of a catalog does that too.
    offers = tuple(map(offer_name, policy.offers[:_NAMES_TO_GLANCE_AT]))
    found = [pl.DataFrame(schema={"best_offer": pl.String, "score": pl.Float64})]
    for table in policy.schema.read_in_parts(paths, reading, column):
        for start in range(0, table.frame.height, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, table.frame.height))
            found.append(_best_in(table.take(rows), policy, column, offers))
    return pl.concat(found)


def _best_in(table: Table, policy: Policy, column: str, offers: tuple[str, ...]) -> pl.DataFrame:
    """An offer that the model has not met is scored as an untried one."""
    names, eligible = read_eligible(table, column, offers)
    if not (sizes := eligible.sizes).all():
        raise AdgroveError(f"{table.where(int(sizes.argmin()), column)}: no offer is eligible.")
    starts = np.append(0, np.cumsum(sizes))
    entries = np.arange(starts[-1]) + np.repeat(
        eligible.starts[eligible.lists] - starts[:-1], sizes
    )
    values = None if eligible.texts is None else values_of(eligible.texts.gather(entries))
    shelf, rows = policy.shelf(), policy.schema.encode(table)
    shelf.put_all(range(len(names)), names, map(policy.attributes.get, names))
    named = Named(starts, eligible.offers[entries].astype(np.int64), values)
    mean, _ = shelf.estimate_named((rows.numbers, rows.starts, rows.flags), named)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    best = np.lexsort((-shelf.net(mean, named.places), owners))[starts[:-1]]
    picks = pl.Series(names, dtype=pl.String).gather(named.places[best])
    return pl.DataFrame({"best_offer": picks, "score": mean[best]})


def _on_cluster(
    policy: Policy, paths: list[Path], reading: ReadOptions, address: str
) -> Iterator[Floats]:
    """Each file is one task, so only the scores come back."""
    files = files_of(for_other_processes(paths))
    with connected(address) as client:
        model = client.submit(Policy.from_bytes, policy.to_bytes(), 1, pure=False)
        each = (Files(str(file.path), [file]) for file in files.members)
        tasks = (client.submit(_score_file, model, own, reading, pure=False) for own in each)
        noted(files.notes)
        for outcome in in_order(tasks, sum(client.nthreads().values())):
            yield outcome.unpacked()


def _score_file(policy: Policy, file: Files, reading: ReadOptions) -> Returned[Floats]:
    def score() -> Floats:
        parts = policy.schema.read_in_parts(file, reading)
        scores = [policy.predict(part) for part in parts if part.frame.height]
        return np.vstack([np.empty((0, len(policy.offers))), *scores])

    return returned_by(score)
