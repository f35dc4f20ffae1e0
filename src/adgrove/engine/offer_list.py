"""A policy's offers, and the candidates that a caller names among them."""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adgrove.errors import AdgroveError, suggest
from adgrove.features.descriptions import Description
from adgrove.runtime.arrays import Ints
from adgrove.tables import offer_name

Label: TypeAlias = str | int
MOST_OFFERS = 1_000_000
OFFER = "offer"  # The key that names the offer, in a candidate with values.
NO_VALUES: Description = {}
_MOST_SUGGESTED = 5_000  # Comparing a misspelled name with a million would take seconds.


class Named(NamedTuple):
    """Each row's candidates, laid end to end."""

    starts: Ints  # Each row's first candidate, then their number.
    places: Ints
    values: Sequence[Description] | None  # None if no candidate has any.


class OfferList:
    """Labels are offers as the caller wrote them. Names are their text, by which they match.

    An offer keeps its place while it is listed, and no other takes that place afterward. So other
    threads may read while one changes the list.
    """

    def __init__(self, offers: Iterable[Any]) -> None:
        if not is_collection(offers):
            raise AdgroveError(f"The offers must be a list of names, not {offers!r}.")
        self.label_at = list(map(_label, offers))  # By place, with those since removed.
        _check_count(len(self.label_at))
        names = list(map(offer_name, self.label_at))
        self._places = {name: place for place, name in enumerate(names)}
        if len(self._places) < len(names):
            twice = next(name for at, name in enumerate(names) if self._places[name] != at)
            raise AdgroveError(f"The offer {twice!r} is listed twice.")
        self._listed: list[Ints] = []  # Holds `places`, once they are worked out.

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._places)

    @property
    def labels(self) -> tuple[Label, ...]:
        return tuple(map(self.label_at.__getitem__, self.places.tolist()))

    @property
    def places(self) -> Ints:
        """The listed offers' places, ascending."""
        if not (listed := self._listed):
            listed.append(np.array(list(self._places.values()), np.int64))
        return listed[0]

    def check_new(self, offer: Any) -> str:
        """Return the name of an offer that can be added."""
        if (name := offer_name(offer)) in self._places:
            raise AdgroveError(f"The offer {name!r} is listed twice.")
        _check_count(len(self) + 1)
        return name

    def add(self, offer: Any) -> None:
        name = self.check_new(offer)
        self.label_at.append(_label(offer))
        self._places[name], self._listed = len(self.label_at) - 1, []

    def remove(self, offer: Any) -> None:
        self.place(offer)
        _check_count(len(self) - 1)
        del self._places[offer_name(offer)]
        self._listed = []

    def place(self, offer: Any) -> int:
        place = self._places.get(offer) if type(offer) is str else None
        if place is None and (place := self._places.get(name := offer_name(offer))) is None:
            hint = suggest(name, list(islice(self._places, _MOST_SUGGESTED)))
            raise AdgroveError(f"There is no offer {name!r}. {hint}")
        return place

    def candidates(self, eligible: Iterable[Any]) -> tuple[list[int], Sequence[Description] | None]:
        """Return the places of one request's candidates, and their values if any has some."""
        if not is_collection(eligible) or isinstance(eligible, Mapping):
            raise AdgroveError(f"eligible must be a list of offers, not {eligible!r}.")
        if type(eligible) is not list:  # A set's order would differ from one run to the next.
            eligible = sorted(eligible, key=str) if isinstance(eligible, Set) else list(eligible)
        offers, values = split_candidates(eligible)
        if not offers:
            raise AdgroveError("No offer is eligible, so there is nothing to choose.")
        try:
            places = list(map(self._places.__getitem__, offers))
        except (KeyError, TypeError):
            places = list(map(self.place, offers))
        if len(set(places)) < len(places):
            twice = Counter(places).most_common(1)[0][0]
            raise AdgroveError(f"The candidate {self.label_at[twice]!r} is listed twice.")
        return places, values

    def candidates_of_rows(self, eligible: Sequence[Any]) -> Named:
        places, starts, values = array("q"), array("q", [0]), list[Description]()
        for own in eligible:
            try:
                own_places, own_values = self.candidates(own)
            except AdgroveError as error:
                raise AdgroveError(f"Row {len(starts)}: {error}") from None
            if own_values:
                values += [NO_VALUES] * (len(places) - len(values))
                values += own_values
            places.extend(own_places)
            starts.append(len(places))
        if values:
            values += [NO_VALUES] * (len(places) - len(values))
        return Named(
            np.frombuffer(starts, np.int64), np.frombuffer(places, np.int64), values or None
        )


def split_candidates(candidates: list[Any]) -> tuple[list[Any], Sequence[Description] | None]:
    """Return the candidates' offers, and each one's dict if any is a dict."""
    kinds = set(map(type, candidates))
    if kinds == {dict}:
        offers, values = list(map(dict.get, candidates, repeat(OFFER))), candidates
    elif kinds == {str} or not any(issubclass(kind, Mapping) for kind in kinds):
        return candidates, None
    else:
        offers = [own.get(OFFER) if isinstance(own, Mapping) else own for own in candidates]
        values = [own if isinstance(own, Mapping) else NO_VALUES for own in candidates]
    if not all(offers) and None in offers:  # The first test is the quicker.
        raise AdgroveError(f"The candidate {candidates[offers.index(None)]!r} has no {OFFER!r}.")
    return offers, values


def is_collection(value: Any) -> bool:
    return type(value) is list or (
        isinstance(value, Iterable) and not isinstance(value, str | bytes)
    )


def _check_count(count: int) -> None:
    if not 1 <= count <= MOST_OFFERS:
        raise AdgroveError(f"A policy needs 1 to {MOST_OFFERS:,} offers, not {count:,}.")


def _label(offer: Any) -> Label:
    if isinstance(offer, int | np.integer) and not isinstance(offer, bool):
        return int(offer)
    return str.__str__(offer) if isinstance(offer, str) else offer_name(offer)
