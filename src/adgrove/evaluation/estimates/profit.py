"""From rewards to profit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from adgrove.engine.costs import Costs
from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import Log


@dataclass(frozen=True)
class Profit:
    """What a unit of reward earns, and what showing each offer costs."""

    value: float = 1.0
    costs: Floats = field(default_factory=lambda: np.zeros(1))

    @property
    def is_plain(self) -> bool:
        return self.value == 1 and not self.costs.any()

    def of(self, rewards: Floats, offers: Ints | slice = slice(None)) -> Floats:
        return self.value * rewards - (self.costs[offers] if self.costs.any() else 0.0)


def profit_of(log: Log, cost: Mapping[str, float], value: float) -> Profit:
    given, costs = Costs.of(cost, value), np.zeros(len(log.offer_names))
    for name, amount in given.by_offer.items():
        if name not in log.offer_names:
            hint = suggest(name, log.offer_names)
            raise AdgroveError(
                f"A cost is given for {name!r}, which {log.name} never shows. {hint}"
            )
        costs[log.offer_names.index(name)] = amount
    return Profit(given.value, costs)
