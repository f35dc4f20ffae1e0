"""Scoring files of visitors, a part at a time, here or on a cluster."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from adgrove.cluster.connection import connected
from adgrove.cluster.jobs import Outcome, outcome_of
from adgrove.engine.policy import Policy
from adgrove.runtime.arrays import Floats
from adgrove.runtime.scratch import joined
from adgrove.runtime.workers import in_order
from adgrove.tables import ReadOptions
from adgrove.tables.formats.folders import Files, files_of, for_other_processes


def predict_files(
    policy: Policy, paths: list[Path], reading: ReadOptions, cluster: str | None = None
) -> Floats:
    """Return rows x offers, in the files' order. A large result is mapped from disk."""
    if cluster is None:
        parts = policy.schema.read_in_parts(paths, reading)
        return joined(map(policy.predict, parts), len(policy.offers))
    return joined(_on_cluster(policy, paths, reading, cluster), len(policy.offers))


def _on_cluster(
    policy: Policy, paths: list[Path], reading: ReadOptions, address: str
) -> Iterator[Floats]:
    """Each file is one task, so only the scores come back."""
    files = files_of(for_other_processes(paths))
    with connected(address) as client:
        model = client.submit(Policy.from_bytes, policy.to_bytes(), 1, pure=False)
        each = (Files(str(file.path), [file]) for file in files.members)
        tasks = (client.submit(_score_file, model, own, reading, pure=False) for own in each)
        for note in files.notes:
            logging.getLogger("adgrove").info(note)
        for outcome in in_order(tasks, sum(client.nthreads().values())):
            yield outcome.unpacked()


def _score_file(policy: Policy, file: Files, reading: ReadOptions) -> Outcome[Floats]:
    def score() -> Floats:
        parts = policy.schema.read_in_parts(file, reading)
        scores = [policy.predict(part) for part in parts if part.frame.height]
        return np.vstack([np.empty((0, len(policy.offers))), *scores])

    return outcome_of(score)
