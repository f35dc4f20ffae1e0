"""Retraining one placement.

A candidate is fitted without some of the rows that came since the live model, and compared with it
on those. If it passes, that very model goes live. The next training learns those rows too.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from adgrove.engine.costs import Costs
from adgrove.engine.offer_list import MOST_OFFERS
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.service.deciding.live_catalog import serving_policy
from adgrove.service.learning import quality
from adgrove.service.learning.bursts import without_bursts
from adgrove.service.learning.contexts import context_table
from adgrove.service.learning.dataset import closed_rows
from adgrove.service.lift import best_offer
from adgrove.store import versions
from adgrove.store.backend import Store, Transaction
from adgrove.store.catalog import comparisons, items
from adgrove.store.log.records import to_us
from adgrove.store.versions import Report

_FEWEST_ROWS = 20
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 20_000
_WORSE_ERRORS = 2.0  # In standard errors. A candidate this much worse is turned down.
_BETTER_ERRORS = 1.0  # An upload is replaced only by a candidate this much better.
_ROWS_TO_ADAPT = 500


@dataclass(frozen=True)
class _Job:
    row: items.PlacementRow
    attributes: dict[str, dict[str, Any]]  # Of the offers that the model will know.
    rows: pl.DataFrame
    until_us: int  # The time of the newest row read, which may have been dropped.
    best_offer: comparisons.BestOffer | None
    live: Policy | None = None
    live_version: versions.Version | None = None


def retrain(store: Store, placement: str, now_s: float, is_requested: bool = True) -> None:
    """Unless it `is_requested`, the same rows are not learned twice, which would only crowd out
    the versions that one can roll back to. Decisions that showed nothing give no rows.
    """
    with store.read() as db:
        job, last = _read(db, placement, now_s), versions.training(db, placement)
    file, report = None, Report(verdict="Too few decisions have a closed click window to train on.")
    if last.rows_used and not (is_requested or job.until_us > last.until_us):
        return
    if job.rows.height >= _FEWEST_ROWS:
        file, report = _train(job)
    with store.write("books") as db:
        now = items.placement(db, placement)
        if (now.model, now.experiment) != (job.row.model, job.row.experiment):
            return  # Someone uploaded, rolled back or changed the goal meanwhile.
        comparisons.note_best_offer(db, placement, now.experiment, job.best_offer)
        if file:
            version = versions.add(db, placement, "trained", report, file, to_us(now_s))
            if report.accepted and not now.pinned:
                versions.make_live(db, placement, version, pinned=False)
        state = versions.training(db, placement)._replace(
            time_us=to_us(now_s), until_us=report.until_us, rows_used=report.rows
        )
        versions.note_training(db, placement, state._replace(outcome=report.verdict))


def at_first_position(rows: pl.DataFrame, goal: str) -> pl.DataFrame:
    """Return rows whose mean reward is what the first slot would have earned.

    An amount is divided by its slot's weight. Clicks must stay 0 or 1, so there some of the rows
    without a click go instead: as many as the slot's weight accounts for.
    """
    weight, rate = pl.col("position_weight"), pl.col("rate").clip(0, 0.99)
    if goal == "amount":
        return rows.with_columns(pl.col("reward") / weight)
    # A hash, so that each training keeps the same rows.
    draw = pl.struct("time_us", "worker", "slot").hash() / 2.0**64
    kept = weight * (1 - rate) / (1 - weight * rate)
    return rows.filter((pl.col("reward") > 0) | (draw <= kept))


def _read(db: Transaction, placement: str, now_s: float) -> _Job:
    row = items.placement(db, placement)
    settings = row.settings
    read = closed_rows(db, row, now_s, settings.training_window)
    attributes = _attributes(db, placement, read["offer"])
    rows = without_bursts(read.filter(pl.col("offer").is_in(list(attributes))))
    until_us = read["time_us"][-1] if read.height else 0
    best = best_offer.of_placement(db, row, read)
    job = _Job(row, attributes, at_first_position(rows, settings.goal), until_us, best)
    if not row.model:
        return job
    try:
        live = Policy.from_bytes(versions.file_of(db, placement, row.model), 1)
    except AdgroveError as error:  # Workers cannot load it either, so anything is better.
        logging.getLogger("adgrove").warning(f"Training {placement!r} with no rival: {error}")
        return job
    return replace(job, live=live, live_version=versions.find(db, placement, row.model))


def _attributes(db: Transaction, placement: str, shown: pl.Series) -> dict[str, dict[str, Any]]:
    """Describe each offer, and as many deleted ones as a policy has room for, the latest shown."""
    offers = items.offers(db, "placement = ?", placement)
    deleted = [offer.id for offer in offers if offer.deleted]
    latest_first = shown.filter(shown.is_in(deleted)).reverse().unique(maintain_order=True)
    kept = set(latest_first.head(MOST_OFFERS - len(offers) + len(deleted)))
    return {o.id: o.settings.attributes or {} for o in offers if not o.deleted or o.id in kept}


def _held_out(rows: pl.DataFrame, learned_until_us: int) -> pl.Series:
    """Mark a share of the rows that the live model has not learned, a whole visitor at a time.

    They are spread over time, so that the candidate learns from the newest rows too.
    """
    unseen = int((rows["time_us"] > learned_until_us).sum())
    recent = min(max(unseen, int(_FEWEST_ROWS / _HELD_OUT_SHARE)), len(rows))
    visitor = pl.coalesce("visitor", pl.col("time_us").cast(pl.String).cast(pl.Binary))
    turns = rows.tail(recent).select(visitor.hash().rank("ordinal")).to_series()
    is_held = turns <= min(int(_HELD_OUT_SHARE * recent), _MOST_HELD_OUT)
    return pl.repeat(False, len(rows) - recent, eager=True).append(is_held)


def _train(job: _Job) -> tuple[bytes, Report]:
    rows, names = job.rows, list(job.attributes)
    contexts, notes = context_table(rows["context"])
    is_held = _held_out(rows, job.live_version.report.until_us if job.live_version else 0)
    test = rows.filter(is_held)
    policy = _fitted(job, rows.filter(~is_held), contexts.filter(~is_held))
    file = _adapted(job, policy, test.tail(_ROWS_TO_ADAPT)).to_bytes()
    policy = Policy.from_bytes(file, 1)  # What is checked is what workers will load.
    predicted, rewards = quality.predictions(policy, test), test["reward"].to_numpy()
    report = quality.measured(predicted, rewards, job.row.settings.goal)
    report.verdict = "The first model passed its check."
    if job.live and job.live_version:
        previous = quality.predictions(serving_policy(job.live, names, job.row.settings), test)
        report.previous_error = float(np.mean((previous - rewards) ** 2))
        excess = quality.excess_error(predicted, previous, rewards)
        report.accepted, report.verdict = _verdict(excess, job.live_version)
    report.model, report.predicts_clicks = job.row.settings.model, policy.model.are_clicks
    report.rows, report.until_us = len(rows), job.until_us
    report.importance, report.notes = policy.importance, [*notes, *policy.schema.notes]
    report.segments = quality.segments(policy, contexts)
    return file, report


def _verdict(excess: float, live: versions.Version) -> tuple[bool, str]:
    rival = f"version {live.version} on recent decisions."
    if live.source == "uploaded" and excess > -_BETTER_ERRORS:
        return False, f"The new model was no better than the uploaded {rival}"
    if excess > _WORSE_ERRORS:
        return False, f"The new model was worse than {rival}"
    return True, f"The new model passed its check against {rival}"


def _fitted(job: _Job, rows: pl.DataFrame, contexts: pl.DataFrame) -> Policy:
    settings, costs = job.row.settings, job.live.costs if job.live else Costs()
    policy = Policy(
        job.attributes,
        settings.model,
        settings.explore,
        seed=0,
        epsilon=settings.epsilon,
        temperature=settings.temperature,
        floor=settings.floor,
        attributes=job.attributes,
        cost={name: own for name, own in costs.by_offer.items() if name in job.attributes},
        value=costs.value,
        window=settings.training_window,
        threads=1,
    )
    policy.learn(contexts, rows["offer"], rows["reward"], rows["propensity"], in_order=True)
    return policy


def _adapted(job: _Job, policy: Policy, rows: pl.DataFrame) -> Policy:
    """Move adaptive-softmax on from the live model, by how far the estimates have moved."""
    if job.live is None or policy.explorer.name != "adaptive-softmax":
        return policy
    live = serving_policy(job.live, list(job.attributes), job.row.settings)
    old, new = (quality.estimates(own, rows) for own in (live, policy))
    explorer = live.explorer.adapted(np.array(list(old)), np.array(list(new)))
    return policy.with_offers(policy.offers, explorer)
