"""A policy's offers, and which of them a visitor may be shown."""

from array import array
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Bools
from adgrove.tables import offer_name

Label: TypeAlias = str | int
MOST_OFFERS = 20_000


class OfferList:
    """Labels are offers as the caller wrote them. Names are their text, by which they match."""

    def __init__(self, offers: Iterable[Any]) -> None:
        if not _is_collection(offers):
            raise AdgroveError(f"The offers must be a list of names, not {offers!r}.")
        self.labels = tuple(map(_label, offers))
        self.names = tuple(map(offer_name, self.labels))
        self._places = {name: place for place, name in enumerate(self.names)}
        if len(self._places) < len(self.names):
            twice = next(name for at, name in enumerate(self.names) if self._places[name] != at)
            raise AdgroveError(f"The offer {twice!r} is listed twice.")
        if not 1 <= len(self.names) <= MOST_OFFERS:
            raise AdgroveError(
                f"A policy needs 1 to {MOST_OFFERS:,} offers, not {len(self.names):,}."
            )

    def place(self, offer: Any) -> int:
        place = self._places.get(offer) if type(offer) is str else None
        if place is None and (place := self._places.get(name := offer_name(offer))) is None:
            raise AdgroveError(f"There is no offer {name!r}. {suggest(name, self.names)}")
        return place

    def mask(self, eligible: Iterable[Any]) -> Bools:
        mask = np.zeros(len(self.names), bool)
        mask[self._eligible_places(eligible)] = True
        return mask

    def masks(self, eligible: Iterable[Any], rows: int) -> Callable[[slice], Bools]:
        """Read one list of offers for all rows, or a list for each. Return a run of rows' masks."""
        listed = list(eligible) if _is_collection(eligible) else eligible
        if not (isinstance(listed, list) and any(map(_is_collection, listed))):
            shared = self.mask(listed)
            return lambda _: shared
        if len(listed) != rows:
            raise AdgroveError(f"There are {rows:,} contexts but {len(listed):,} eligible lists.")
        places, starts = array("i"), array("q", [0])
        for own in listed:
            try:
                places.extend(self._eligible_places(own))
            except AdgroveError as error:
                raise AdgroveError(f"Row {len(starts)}: {error}") from None
            starts.append(len(places))
        table = csr_array((np.ones(len(places), bool), places, starts), (rows, len(self.names)))
        return lambda run: table[run].toarray()

    def _eligible_places(self, eligible: Iterable[Any]) -> list[int]:
        if not _is_collection(eligible):
            raise AdgroveError(f"eligible must be a list of offers, not {eligible!r}.")
        if not (places := [self.place(offer) for offer in eligible]):
            raise AdgroveError("No offer is eligible, so there is nothing to choose.")
        return places


def _is_collection(value: Any) -> bool:
    return type(value) is list or (
        isinstance(value, Iterable) and not isinstance(value, str | bytes)
    )


def _label(offer: Any) -> Label:
    if isinstance(offer, int | np.integer) and not isinstance(offer, bool):
        return int(offer)
    return str.__str__(offer) if isinstance(offer, str) else offer_name(offer)
