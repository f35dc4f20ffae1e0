"""Telling from its values alone that a column counts the showings that each row stands for."""

import math
import re

import numpy as np
from scipy.special import xlogy

from adgrove.evaluation.totals.breakdowns import follows, rank_correlation
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.tables.logs.impressions import words_of

# An amount may well be in proportion to one of these, in a log of single showings.
_MEASURE = re.compile(
    r"price|income|salary|value|amount|revenue|spen[dt]|cost|sales|balance|budget|cart|basket"
    r"|cents|length|duration|minutes|seconds|score|points|\bage\b"
)
_CLICK_RATE = re.compile(r"\b(?:ctr|cvr|(?:click|through|conv|conversion|open) rate|klickrate)\b")
_REPORT_ROWS = 100  # For each offer. So few cannot show how the noise grows.
_REPORT_SHOWINGS = 100
_FEWEST_CHANCES = 10
_FEWEST_MISFITS = 8
_POWERS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)  # Of a count, as which rewards might grow.
_CLEARLY_LIKELIER = 5  # A difference in log-likelihood.


def caps(counts: Floats, rewards: Floats) -> bool:
    """Whether no reward is above its row's count, though many are above other rows' counts."""
    by_chance = np.searchsorted(np.sort(counts), rewards).sum() / len(counts)
    return bool((rewards <= counts).all() and by_chance >= _FEWEST_CHANCES)


def counts_rare_clicks(name: str, counts: Floats, rewards: Floats, offers: Ints) -> bool:
    """Whether rewards come in proportion to the counts, one by one, and never pass them."""
    if _MEASURE.search(words_of(name)) or (rewards > counts).any():
        return False
    shown = counts > 0
    counts, rewards, offers = counts[shown], rewards[shown], offers[shown]
    clicks = np.bincount(offers, rewards)[offers]

    def expected(power: float) -> Floats:
        return np.asarray(clicks * counts**power / np.bincount(offers, counts**power)[offers])

    fits = {power: xlogy(rewards, expected(power)).sum() for power in _POWERS}  # Poisson's.
    if fits[1] < max(fits[0] + _CLEARLY_LIKELIER, max(fits.values()) - _CLEARLY_LIKELIER):
        return False
    # Items in an order come several at a time, far more often than separate clicks do.
    pairs, by_chance = rewards @ (rewards - 1) / 2, np.square(expected(1)).sum() / 2
    return bool(pairs <= 2 * by_chance + 4)


def sums_amounts(name: str, counts: Floats, rewards: Floats, offers: Ints) -> bool:
    """Whether rewards grow in proportion to the counts, and vary as sums of that many do."""
    if _MEASURE.search(words_of(name)) or not follows(counts, rewards):
        return False
    shown = counts > 0
    counts, rewards, offers = counts[shown], rewards[shown], offers[shown]
    offers = np.unique(offers, return_inverse=True)[1]
    if np.ptp(counts) == 0:
        return False
    is_large = counts > counts.mean()
    small, large = (rewards[half].sum() / counts[half].sum() for half in (~is_large, is_large))
    rates = np.bincount(offers, rewards) / np.bincount(offers, counts)
    if not small / 2 < large < 2 * small:
        return False
    if len(counts) <= _REPORT_ROWS * len(rates) and np.median(counts) >= _REPORT_SHOWINGS:
        return True
    # A sum's error grows with its count, and the error of its mean shrinks.
    errors = np.abs(rewards - rates[offers] * counts)
    return _rises(counts, errors) and _rises(counts, -errors / counts)


def divides_rates(counts: Floats, rewards: Floats, offers: Ints) -> bool:
    """Whether rewards are shares of the counts, or percentages of them."""
    shown = counts > 0
    counts, rewards, offers = counts[shown], rewards[shown], offers[shown]
    if rewards.min() < 0 or rewards.max() > 100 or np.mean(rewards > 0) < 0.5:
        return False
    whole = 1 if rewards.max() <= 1 else 100
    places = next((own for own in range(9) if (rewards.round(own) == rewards).all()), 9)

    def fit(some: Floats) -> Bools:
        """Whether a whole number of clicks gives each rate, as far as it is written."""
        nearest = np.round(some * rewards / whole) * whole / some
        return np.asarray(np.abs(nearest - rewards) <= 0.51 * 10.0**-places)

    # Round or large counts fit any row's rate, which tells nothing.
    if fit(counts).all() and (~fit(np.roll(counts, 1))).sum() >= _FEWEST_MISFITS:
        return True
    # Coarse rounding hides the clicks, but rates still settle as their counts grow.
    means = np.bincount(offers, rewards)[offers] / np.bincount(offers)[offers]
    is_level = not _rises(counts, rewards - means) and not _rises(counts, means - rewards)
    return is_level and _rises(counts, -np.abs(rewards - means))


def names_click_rate(reward: str) -> bool:
    """Whether a reward is called a rate that one showing cannot have."""
    return bool(_CLICK_RATE.search(words_of(reward)))


def _rises(first: Floats, second: Floats) -> bool:
    """Whether two columns rise together beyond chance, however loosely."""
    return rank_correlation(first, second) > max(0.1, 3.5 / math.sqrt(len(first)))
