"""The named ways to explore, and their settings."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import Struct, structs

from adgrove.errors import AdgroveError, require_known
from adgrove.explore import rules
from adgrove.runtime.arrays import Array, Bools, Floats

DEFAULT_FLOOR = 0.002
ROWS_TO_ADAPT = 500  # The recent rows on which a refit's estimates are compared with the last's.
_DEFAULT_EPSILON = 0.1
_OPTIMISM = {"auto": 1.25, "ucb": 2.0}
_SOFTNESS = 0.12  # Near ties share traffic, which matters when many decisions precede a refit.
_ALL_TRAFFIC = {
    "auto": rules.SOFTMAX,
    "random": rules.UNIFORM,
    "softmax": rules.SOFTMAX,
    "thompson": rules.THOMPSON,
}

_Fit = TypeVar("_Fit")


class Explorer(Struct, frozen=True, dict=True):
    """How estimates become probabilities.

    `epsilon` is the share of traffic that explores: evenly for "epsilon", and by softmax for
    "adaptive-softmax", where it starts at 1 and then follows the estimates. `temperature` is in
    units of reward, and by default a tenth of the visitor's mean score. `sensitivity` is the move
    in the estimates, as a share of their size, that keeps adaptive-softmax exploring. Each of K
    eligible offers keeps `floor`/K, which by default is 0.2% for "auto", "ucb" and "thompson".
    """

    name: str = "auto"
    epsilon: float | None = None
    temperature: float | None = None
    floor: float | None = None
    sensitivity: float = 0.1

    def __post_init__(self) -> None:
        require_known("way to explore called", self.name, rules.EXPLORERS)
        for setting in ("epsilon", "floor", "temperature", "sensitivity"):
            if (value := getattr(self, setting)) is not None:
                structs.force_setattr(self, setting, _checked(setting, value))

    def probabilities(
        self,
        mean: Floats,
        spread: Floats,
        worth: Floats | None = None,
        eligible: Bools | None = None,
        untried: Bools | None = None,
    ) -> Floats:
        """Return each offer's probability, for one visitor or for rows x offers.

        `worth` multiplies an offer's estimates, as a bid does. An offer that is not `eligible` gets
        0, even if that leaves none. Under "auto", an `untried` one gets an even share.
        """
        ones, everyone, nobody = _defaults(mean.shape[-1])
        worth = ones if worth is None else worth
        eligible = everyone if eligible is None else eligible
        untried = nobody if untried is None or not self.tries_new_offers else untried
        if mean.ndim == 1:
            return rules.probabilities_of_row(self.rule, mean, spread, worth, eligible, untried)
        tables = [_table(part, float, len(ones)) for part in (mean, spread, worth)]
        masks = [_table(part, bool, len(ones)) for part in (eligible, untried)]
        return rules.probabilities_of_rows(self.rule, *tables, *masks)

    def adapted(self, before: _Fit, after: _Fit, estimate: Callable[[_Fit], Floats]) -> Self:
        """Return the explorer after a refit moved the estimates: Tokic and Palm's VDBE-Softmax.

        Their update, ε ← δ tanh(|Δ|/2s) + (1 - δ)ε with δ = 1/K, is applied once for each offer.
        `estimate` gives a fit's expected rewards as rows x offers. Other explorers never call it.
        """
        if self.name != "adaptive-softmax":
            return self
        old_mean, new_mean = estimate(before), estimate(after)
        if new_mean.size == 0:
            return self
        size = max(float(np.abs(new_mean).mean()), 1e-300)
        unrest = math.tanh(np.abs(new_mean - old_mean).mean() / (2 * self.sensitivity * size))
        offers = new_mean.shape[-1]
        kept = (1 - 1 / offers) ** offers
        return structs.replace(self, epsilon=(1 - kept) * unrest + kept * self.rule[rules.SOFTMAX])

    @property
    def tries_new_offers(self) -> bool:
        return self.name == "auto"

    @cached_property
    def rule(self) -> Floats:
        """The settings as `rules` reads them."""
        rule = np.zeros(7)
        if self.name in _ALL_TRAFFIC:
            rule[_ALL_TRAFFIC[self.name]] = 1.0
        elif self.name == "epsilon":
            rule[rules.UNIFORM] = _DEFAULT_EPSILON if self.epsilon is None else self.epsilon
        elif self.name == "adaptive-softmax":
            rule[rules.SOFTMAX] = 1.0 if self.epsilon is None else self.epsilon
        usual_floor = DEFAULT_FLOOR if self.name in ("auto", "ucb", "thompson") else 0.0
        rule[rules.FLOOR] = usual_floor if self.floor is None else self.floor
        rule[rules.OPTIMISM] = _OPTIMISM.get(self.name, 0.0)
        rule[rules.TEMPERATURE] = self.temperature or 0.0
        rule[rules.SOFTNESS] = _SOFTNESS if self.name == "auto" else 0.0
        return rule


def _checked(setting: str, value: Any) -> float:
    is_share = setting in ("epsilon", "floor")
    if isinstance(value, Real) and (
        0 <= float(value) <= 1 if is_share else 0 < float(value) < 1e300
    ):
        return float(value)
    allowed = "from 0 to 1" if is_share else "above 0"
    raise AdgroveError(f"{setting} must be a number {allowed}, not {value!r}.")


@lru_cache(maxsize=256)
def _defaults(offers: int) -> tuple[Floats, Bools, Bools]:
    return np.ones(offers), np.ones(offers, bool), np.zeros(offers, bool)


def _table(array: Array, kind: type, offers: int) -> Array:
    if array.shape[-1] != offers:
        raise AdgroveError(f"Expected a value for each of {offers} offers, not {array.shape[-1]}.")
    return np.require(np.atleast_2d(array), kind, ["C", "W"])
