"""Which model to fit."""

from dataclasses import dataclass
from numbers import Integral

from adgrove.errors import AdgroveError, require_known
from adgrove.runtime.threads import thread_count

MODELS = ("auto", "rates", "logistic", "forest", "boosted")
_MOST_TREES = 10_000


@dataclass(frozen=True)
class ModelSettings:
    name: str = "auto"
    trees: int | None = None  # Trees in each offer's forest, or the most rounds of "boosted".
    threads: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require_known("model called", self.name, MODELS)
        if self.trees is not None:
            if not isinstance(self.trees, Integral) or not 1 <= self.trees <= _MOST_TREES:
                raise AdgroveError(f"trees must be from 1 to {_MOST_TREES:,}, not {self.trees!r}.")
            object.__setattr__(self, "trees", int(self.trees))
        thread_count(self.threads)
