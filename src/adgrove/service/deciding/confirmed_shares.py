"""The share of each placement's ads by the thousand that are confirmed, and so earn anything.

One worker may show an ad and another confirm it, so both are counted in the store. Where a decision
needs confirming, its ad counts as shown only once it is confirmed, as it does in the click rates.
"""

from collections.abc import Mapping
from typing import NamedTuple

from adgrove.store.backend import Transaction
from adgrove.store.counters import by_label

SHOWN, CONFIRMED = "thousands_shown", "thousands_confirmed"  # Counters, by placement.
_PRIOR_ADS = 200  # As if this many had all been confirmed.
_REMEMBERED_ADS = 10_000


class Confirmations(NamedTuple):
    shown: float = 0
    confirmed: float = 0


def read(db: Transaction) -> dict[str, Confirmations]:
    confirmed = by_label(db, CONFIRMED)
    shown = by_label(db, SHOWN).items()
    return {
        placement: Confirmations(count, confirmed.get(placement, 0)) for placement, count in shown
    }


class ConfirmedShares:
    def __init__(self) -> None:
        self._totals: Mapping[str, Confirmations] = {}
        self._recent: dict[str, Confirmations] = {}

    def update(self, totals: Mapping[str, Confirmations]) -> None:
        for placement, total in totals.items():
            last, recent = (
                self._totals.get(placement, Confirmations()),
                self._recent.get(placement, Confirmations()),
            )
            shown = recent.shown + total.shown - last.shown
            confirmed = recent.confirmed + total.confirmed - last.confirmed
            kept = _REMEMBERED_ADS / max(shown, _REMEMBERED_ADS)
            self._recent[placement] = Confirmations(shown * kept, confirmed * kept)
        self._totals = totals

    def of(self, placement: str) -> float:
        recent = self._recent.get(placement, Confirmations())
        return min((recent.confirmed + _PRIOR_ADS) / (recent.shown + _PRIOR_ADS), 1.0)
