"""From rewards to profit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Floats
from adgrove.tables import Log, offer_name
from adgrove.tables.logs.checked_columns import LARGEST_AMOUNT


@dataclass(frozen=True)
class Profit:
    """What a unit of reward earns, and what showing each offer costs."""

    value: float = 1.0
    costs: Floats = field(default_factory=lambda: np.zeros(1))

    @property
    def is_plain(self) -> bool:
        return self.value == 1 and not self.costs.any()

    def of(self, rewards: Floats) -> Floats:
        return self.value * rewards - self.costs


def profit_of(log: Log, cost: Mapping[str, float], value: float) -> Profit:
    most = f"at most {LARGEST_AMOUNT:g} in size"
    if not (isinstance(value, Real) and 0 < value <= LARGEST_AMOUNT):
        raise AdgroveError(
            f"The value of a reward must be a number above 0, {most}, not {value!r}."
        )
    costs = np.zeros(len(log.offer_names))
    for given, amount in cost.items():
        name = offer_name(given)
        if name not in log.offer_names:
            hint = suggest(name, log.offer_names)
            raise AdgroveError(
                f"A cost is given for {name!r}, which {log.name} never shows. {hint}"
            )
        if not (isinstance(amount, Real) and abs(float(amount)) <= LARGEST_AMOUNT):
            raise AdgroveError(f"The cost of {name!r} must be a number, {most}, not {amount!r}.")
        costs[log.offer_names.index(name)] = amount
    return Profit(float(value), costs)
