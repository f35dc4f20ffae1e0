"""Retraining one placement.

A new model is fitted without some of the rows that came since the live model, and compared with it
on those. If it passes, that very model goes live. The next training learns those rows too.

A row counts as its exposure: its slot's weight, times the share of its outcomes that have had time
to arrive.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from adgrove.engine.costs import Costs
from adgrove.engine.offer_list import MOST_OFFERS
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.explore.explorer import ROWS_TO_ADAPT
from adgrove.models.fitting import FEW_OFFERS
from adgrove.runtime.arrays import Floats
from adgrove.service.deciding.live_catalog import serving_explorer
from adgrove.service.learning import holding_out, insights, quality
from adgrove.service.learning.bursts import without_bursts
from adgrove.service.learning.contexts import context_table
from adgrove.service.learning.dataset import newest_rows, shown_candidates
from adgrove.service.learning.delays import Delays
from adgrove.service.learning.positions import learned_weights, weights_of
from adgrove.service.lift import best_offer
from adgrove.store import versions
from adgrove.store.backend import Store, Transaction, json_text, rows_among
from adgrove.store.catalog import comparisons, items
from adgrove.store.catalog.settings import OfferSettings
from adgrove.store.counters import counter
from adgrove.store.log.records import to_us
from adgrove.store.rollups.tally import EVENTS
from adgrove.store.versions import Report

_FEWEST_ROWS = 20
_NEW_SHARE_TO_STUDY = 1 / 3  # Of the rows. With fewer new ones, the last study stands.
_WORSE_ERRORS = 2.0  # In standard errors. A model this much worse is turned down.
_BETTER_ERRORS = 1.0  # An upload is replaced only by a model this much better.
_LEAST_ARRIVED = 0.02  # A younger row would weigh too much if its outcome came.
_MOST_UNSHOWN = 1_000  # Offers that a model's file lists, though it has no rows for them.


@dataclass(frozen=True)
class _Job:
    row: items.PlacementRow
    attributes: dict[str, dict[str, Any]]  # Of the offers that the model will know.
    rows: pl.DataFrame
    until_us: int  # The time of the newest row read, which may have been dropped.
    read_us: int
    weights: tuple[float, ...]  # The learned position weights.
    best_offer: comparisons.BestOffer | None
    live: Policy | None = None
    live_version: versions.Version | None = None


def retrain(store: Store, placement: str, now_s: float, is_requested: bool = True) -> None:
    """Unless it `is_requested`, the same rows are not learned twice, which would only crowd out
    the versions that one can roll back to. Decisions that showed nothing give no rows.
    """
    with store.read() as db:
        job, last = _read(db, placement, now_s), versions.training(db, placement)
        events = counter(db, EVENTS, placement)
    file, outcome = None, "There are too few decisions to train on."
    if last.rows_used and not (
        is_requested or job.until_us > last.until_us or events > last.events
    ):
        outcome = last.outcome
    elif not (is_requested or job.row.settings.retrain_interval_s or job.rows["reward"].sum()):
        outcome = "No decision has earned anything yet, so there is nothing to train on."
    elif job.rows.height >= _FEWEST_ROWS:
        file, report = _train(job, is_requested)
        outcome = report.verdict
    with store.write("books") as db:
        now = items.placement(db, placement)
        if (now.model, now.experiment) != (job.row.model, job.row.experiment):
            return  # Someone uploaded, rolled back or changed the goal meanwhile.
        comparisons.note_best_offer(db, placement, now.experiment, job.best_offer)
        if job.weights != now.learned_weights:
            weights = json_text(job.weights)
            items.revise(db, "placements", "learned_weights = ?", "id = ?", weights, placement)
        if file:
            version = versions.add(db, placement, "trained", report, file, job.read_us)
            if report.accepted and not now.pinned:
                versions.make_live(db, placement, version, pinned=False)
        state = versions.training(db, placement)._replace(
            time_us=job.read_us, until_us=job.read_us, rows_used=job.rows.height, events=events
        )
        versions.note_training(db, placement, state.ended(outcome))


def _read(db: Transaction, placement: str, now_s: float) -> _Job:
    row = items.placement(db, placement)
    delays = Delays.read(db, row, now_s)
    read = _window(db, row, now_s, delays.settled_s)
    rows = without_bursts(read)
    row = row._replace(learned_weights=learned_weights(rows, row.learned_weights))
    arrived = pl.Series(delays.share(rows, now_s))
    rows = rows.with_columns(exposure=arrived * weights_of(rows, row.position_weights))
    attributes = _attributes(db, placement, rows["offer"])
    rows = rows.filter(arrived >= _LEAST_ARRIVED, pl.col("offer").is_in(list(attributes)))
    until_us = read["time_us"][-1] if read.height else 0
    settled = read.filter(pl.col("time_us") <= to_us(now_s - delays.settled_s))
    best = best_offer.of_placement(db, row, settled)
    job = _Job(row, attributes, rows, until_us, to_us(now_s), row.learned_weights, best)
    if not row.model:
        return job
    try:
        live = Policy.from_bytes(versions.file_of(db, placement, row.model), 1)
    except AdgroveError as error:  # Workers cannot load it either, so anything is better.
        logging.getLogger("adgrove").warning(f"Training {placement!r} with no rival: {error}")
        return job
    return replace(job, live=live, live_version=versions.find(db, placement, row.model))


def _window(
    db: Transaction, row: items.PlacementRow, now_s: float, settled_s: float
) -> pl.DataFrame:
    """Read the newest rows. If most are too young for the slow outcomes, half are older ones."""
    most, settled_us = row.settings.training_window, to_us(now_s - settled_s)
    rows = newest_rows(db, row, now_s, most)
    if rows.height < most or rows["time_us"][most // 2] <= settled_us:
        return rows
    older = newest_rows(db, row, now_s - settled_s, most // 2)
    return pl.concat([older, rows.filter(pl.col("time_us") > settled_us).tail(most - len(older))])


def _attributes(db: Transaction, placement: str, shown: pl.Series) -> dict[str, dict[str, Any]]:
    """Describe the offers that were shown, deleted ones too, and some of the others."""
    latest = shown.reverse().unique(maintain_order=True).head(MOST_OFFERS).to_list()
    room = min(_MOST_UNSHOWN, MOST_OFFERS - len(latest))
    sql = f"SELECT id, settings FROM {items.LISTINGS} WHERE placement = ? AND deleted = 0"
    found = dict(db.rows(f"{sql} ORDER BY id LIMIT ?", placement, room))
    sql = f"SELECT id, settings FROM {items.NAMED_LISTINGS} WHERE placement = ? AND id IN"
    found.update(rows_among(db, sql, latest, placement))
    decode = msgspec.json.Decoder(OfferSettings).decode
    return {name: decode(settings).attributes or {} for name, settings in sorted(found.items())}


def _train(job: _Job, is_requested: bool) -> tuple[bytes, Report]:
    rows, rival = job.rows, job.live_version.report if job.live_version else Report()
    contexts, notes = context_table(rows["context"])
    is_held = holding_out.for_check(rows, rival)
    test = rows.filter(is_held)
    policy = _fitted(job, rows.filter(~is_held), contexts.filter(~is_held))
    file = _adapted(job, policy, test.tail(ROWS_TO_ADAPT)).to_bytes()
    policy = Policy.from_bytes(file, 1)  # What is checked is what workers will load.
    predicted = quality.Predictor(policy, test, job.attributes)()
    report = quality.measured(predicted, test["reward"].to_numpy(), job.row.settings.goal)
    report.model, report.predicts_clicks = job.row.settings.model, policy.model.are_clicks
    report.rows, report.until_us, report.read_us = len(rows), job.until_us, job.read_us
    report.last_held_out_us = test["time_us"].tail(holding_out.FEWEST).to_list()
    report.notes = [*notes, *policy.schema.notes]
    _judge(job, report, test, predicted)
    new_share = (rows["time_us"] > rival.studied_until_us).sum() / len(rows)
    if is_requested or new_share >= _NEW_SHARE_TO_STUDY or rival.model != report.model:
        _study(job, report, contexts, policy, is_held)
    else:
        for name in ("importance", "segments", "studied_rows", "studied_until_us"):
            setattr(report, name, getattr(rival, name))
    return file, report


def _judge(job: _Job, report: Report, test: pl.DataFrame, predicted: Floats) -> None:
    if not (job.live and job.live_version):
        report.verdict = "The first model passed its check."
    elif (is_fair := holding_out.unlearned(test, job.live_version.report)).any():
        test, predicted = test.filter(is_fair), predicted[is_fair.to_numpy()]
        previous = quality.Predictor(job.live, test, job.attributes)()
        rewards, learned = test["reward"].to_numpy(), job.rows["reward"].to_numpy()
        report.previous_error = float(np.mean((previous - rewards) ** 2))
        excess = quality.excess_error(predicted, previous, rewards, learned)
        report.accepted, report.verdict = _verdict(excess, job.live_version)
    else:
        version = job.live_version.version
        report.verdict = f"Version {version} had learned every row, so the two were not compared."


def _study(
    job: _Job, report: Report, contexts: pl.DataFrame, policy: Policy, is_held: pl.Series
) -> None:
    """Find variables and segments. If the check held out too few rows, that takes a second fit."""
    rows, wider = job.rows, holding_out.for_study(job.rows)
    if 2 * is_held.sum() < wider.sum():
        policy, is_held = _fitted(job, rows.filter(~wider), contexts.filter(~wider)), wider
    report.studied_rows, report.studied_until_us = int(is_held.sum()), job.until_us
    report.importance = insights.importance(policy, rows.filter(is_held), job.attributes)
    report.segments = []
    if report.importance:  # If no variable has proved useful, a group that they describe is chance.
        few = policy.with_offers(_most_shown(job))
        report.segments = insights.segments(few, rows, contexts, is_held)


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
    columns = (shown_candidates(rows), rows["reward"], rows["propensity"])
    policy.learn(contexts, *columns, in_order=True, exposures=rows["exposure"])
    return policy


def _most_shown(job: _Job) -> list[str]:
    """Name the offers to compare across visitors, which a whole catalog would make slow."""
    counts = job.rows.group_by("offer").len().sort("len", "offer", descending=True)
    return sorted(counts["offer"].head(FEW_OFFERS))


def _adapted(job: _Job, policy: Policy, rows: pl.DataFrame) -> Policy:
    """Move adaptive-softmax on from the live model, by how far the estimates have moved."""
    if job.live is None or policy.explorer.name != "adaptive-softmax":
        return policy
    names = _most_shown(job)
    live = job.live.with_offers(names, serving_explorer(job.live, job.row.settings))
    explorer = live.explorer.adapted(
        live, policy.with_offers(names), lambda own: np.array(list(quality.estimates(own, rows)))
    )
    return policy.with_offers(policy.offers, explorer)
