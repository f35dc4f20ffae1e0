"""Each visitor's history in a placement: only what its rules need to know of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog import items
from adgrove.store.visitors.visits import Visit

_SHOWN, _STICKY, _CLICK, _PURCHASE = range(4)  # A row's `kind`.


class _Stopping(msgspec.Struct):
    """The one field of an offer's settings that matters here."""

    stop_after: str | None = None


def note_stops(
    db: Transaction, cause: Literal["click", "purchase"], acts: Iterable[tuple[str, bytes, str]]
) -> None:
    """Each act is a placement, a visitor and an offer. Only those that stop the offer are kept."""
    visitors: defaultdict[str, defaultdict[str, set[bytes]]] = defaultdict(lambda: defaultdict(set))
    for placement, visitor, offer in acts:
        visitors[placement][offer].add(visitor)
    sql = "SELECT id, settings FROM offers WHERE placement = ? AND deleted = 0 AND id IN"
    rows = [
        (placement, visitor, _CLICK if cause == "click" else _PURCHASE, offer, 0, 0)
        for placement, by_offer in visitors.items()
        for offer, settings in rows_among(db, sql, list(by_offer), placement)
        if msgspec.json.decode(settings, type=_Stopping).stop_after == cause
        for visitor in by_offer[offer]
    ]
    db.insert("history", rows, "DO NOTHING")


def note_purchase(
    db: Transaction, visitor: bytes, bought: Sequence[str] | None, seen: Iterable[Visit]
) -> None:
    """Stop the offers that were bought, or, where the purchase names none, those that were seen."""
    if bought:
        acts = [(own, visitor, offer) for own in items.every_placement_id(db) for offer in bought]
    else:
        acts = [(visit.key.placement, visitor, offer) for visit in seen for offer in visit.offers]
    note_stops(db, "purchase", acts)


def erase(db: Transaction, visitor: bytes) -> None:
    for placement in items.every_placement_id(db):
        db.run("DELETE FROM history WHERE placement = ? AND visitor = ?", placement, visitor)
