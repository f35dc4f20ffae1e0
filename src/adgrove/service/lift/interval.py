"""The lift of one group over another, with an interval that holds however often someone looks.

The unit is the visitor, and a group's rate is its reward per decision. The lift follows from the
rival's share of all the reward, which gets Wilson's score interval. Its width is that of the
asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas, a normal mixture
whose clock here is the effective number of rewarded visitors.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.runtime.arrays import Floats
from adgrove.store.catalog.comparisons import Estimate
from adgrove.store.rollups.lift_sums import NO_REWARD, Cells

ALPHA = 0.05
_MIXTURE = 0.04  # The interval is at its tightest near 200 rewarded visitors.
_FEW = 5  # Visitors: how many a group needs rewarded, and the rank of the one who sets the cap.


class Sums(NamedTuple):
    """A group's sums over its visitors, after capping."""

    visitors: int
    rewarded: int
    capped: int
    all_decisions: int  # Before capping.
    decisions: float
    reward: float
    reward_squared: float
    misses_squared: float  # Of each visitor's reward, less the group's rate x their decisions.


def capped(personalized: Cells, rival: Cells) -> tuple[Sums, Sums]:
    """Scale down any visitor who has several times the reward, or the decisions, of the fifth
    largest. One cap serves both groups, so it favors neither. It rises as larger visitors recur.
    """
    both = Cells(*map(np.concatenate, zip(personalized, rival, strict=True)))
    most_decisions = _highest_class(both.decisions_class, both.visitors)
    most_reward = _highest_class(both.reward_class, both.visitors * (both.reward_class > NO_REWARD))

    def sums(cells: Cells) -> Sums:
        excess = np.maximum(
            cells.decisions_class - most_decisions, cells.reward_class - most_reward
        )
        scale = 0.5 ** excess.clip(0) * (cells.visitors > 0)  # Skip an empty cell's rounding error.
        decisions, reward = float(scale @ cells.decisions), float(scale @ cells.reward)
        rate = reward / decisions if decisions else 0.0
        misses = cells.reward_squared - 2 * rate * cells.product + rate**2 * cells.decisions_squared
        return Sums(
            visitors=round(cells.visitors.sum()),
            rewarded=round(cells.visitors[cells.reward_class > NO_REWARD].sum()),
            capped=round(cells.visitors[excess > 0].sum()),
            all_decisions=round(cells.decisions.sum()),
            decisions=decisions,
            reward=reward,
            reward_squared=float(scale**2 @ cells.reward_squared),
            misses_squared=max(float(scale**2 @ misses), 0.0),
        )

    return sums(personalized), sums(rival)


def estimate(personalized: Sums, rival: Sums, alpha: float = ALPHA) -> Estimate | None:
    """Return None until each group has a few rewarded visitors, or enough to expect a few."""
    groups = (personalized, rival)
    visitors, rewarded = sum(own.visitors for own in groups), sum(own.rewarded for own in groups)
    gained = sum(max(own.reward, 0) for own in groups)
    if not gained or not all(
        own.decisions and max(own.rewarded, rewarded * own.visitors / visitors) >= _FEW
        for own in groups
    ):
        return None
    # A group that earned nothing counts half a rewarded visitor, so that the ratio is finite.
    rewards = [own.reward if own.reward > 0 else gained / rewarded / 2 for own in groups]
    total = sum(rewards)
    share = rewards[1] / total
    # One visitor's worth of doubt stays, even if all so far have behaved alike.
    misses = [own.misses_squared + own.reward_squared / own.visitors for own in groups]
    # A small group may not have seen a large order yet, so the pooled variance is the least taken.
    apart = share / (1 - share) * misses[0] + (1 - share) / share * misses[1]
    trials = total**2 / max(sum(misses), apart)
    size_ratio = rival.decisions / personalized.decisions
    events = total**2 / sum(own.reward_squared for own in groups)
    mixed = _MIXTURE * events * size_ratio / (1 + size_ratio) ** 2
    z = math.sqrt(2 * (1 + 1 / mixed) * math.log(math.sqrt(1 + mixed) / alpha))
    # Wilson's interval for a share is symmetric in its log odds.
    radius = 2 * math.asinh(z / math.sqrt(4 * trials * share * (1 - share)))
    ratio = rewards[0] / rewards[1] * size_ratio
    return Estimate(ratio - 1, ratio * math.exp(-radius) - 1, ratio * math.exp(radius) - 1)


def _highest_class(classes: Floats, visitors: Floats) -> float:
    """Return the class above that of the fifth largest visitor."""
    order = np.argsort(-classes)
    place = np.searchsorted(np.cumsum(visitors[order]), _FEW)
    return float(classes[order[place]]) + 1 if place < len(order) else math.inf
