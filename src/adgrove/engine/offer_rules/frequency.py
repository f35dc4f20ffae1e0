"""How often one visitor may see an offer: its cap, and what stops it for good."""

from typing import Literal, NamedTuple, TypeAlias

StopCause: TypeAlias = Literal["click", "purchase"]
Showing: TypeAlias = tuple[int, int]  # Its time, and the worker that made it.


class Cap(NamedTuple):
    """At most so many showings to one visitor, in any stretch of time of this length."""

    most: int
    per_us: int

    def is_reached(self, showings: set[Showing], now_s: float) -> bool:
        # `abs`, so that a showing stamped by a clock that ran ahead does not count for ever.
        return len(showings) >= self.most and self.most <= sum(
            abs(now_s * 1e6 - time_us) < self.per_us for time_us, _ in showings
        )


class History:
    """What a placement's rules need to know of one visitor."""

    def __init__(self) -> None:
        self.showings: dict[str, set[Showing]] = {}  # By capped offer.
        self.stops: set[tuple[str, StopCause]] = set()  # Each offer, and what the visitor did.

    def add(self, offer: str, showing: Showing, cap: Cap) -> None:
        showings = self.showings.setdefault(offer, set())
        if len(showings) > 2 * cap.most:  # Only the latest can matter.
            showings.difference_update(sorted(showings)[: -cap.most])
        showings.add(showing)
