"""Models, training and lift."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response

from adgrove.engine.policy import Policy
from adgrove.money import format_micros
from adgrove.runtime.gil import giving_way
from adgrove.service.deciding.decider import UNKNOWN
from adgrove.service.http.api.catalog_routes import PLACEMENT
from adgrove.service.http.endpoints import Route
from adgrove.service.lift.placement_lift import Lift, lift_of, lifts_of, sales_lift_of
from adgrove.service.outcomes import EXPIRED_CLICKS, EXPIRED_REWARDS
from adgrove.service.worker import Worker
from adgrove.store import versions
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import Money
from adgrove.store.counters import counter
from adgrove.store.log.records import iso_time, to_us
from adgrove.store.refusals import Conflict, NotFound
from adgrove.store.rollups import summaries
from adgrove.store.rollups.lift_sums import Measure
from adgrove.store.rollups.traffic import ALL_OFFERS
from adgrove.tables import offer_name
from adgrove.tables.cells import listed

MAX_MODEL_BYTES = 512 << 20


class Rollback(Struct, forbid_unknown_fields=True):
    version: Annotated[int, Meta(ge=1, le=2**53)] | None = None


class Model(Struct):
    version: int
    created: str
    source: str
    kept: bool
    report: versions.Report


class Drift(Struct):
    decisions: int
    variables: dict[str, dict[str, int]]


class Models(Struct):
    live: int
    pinned: bool
    training: str
    is_training: bool
    drift: Drift
    versions: list[Model]


class Totals(Struct, gc=False):
    shown: int
    confirmed: int
    clicks: int
    invalid: int
    amount: float
    billed: Money
    waived: Money
    purchases: int
    sales: Money


class Stats(Struct):
    decisions: int
    filled: int
    shown: int
    clicks: int
    invalid: int
    unknown_candidates: int
    expired_clicks: int
    expired_rewards: int
    position_weights: tuple[float, ...]  # Those in use, whether set or learned.
    offers: dict[str, Totals]
    lift: Lift
    sales_lift: Lift | None  # By amount, where there are amounts and `lift` has another measure.


class Measured(Struct):
    measure: Measure | None = None


class Comparisons(Struct):
    comparisons: list[Lift]


async def put_model(worker: Worker, placement: str, body: bytes) -> Models:
    """Make a file from `adgrove train` the live model."""
    await worker.read(items.placement, placement)
    offers = await worker.read(items.offer_ids, placement)
    file, report = await worker.run_long(_checked, body, offers)

    def upload(db: Transaction) -> None:
        version = versions.add(db, placement, "uploaded", report, file, to_us(worker.clock()))
        versions.make_live(db, placement, version, pinned=False)

    await worker.change(upload)
    return await worker.read(_models, placement)


async def get_model(worker: Worker, placement: str) -> Response:
    """Download the live model's file."""
    if not (version := (await worker.read(items.placement, placement)).model):
        raise NotFound(f"Placement {placement!r} has no model yet.")
    file = await worker.read(versions.file_of, placement, version)
    return Response(file, media_type="application/octet-stream")


async def list_models(worker: Worker, placement: str) -> Models:
    """List the newest model versions, with the live one's missing and unseen values."""
    await worker.update_rollups()
    return await worker.read(_models, placement)


async def roll_back(worker: Worker, placement: str, body: Rollback) -> Models:
    """Pin a version, by default the one before the live one. Training then leaves it in place."""
    await worker.change(versions.roll_back, placement, body.version)
    return await worker.read(_models, placement)


async def unpin(worker: Worker, placement: str) -> Models:
    """Let training replace the live model again."""
    await worker.change(versions.unpin, placement)
    return await worker.read(_models, placement)


async def train(worker: Worker, placement: str) -> Models:
    """Ask for training now, in the background."""
    await worker.change(versions.request_training, placement)
    return await worker.read(_models, placement)


async def get_stats(worker: Worker, placement: str) -> Stats:
    """Read each offer's totals, and the lift in the current comparison."""
    await worker.update_rollups()
    return await worker.read(_stats, placement)


async def list_comparisons(worker: Worker, placement: str, query: Measured) -> Comparisons:
    """Read the lift in the current comparison and in earlier ones, with their dates and shares."""
    await worker.update_rollups()
    return Comparisons(await worker.read(lifts_of, placement, query.measure))


def _checked(file: bytes, offers: list[str]) -> tuple[bytes, versions.Report]:
    policy = Policy.from_bytes(file, 1, "The upload")
    policy.estimate_one({}, Counter())
    report = versions.Report(
        predicts_clicks=policy.model.are_clicks, verdict="Uploaded.", importance=policy.importance
    )
    known = [offer_name(offer) for offer in policy.offers]
    if unknown := sorted(set(offers).difference(known)):
        if len(unknown) == len(offers):
            raise Conflict(
                "The model knows none of the placement's offers. It has "
                f"{listed(map(repr, known))}, and the placement has {listed(map(repr, offers))}. "
                "Give the offers their names in the log."
            )
        report.notes.append(f"The model has not seen the offers {listed(map(repr, unknown))}.")
    return policy.to_bytes(), report  # Without any visitors' rows, which could not be erased.


def _models(db: Transaction, placement: str) -> Models:
    row = items.placement(db, placement)
    newest = [
        Model(own.version, iso_time(own.created_us), own.source, own.kept, own.report)
        for own in versions.newest(db, placement)
    ]
    drift = Drift(*summaries.drift(db, placement, row.model))
    training = versions.training(db, placement)
    return Models(row.model, row.pinned, training.outcome, bool(training.requested), drift, newest)


def _stats(db: Transaction, placement: str) -> Stats:
    lift, traffic = lift_of(db, placement), summaries.traffic_by_offer(db, placement)
    total = traffic.pop(ALL_OFFERS)
    offers = {
        offer: Totals(
            shown=own.shown,
            confirmed=own.confirmed,
            clicks=own.clicks,
            invalid=own.invalid,
            amount=own.amount,
            billed=format_micros(own.billed_micros),
            waived=format_micros(own.waived_micros),
            purchases=own.purchases,
            sales=format_micros(own.sales_micros),
        )
        for offer, own in giving_way(traffic.items())
    }
    return Stats(
        decisions=total.shown,
        filled=total.filled,
        shown=total.offers_shown,
        clicks=total.clicks,
        invalid=total.invalid,
        unknown_candidates=counter(db, UNKNOWN, placement),
        expired_clicks=counter(db, EXPIRED_CLICKS, placement),
        expired_rewards=counter(db, EXPIRED_REWARDS, placement),
        position_weights=items.placement(db, placement).position_weights,
        offers=offers,
        lift=lift,
        sales_lift=sales_lift_of(db, placement) if lift.measure != "amount" else None,
    )


ROUTES = [
    Route("PUT", f"{PLACEMENT}/model", put_model, max_body_bytes=MAX_MODEL_BYTES),
    Route("GET", f"{PLACEMENT}/model", get_model, media_type="application/octet-stream"),
    Route("GET", f"{PLACEMENT}/models", list_models),
    Route("POST", f"{PLACEMENT}/rollback", roll_back),
    Route("POST", f"{PLACEMENT}/unpin", unpin),
    Route("POST", f"{PLACEMENT}/train", train, status=202),
    Route("GET", f"{PLACEMENT}/stats", get_stats),
    Route("GET", f"{PLACEMENT}/comparisons", list_comparisons),
]
