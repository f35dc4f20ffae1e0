"""A budget's account during live decisions, where clicks are still to come."""

import numpy as np

from adgrove.budgets.auction import ACCOUNT, Record, is_ahead, msvv_shade
from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, kernel

LIVE_ACCOUNT = np.dtype(
    [
        *ACCOUNT.descr,
        ("held", np.float64),  # Micros that the ads shown are still expected to cost.
        ("held_elsewhere", np.float64),  # The same, for ads that other workers showed.
        ("unshared", np.int64),  # What this worker has held since it read the others' holds.
        ("day_start_s", np.float64),
        ("day_end_s", np.float64),
        ("active", np.int32),
        ("asap", np.int32),
    ]
)
HOUSE = -1  # In place of an account's row.
_UNSHARED_PART = 0.01  # Of a budget: what one worker holds before it reads the others' holds.


@inlined
def add_hold(account: Record, hold: int, price: int) -> bool:
    """Say if the worker should now read the other workers' holds."""
    account["held"] += hold
    account["unshared"] += hold
    return bool(account["unshared"] > max(int(_UNSHARED_PART * account["budget"]), price))


@inlined
def unclaimed_micros(account: Record) -> float:
    """Return the budget that is neither billed nor held.

    A worker that releases another's hold goes below 0, so only the sum of their holds has meaning.
    """
    return float(account["left"] - max(account["held"] + account["held_elsewhere"], 0.0))


@inlined
def is_ahead_today(account: Record, advertiser: Record, price: int, now_s: float) -> bool:
    """Say if a daily budget should wait. A campaign's is paced whenever its advertiser's is."""
    if advertiser["asap"] or not advertiser["throttled"]:
        return False
    progress = (now_s - account["day_start_s"]) / (account["day_end_s"] - account["day_start_s"])
    return is_ahead(unclaimed_micros(account), account["budget"], price, progress)


@inlined
def live_shade(account: Record) -> float:
    """Return what multiplies the advertiser's bid x click rate in the ranking."""
    if account["asap"]:
        return 1.0
    return float(account["correction"] * msvv_shade(unclaimed_micros(account), account["budget"]))


@kernel
def fade_holds(accounts: Array, kept: float) -> None:
    """Keep this share of every hold. Less than a micro expires."""
    for row in range(len(accounts)):
        account = accounts[row]
        held, elsewhere = account["held"] * kept, account["held_elsewhere"] * kept
        account["held"] = held if abs(held) >= 1 else 0.0
        account["held_elsewhere"] = elsewhere if abs(elsewhere) >= 1 else 0.0
