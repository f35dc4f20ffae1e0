"""Between expected rewards and margins, which are log odds for clicks and the amount otherwise."""

from scipy.special import expit, logit

from adgrove.runtime.arrays import Floats


def to_margins(rewards: Floats, are_clicks: bool) -> Floats:
    return logit(rewards) if are_clicks else rewards


def from_margins(margins: Floats, are_clicks: bool) -> Floats:
    return expit(margins) if are_clicks else margins
