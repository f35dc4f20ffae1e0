"""A clock that does not follow a brief jump of the system's or the database's.

A jump is a change of the time that the machine's uptime does not share. Uptime counts sleep, so a
machine that wakes has made no jump.
"""

import logging
import math
import sys
import time
from datetime import timedelta
from typing import NamedTuple

STEP_S = 60  # A change up to this size is an ordinary correction, and is followed at once.
DOUBT_S = 300  # A larger one is followed once it has lasted this long.

_UPTIME = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


class _Jump(NamedTuple):
    offset_s: float
    seen_s: float  # The uptime at which it was first seen.


class _Start(NamedTuple):
    """The offsets that would put a wrong start right, which need not last to be followed."""

    least_s: float
    most_s: float
    until_s: float  # An uptime.


class SteadyClock:
    """An offset is a time less the uptime. So a copy goes on in another process of the machine."""

    def __init__(self) -> None:
        self._offset_s: float | None = None
        self._jump: _Jump | None = None
        self._start: _Start | None = None

    def read(self, given_s: float) -> float:
        """Return the time, where the clock that it follows says `given_s`."""
        uptime_s, own_s = time.clock_gettime(_UPTIME), self._offset_s
        offset_s = given_s - uptime_s
        if own_s is None or abs(offset_s - own_s) <= STEP_S:
            self._offset_s, self._jump = offset_s, None
        elif self._follows(offset_s, own_s, uptime_s):
            self._offset_s, self._jump, self._start = offset_s, None, None
        else:
            return uptime_s + own_s
        return given_s

    def resume(self, last_s: float, given_s: float) -> None:
        """Start a service whose store was last in use at `last_s`.

        A later time may be the end of an outage, so it is taken. An earlier one is a jump back.
        """
        uptime_s = time.clock_gettime(_UPTIME)
        is_behind = given_s < last_s - STEP_S
        self._offset_s = (last_s if is_behind else given_s) - uptime_s
        most_s = math.inf if is_behind else self._offset_s
        self._start = _Start(last_s - STEP_S - uptime_s, most_s, uptime_s + DOUBT_S)

    def _follows(self, offset_s: float, own_s: float, uptime_s: float) -> bool:
        start, jump = self._start, self._jump
        if start and uptime_s < start.until_s and start.least_s <= offset_s <= start.most_s:
            return True
        size = timedelta(seconds=round(abs(offset_s - own_s)))
        change = f"{'ahead' if offset_s > own_s else 'back'} by {size}"
        if jump is None or abs(offset_s - jump.offset_s) > STEP_S:
            jump = self._jump = _Jump(offset_s, uptime_s)
            logging.getLogger("adgrove").warning(
                f"The clock jumped {change}. It is followed only if that lasts {DOUBT_S} s."
            )
        if has_lasted := uptime_s - jump.seen_s >= DOUBT_S:
            logging.getLogger("adgrove").warning(f"Following the clock {change}.")
        return has_lasted
