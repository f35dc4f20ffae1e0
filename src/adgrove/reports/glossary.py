"""What the names of policies and rules mean, in a phrase each."""

from typing import NamedTuple


class Term(NamedTuple):
    title: str
    phrase: str


POLICIES = {
    "auto": Term("Personalized", "adgrove's own pick for each visitor, from a blend of models"),
    "forest": Term("Forest", "personalized by a vote of many decision trees"),
    "boosted": Term("Boosted trees", "personalized by trees that correct one another"),
    "logistic": Term("Logistic regression", "personalized by a weighted sum of what is known"),
    "baseline": Term("Your own rule", "the offer that the baseline column names"),
    "best_offer": Term("Best single offer", "the same offer for everyone"),
    "random": Term("Random offer", "any offer, with equal chances"),
}
BEST_ORDER = Term("Best fixed order", "the first offer in one list that the visitor may see")

_EXPLORING = {
    "epsilon": "shows the leader, and at times a random offer",
    "softmax": "shows better offers more often",
    "adaptive-softmax": "shows better offers more often, the more so as it settles",
}
LEARNERS = {
    "random": "any offer, with equal chances",
    **{name: f"the same for all visitors: {how}" for name, how in _EXPLORING.items()},
    "auto": "personalized by adgrove's blend of models, trying what it is unsure of",
    **{f"forest+{name}": f"personalized by a forest: {how}" for name, how in _EXPLORING.items()},
}

RULES = {
    "greedy": "takes the ad that is worth the most now",
    "balance": "takes the advertiser with the most budget left",
    "msvv": "discounts each bid as its budget runs down",
    "paced": "discounts bids as budgets run down, and plans for the traffic to come",
}
