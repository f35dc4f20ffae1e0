"""One worker's limits on a browser key, whose secret anyone can read in a page.

The key has a limit, and so has each visitor. An address has none, since a crowd can share one. It
only decides who goes first: the last part of a key's burst is kept for quiet addresses.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from adgrove.store.key_hashes import NamedKey
from adgrove.store.refusals import Refusal

DEFAULT_RATE = 100  # A second.
VISITOR_RATE = 5
BURST_S = 10  # A burst may use this many seconds' worth at once.
_KEPT_FOR_THE_QUIET = 0.2
_MOST_REMEMBERED = 50_000


class TooMany(Refusal):
    status, code = 429, "too_many"


@dataclass(slots=True)
class _Bucket:
    left: float
    time_s: float


class RateLimits:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._buckets: OrderedDict[Hashable, _Bucket] = OrderedDict()

    def take(
        self, key: NamedKey, what: str, address: str, visitor: Hashable = None, cost: float = 1
    ) -> None:
        """Count a request, or refuse it. Each `what` has limits of its own."""
        rate = key.rate or DEFAULT_RATE
        whole = self._bucket((key.id, what), rate)
        near = self._bucket((key.id, what, "address", address), VISITOR_RATE)
        charged = [whole, near]
        if visitor is not None:
            charged.append(own := self._bucket((key.id, what, "visitor", visitor), VISITOR_RATE))
            if own.left < cost:
                raise TooMany(f"A visitor may ask for {VISITOR_RATE} {what} a second.")
        kept = 0 if near.left >= cost else _KEPT_FOR_THE_QUIET * BURST_S * rate
        if whole.left - kept < cost:
            raise TooMany(f"This key has too many {what}: its `rate` is {rate:,} a second.")
        for bucket in charged:
            bucket.left = max(bucket.left - cost, 0)

    def _bucket(self, name: Hashable, rate: float) -> _Bucket:
        now_s, full = self._clock(), rate * BURST_S
        bucket = self._buckets.setdefault(name, _Bucket(full, now_s))
        self._buckets.move_to_end(name)
        if len(self._buckets) > _MOST_REMEMBERED:
            self._buckets.popitem(last=False)
        bucket.left = min(bucket.left + max(now_s - bucket.time_s, 0) * rate, full)
        bucket.time_s = now_s
        return bucket
