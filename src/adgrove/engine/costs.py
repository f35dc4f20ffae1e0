"""What a reward is worth and what showing an offer costs, for a policy that seeks profit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

from adgrove.errors import AdgroveError
from adgrove.tables import offer_name
from adgrove.tables.logs.checked_columns import LARGEST_AMOUNT

_MOST = f"at most {LARGEST_AMOUNT:g} in size"


@dataclass(frozen=True)
class Costs:
    value: float = 1.0  # Of a unit of reward.
    by_offer: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.value, Real) and 0 < self.value <= LARGEST_AMOUNT):
            raise AdgroveError(
                f"The value of a reward must be a number above 0, {_MOST}, not {self.value!r}."
            )
        for name, amount in self.by_offer.items():
            if not (isinstance(amount, Real) and abs(amount) <= LARGEST_AMOUNT):
                raise AdgroveError(
                    f"The cost of {name!r} must be a number, {_MOST}, not {amount!r}."
                )

    @classmethod
    def of(cls, cost: Mapping[Any, float] | None, value: float) -> Self:
        if not isinstance(cost, Mapping | None):
            raise AdgroveError(f"cost must map offers to amounts, not be a {type(cost).__name__}.")
        given = cls(value, {offer_name(offer): amount for offer, amount in (cost or {}).items()})
        return cls(float(value), {name: float(own) for name, own in given.by_offer.items()})

    def in_rewards(self, offer: str) -> float:
        """Return the reward that a showing of an offer must earn to pay for itself."""
        return self.by_offer.get(offer, 0.0) / self.value
