"""A model's estimates for offers that come and go, at a cost that follows the candidates.

The caller gives each offer a place: a small number that it may reuse. What the model makes of an
offer is worked out when that is first a candidate, so neither a change of one offer nor a new
model costs anything for the rest of the catalog.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from adgrove.engine.learning.history import Familiarity
from adgrove.engine.learning.learned import Learned
from adgrove.engine.offer_list import NO_VALUES, Named
from adgrove.features.descriptions import Description, encode_leniently
from adgrove.features.request import Drift
from adgrove.models.fitting import FEW_OFFERS
from adgrove.models.model import Slates
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.forks import Lock
from adgrove.trees.scoring import FEW_ROWS

_OFFERS_AT_ONCE = 2_000


class _Known(NamedTuple):
    """By place. Pages of these that are never written take no memory."""

    is_ready: Bools
    outputs: Ints
    profiles: Floats
    costs: Floats  # In units of reward.

    @classmethod
    def empty(cls, size: int, width: int) -> Self:
        profiles = np.zeros((size, width), "f4")
        return cls(np.zeros(size, bool), np.zeros(size, np.int64), profiles, np.zeros(size))


class AllOffers(NamedTuple):
    """Every offer as the candidates of one request."""

    places: Ints
    slates: Slates
    owed_even_share: Bools


class Shelf:
    """Other threads may estimate while one puts offers."""

    def __init__(self, learned: Learned, earlier: "Shelf | None" = None) -> None:
        """Take over the offers of an `earlier` shelf, to which no more may then be put."""
        self.learned, self._lock = learned, Lock()
        self._names: list[str] = earlier._names if earlier else []
        self._attributes: list[Description] = earlier._attributes if earlier else []
        self._encode = learned.schema.request_encoder.encode_each
        self._has_no_rows: Bools = learned.model.rates.rows == 0
        pairs = learned.model.pairs
        self._known = _Known.empty(0, pairs.profiles.shape[1] if pairs else 0)
        self._all_offers: AllOffers | None = None
        self._tilt_of_no_values = learned.model.tilts(learned.value_schema.encode([{}]))

    def put(self, place: int, name: str, attributes: Description | None = None) -> None:
        self.put_all([place], [name], [attributes])

    def put_all(
        self, places: Iterable[int], names: Iterable[str], attributes: Iterable[Description | None]
    ) -> None:
        """An offer that the model has no rows for gets what its attributes suggest."""
        with self._lock:
            is_ready = self._known.is_ready
            for place, name, own in zip(places, names, attributes, strict=True):
                while len(self._names) <= place:
                    self._attributes.append(NO_VALUES)
                    self._names.append("")
                self._names[place], self._attributes[place] = name, own or NO_VALUES
                if place < len(is_ready):
                    is_ready[place] = False
            self._all_offers = None

    def prepare(self) -> None:
        """Work out every offer now, and load the kernels, so that no request waits for either."""
        for start in range(0, len(self._names), _OFFERS_AT_ONCE):
            self._look_up(np.arange(start, min(start + _OFFERS_AT_ONCE, len(self._names))))
        self.estimate([{}], [np.zeros(0, np.int64)], None, None)
        if pairs := (model := self.learned.model).pairs:  # For an offer that is added later.
            pairs.profiles_of(encode_leniently(self.learned.attribute_schema, [NO_VALUES]))
        if not model.is_for_catalog:  # Trees score a group in another way.
            everyone = Slates.of_everyone(FEW_ROWS, len(model.rates.mean))
            model.estimate_slates(self._encode([{}] * FEW_ROWS), everyone)

    def outputs(self, places: Ints) -> Ints:
        return self._look_up(places).outputs[places]

    def net(self, rewards: Floats, places: Ints) -> Floats:
        """Return expected rewards less the offers' costs, which is what a choice compares."""
        if not self.learned.costs.by_offer:
            return rewards
        return rewards - self._look_up(places).costs[places]

    def untried(self, places: Ints) -> Bools:
        """Mark the offers that the model has no rows for."""
        return self._has_no_rows[self.outputs(places)]

    def owed_even_share(self, places: Ints, offers: int) -> Bools:
        """Mark the untried among few `offers`. In a catalog they compete on their prior."""
        return self.untried(places) if offers <= FEW_OFFERS else np.zeros(places.shape, bool)

    def estimate(
        self,
        contexts: Sequence[Mapping[str, Any]],
        places: Sequence[Ints],
        values: Sequence[Sequence[Description] | None] | None = None,
        drift: Drift | None = None,
    ) -> list[tuple[Floats, Floats]]:
        """Return each request's candidates' expected rewards, and their standard deviations."""
        starts = np.array([0, *accumulate(map(len, places))])
        joined = np.concatenate(places, dtype=np.int64)
        mean, spread = self.estimate_named(*self.encoded(contexts, starts, joined, values, drift))
        return [(mean[first:end], spread[first:end]) for first, end in pairwise(starts)]

    def encoded(
        self,
        contexts: Sequence[Mapping[str, Any]],
        starts: Ints,
        places: Ints,
        values: Sequence[Sequence[Description] | None] | None,
        drift: Drift | None,
    ) -> tuple[tuple[Floats, Ints, Ints], Named]:
        """Return requests whose candidates lie end to end, as `estimate_named` takes them."""
        every_value = None
        if values and len(self._tilt_of_no_values) and any(values):
            sizes = np.diff(starts).tolist()
            every_value = [
                *chain.from_iterable(
                    own or [NO_VALUES] * size for own, size in zip(values, sizes, strict=True)
                )
            ]
        return self._encode(contexts, drift), Named(starts, places, every_value)

    def estimate_named(
        self, contexts: tuple[Floats, Ints, Ints], named: Named, history: Familiarity | None = None
    ) -> tuple[Floats, Floats]:
        """Like `estimate`, for encoded contexts and with all candidates end to end."""
        slates = self._slates(named)
        if history:
            remembered = history.tilts(contexts, named.starts, slates.outputs)
            tilts = slates.tilts + remembered if len(slates.tilts) else remembered
            slates = slates._replace(tilts=tilts)
        return self.learned.model.estimate_slates(contexts, slates)

    def all_offers(self, places: Ints) -> AllOffers:
        """Look up all of a caller's offers, once for as long as it passes the same array."""
        found = self._all_offers
        if found is None or found.places is not places:
            slates = self._slates(Named(np.array([0, len(places)]), places, None))
            untried = self.owed_even_share(places, len(places))
            found = self._all_offers = AllOffers(places, slates, untried)
        return found

    def _slates(self, named: Named) -> Slates:
        model, known = self.learned.model, self._look_up(named.places)
        outputs, tilts = known.outputs[named.places], self._tilt_of_no_values
        if len(tilts) and named.values is None:
            tilts = tilts.repeat(len(outputs))
        elif len(tilts) and named.values:
            tilts = model.tilts(encode_leniently(self.learned.value_schema, named.values))
        return Slates(named.starts, outputs, tilts, (known.profiles, named.places))

    def _look_up(self, places: Ints) -> _Known:
        known = self._known
        has_room = len(known.is_ready) >= len(self._names)
        if has_room and np.count_nonzero(known.is_ready[places]) == places.size:
            return known
        with self._lock:
            known = self._known = self._with_room()
            wanted = np.unique(places[~known.is_ready[places]])
            numbers, other = self.learned.output_numbers, len(self.learned.outputs)
            outputs = np.array([numbers.get(self._names[at], other) for at in wanted.tolist()], int)
            known.outputs[wanted] = outputs
            if (costs := self.learned.costs).by_offer:
                known.costs[wanted] = [costs.in_rewards(self._names[at]) for at in wanted.tolist()]
            if pairs := self.learned.model.pairs:
                known.profiles[wanted] = pairs.profiles[outputs]
                if len(new := wanted[self._has_no_rows[outputs]]):
                    described = [self._attributes[place] for place in new.tolist()]
                    rows = encode_leniently(self.learned.attribute_schema, described)
                    known.profiles[new] = pairs.profiles_of(rows)
            known.is_ready[wanted] = True
            return known

    def _with_room(self) -> _Known:
        old, size = self._known, len(self._names)
        if len(old.is_ready) >= size:
            return old
        new = _Known.empty(size + size // 2, old.profiles.shape[1])
        ready = np.flatnonzero(old.is_ready)
        new.outputs[ready], new.profiles[ready] = old.outputs[ready], old.profiles[ready]
        new.costs[ready], new.is_ready[ready] = old.costs[ready], True
        return new
