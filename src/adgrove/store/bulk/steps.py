"""Writing a large change to the catalog whole, without keeping decisions waiting.

On SQLite, decisions wait for any write. So one short transaction *accepts* a checked change, by
storing it as small compressed steps, and from then on it is certain to be made. Each step is then
made in a transaction of its own. Any other change first finishes them, and so does a worker that
finds them left over from a crash.
"""

import logging
import time
import zlib
from collections.abc import Iterable

from msgspec import Struct, json

from adgrove.store.backend import Store, Transaction
from adgrove.store.catalog import campaigns, changes
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    OfferSettings,
)
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Refusal

_PAUSE_S = 0.004  # For other writers, between two steps.
_ABANDONED_S = 15


class Step(Struct, omit_defaults=True):
    advertisers: dict[str, AdvertiserSettings] = {}
    campaigns: dict[str, CampaignSettings] = {}
    campaign_offers: dict[str, dict[str, CampaignOfferSettings]] = {}
    placement_offers: dict[str, dict[str, OfferSettings]] = {}


def packed(steps: Iterable[Step]) -> list[bytes]:
    return [zlib.compress(json.encode(step), 1) for step in steps]


def accept(db: Transaction, steps: list[bytes], now_s: float) -> None:
    """It needs a `books` transaction in which no steps `are_waiting`."""
    db.insert("upload_steps", [(number, to_us(now_s), own) for number, own in enumerate(steps)])


def are_waiting(db: Transaction) -> bool:
    return db.one("SELECT 1 FROM upload_steps LIMIT 1") is not None


def finish(store: Store, now_s: float) -> None:
    while True:
        with store.read() as db:
            row = db.one(
                "SELECT number, accepted_us, step FROM upload_steps ORDER BY number LIMIT 1"
            )
        if row is None:
            return
        step = json.decode(zlib.decompress(row[2]), type=Step)
        claim = ("DELETE FROM upload_steps WHERE number = ? AND accepted_us = ? AND step = ?", *row)
        try:
            with store.write("books") as db:
                if db.run(*claim):  # Unless another process has already made this step.
                    _make(db, step, now_s)
        except Refusal:  # The plan was checked, so this is a bug. It must not block all changes.
            logging.getLogger("adgrove").exception("A part of an upload was refused, and is lost.")
            with store.write("books") as db:
                db.run(*claim)
            raise
        time.sleep(_PAUSE_S)


def finish_abandoned(store: Store, now_s: float) -> None:
    with store.read() as db:
        (accepted_us,) = db.one("SELECT min(accepted_us) FROM upload_steps")
    if accepted_us is not None and abs(to_us(now_s) - accepted_us) > to_us(_ABANDONED_S):
        finish(store, now_s)


def _make(db: Transaction, step: Step, now_s: float) -> None:
    for name, advertiser in step.advertisers.items():
        changes.put_advertiser(db, name, advertiser, now_s)
    for name, campaign in step.campaigns.items():
        campaigns.put(db, name, campaign, now_s)
    for name, offers in step.campaign_offers.items():
        campaigns.write_offers(db, name, offers)
    for name, direct in step.placement_offers.items():
        changes.write_offers(db, name, direct)
