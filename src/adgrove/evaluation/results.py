"""What `evaluate` and `replay` return."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import msgspec

from adgrove.display import Displayed
from adgrove.evaluation.estimates.intervals import Estimate

VerdictName: TypeAlias = Literal["personalize", "best_offer", "baseline", "too_little_data"]


class _Result(Displayed):
    def to_dict(self) -> dict[str, Any]:
        """Return plain values that JSON can hold. What the data cannot support is None."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain


@dataclass(frozen=True)
class OfferResult:
    rows: int
    rate: float  # The mean reward if every eligible visitor saw the offer.
    reward: Estimate  # The rate with its interval.
    auc: dict[str, float | None]  # Held out, by model. Only for rewards of 0 or 1.
    eligible: float  # The share of the visitors who may be shown it.
    cost: float
    profit: Estimate | None  # Only with a cost or a value.


@dataclass(frozen=True)
class PolicyResult:
    """Lifts are fractions, and the gain is in units of reward, or of profit."""

    reward: Estimate | None
    lift_over_random: Estimate | None
    lift_over_best_offer: Estimate | None
    gain_over_best_offer: Estimate | None
    lift_over_baseline: Estimate | None = None  # Over the site's own rule, if the log names it.
    gain_over_baseline: Estimate | None = None


@dataclass(frozen=True)
class Driver:
    variable: str
    share: float  # Of the differences in the gain that the default model expects.


@dataclass(frozen=True)
class GainSegment:
    rule: str
    share: float  # Of the visitors.
    offer: str  # What personalizing shows there most often.
    gain: Estimate  # For each of its visitors, over the best single offer.


@dataclass(frozen=True)
class TreePoint:
    trees: int
    auc: float  # The forest's, held out, averaged over the offers.
    neglect: float  # The chance that a variable is never drawn at a root: (1 - M/N)^B.


@dataclass(frozen=True)
class Evaluation(_Result):
    rows: int
    verdict: VerdictName
    summary: str  # The verdict in one sentence.
    best_offer: str
    order: list[str]  # If some may not see the best offer: each gets the first that they may.
    best_offer_shares: dict[str, float]  # What the policy "best_offer" showed on held-out rows.
    tied_offers: list[str]
    rows_needed: int | None
    measure: Literal["rate", "amount", "profit"]
    reward_name: str
    reward_measure: Literal["rate", "amount"]  # Of the rewards, before they become profit.
    value: float  # Of a unit of reward.
    as_logged: float  # The mean reward, or profit, of the offers that the log shows.
    estimator: str
    offers: dict[str, OfferResult]
    policies: dict[str, PolicyResult]
    drivers: list[Driver]
    segments: list[GainSegment]
    auc_by_trees: list[TreePoint]
    assumptions: list[str]
    notes: list[str]


@dataclass(frozen=True)
class ReplayedPolicy:
    reward: Estimate | None
    lift_over_random: Estimate | None
    setting: dict[str, float]  # As tuned.
    visitors: float  # The rows that it learned from, in an average run.
    curve: list[float]  # Its mean reward from the start to each of `Replay.checkpoints`.


@dataclass(frozen=True)
class Replay(_Result):
    rows: int
    tuning_rows: int
    runs: int
    measure: Literal["rate", "amount"]
    checkpoints: list[int]  # Rows played at the end of each batch.
    policies: dict[str, ReplayedPolicy]
    notes: list[str]
    reward_name: str
    assumptions: list[str]
