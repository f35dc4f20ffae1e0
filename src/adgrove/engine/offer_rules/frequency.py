"""How often one visitor may see an offer: its cap, and what stops it for good."""

from collections import defaultdict
from typing import Literal, NamedTuple, TypeAlias

StopCause: TypeAlias = Literal["click", "purchase"]


class Cap(NamedTuple):
    """At most so many showings to one visitor, in any stretch of time of this length."""

    most: int
    per_us: int

    def is_reached(self, showings: "Showings", now_us: int) -> bool:
        # `abs`, so that a showing stamped by a clock that ran ahead does not count for ever.
        return len(showings) >= self.most and self.most <= sum(
            abs(now_us - time_us) < self.per_us for time_us, _ in showings
        )


Showings: TypeAlias = set[tuple[int, int]]  # The time of each, and the worker that made it.


class History:
    """What a placement's rules need to know of one visitor."""

    def __init__(self) -> None:
        self.showings: defaultdict[str, Showings] = defaultdict(set)  # Of capped offers.
        self.stops: set[tuple[str, StopCause]] = set()  # Each offer, and what the visitor did.
