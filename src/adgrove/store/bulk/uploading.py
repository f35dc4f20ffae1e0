"""An upload, from the bytes of its file to the store."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from adgrove.errors import AdgroveError
from adgrove.runtime.notes import gathered_notes
from adgrove.store import change_log
from adgrove.store.backend import Store, Transaction
from adgrove.store.bulk import steps
from adgrove.store.bulk.drafts import Drafts, Home
from adgrove.store.bulk.planning import Plan, make_plan
from adgrove.store.bulk.sheet import Sheet
from adgrove.store.bulk.steps import Step
from adgrove.store.catalog import items
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Conflict
from adgrove.tables import ReadOptions

_TRIES = 3
# A step's work, in units of what one offer takes to write.
_STEP, _ITEM, _KEYWORD = 500, 20, 0.1


class ItemCounts(Struct):
    advertisers: int
    campaigns: int
    offers: int
    keywords: int


class Upload(Struct):
    """`changes` has the first items that change, and `omitted` counts the rest."""

    dry_run: bool
    rows: int
    added: ItemCounts
    changed: ItemCounts
    unchanged: ItemCounts
    changes: list[change_log.ChangedItem]
    omitted: int
    notes: list[str]


class Order(NamedTuple):
    file: bytes
    name: str  # For messages.
    reading: ReadOptions
    dry_run: bool
    author: change_log.Author | None
    now_s: float


def upload(store: Store, order: Order) -> Upload:
    with tempfile.TemporaryDirectory() as folder, gathered_notes() as notes:
        (path := Path(folder, "upload")).write_bytes(order.file)
        try:
            sheet = Sheet(path, order.reading)
            plan = _carried_out(store, sheet, order)
        except AdgroveError as error:
            error.args = (str(error).replace(str(path), order.name),)
            raise
    counts = (
        ItemCounts(*(plan.counts[outcome, kind] for kind in ItemCounts.__struct_fields__))
        for outcome in ("added", "changed", "unchanged")
    )
    added, changed, unchanged = counts
    said = [text.replace(str(path), order.name) for text in dict.fromkeys(notes)]
    listed = plan.changes
    return Upload(
        order.dry_run, sheet.rows, added, changed, unchanged, listed.items, listed.omitted, said
    )


def _carried_out(store: Store, sheet: Sheet, order: Order) -> Plan:
    """Planning takes no lock, so it starts again if someone changes what it relied on."""
    for _ in range(_TRIES):
        if not order.dry_run:
            steps.finish(store, order.now_s)
        with store.read() as db:
            goals = _goals(db)
            plan, drafts = make_plan(db, sheet)
        if order.dry_run or not (packed := steps.packed(_steps(plan))):
            return plan
        with store.write("books") as db:
            if steps.are_waiting(db) or goals - _goals(db) or _is_stale(db, plan, drafts):
                continue
            if order.author:
                change_log.check_author(db, order.author)
                change_log.add(db, order.author, to_us(order.now_s), plan.changes)
            steps.accept(db, packed, order.now_s)
        steps.finish(store, order.now_s)
        return plan
    raise Conflict("The file's items kept changing meanwhile, so nothing was saved. Try again.")


def _goals(db: Transaction) -> set[tuple[str, str]]:
    return {(row.id, row.settings.goal) for row in items.placements(db)}


def _is_stale(db: Transaction, plan: Plan, drafts: Drafts) -> bool:
    def revised(columns: str, table: str) -> list[tuple[str, ...]]:
        return db.rows(f"SELECT {columns} FROM {table} WHERE revision > ?", plan.revision)

    offers = revised("campaign, '', id", "campaign_offers") + revised("'', placement, id", "offers")
    return (
        any(name in drafts.advertisers for (name,) in revised("id", "advertisers"))
        or any(name in drafts.campaigns for (name,) in revised("id", "campaigns"))
        or any(name in plan.offers.get(Home(*home), ()) for *home, name in offers)
        or (plan.counts_on_shares and bool(offers or revised("campaign", "campaign_placements")))
    )


def _steps(plan: Plan) -> Iterator[Step]:
    step, work = Step(), 0.0

    def fill() -> Iterator[float]:
        """Add each item to the step that is open, and yield its work."""
        for name, advertiser in plan.advertisers.items():
            step.advertisers[name] = advertiser
            yield _ITEM
        for name, campaign in plan.campaigns.items():
            step.campaigns[name] = campaign
            yield _ITEM
        for home, offers in plan.offers.items():
            yield _ITEM / 2
            for name, offer in offers.items():
                homes = step.campaign_offers if home.campaign else step.placement_offers
                homes.setdefault(home.campaign or home.placement, {})[name] = offer
                yield 1 + _KEYWORD * len(offer.bids or ())

    for added in fill():
        if (work := work + added) >= _STEP:
            yield step
            step, work = Step(), 0.0
    if work:
        yield step
