"""An advertiser's account during live decisions, where clicks are still to come."""

import numpy as np

from adgrove.budgets.auction import ACCOUNT, Record, msvv_shade
from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, kernel

LIVE_ACCOUNT = np.dtype(
    [
        *ACCOUNT.descr,
        ("held", np.float64),  # Micros that clicks still to come are expected to cost.
        ("held_elsewhere", np.float64),  # The same, for ads that other workers showed.
        ("day_start_s", np.float64),
        ("day_end_s", np.float64),
        ("active", np.int32),
        ("asap", np.int32),
    ]
)
HOUSE = -1  # In place of an account's row.


@inlined
def unclaimed_micros(account: Record) -> float:
    """Return the budget that is neither billed nor held."""
    return float(account["left"] - account["held"] - account["held_elsewhere"])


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
        account["held"] = held if held >= 1 else 0.0
        account["held_elsewhere"] = elsewhere if elsewhere >= 1 else 0.0
