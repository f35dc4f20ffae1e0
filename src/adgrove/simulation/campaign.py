"""A simulated campaign: visitors, and the true click rate of every offer for each of them.

A visitor has two categories, three numbers and many sparse 0/1 `page_N` variables. Pages belong to
topics, and a visitor mostly reads one topic, which correlates them. The log-odds of a click add a
part that all offers share to a part of each offer's own. Both are sums of traits and of products
of two traits, and a linear model cannot express the products.
"""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, logit

from adgrove.errors import AdgroveError, require_count
from adgrove.runtime.arrays import Bools, Floats
from adgrove.tables import write_table

MAX_OFFERS = 1_000
MAX_VARIABLES = 10_000
MAX_ROWS = 100_000_000
MAX_CELLS = 20_000_000_000

_DEVICES = {"phone": 0.5, "desktop": 0.4, "tablet": 0.1}
_REGIONS = {"north": 0.3, "south": 0.25, "east": 0.2, "west": 0.15, "abroad": 0.1}
_PROFILE = ("device", "age", "visits", "region", "basket")
_TOPICS = 6
_KEY_PAGES = 2  # Reading one of a topic's first pages shows an interest in it.
_CALIBRATION_ROWS = 20_000
_ROWS_AT_ONCE = 100_000
_CELLS_AT_ONCE = 100_000_000


class Campaign:
    """Offers and visitors with known click rates. The seed fixes the truth.

    `personal` scales how much tastes differ: at 0, one offer is the best for every visitor.
    `gap` sets the offers' mean rates apart: they run from 1 - gap to 1 + gap times `click_rate`.
    """

    def __init__(
        self,
        offers: int = 4,
        variables: int = 30,
        *,
        click_rate: float = 0.03,
        personal: float = 1.0,
        gap: float = 0.1,
        seed: int = 0,
    ) -> None:
        require_count("offers", offers, MAX_OFFERS)
        require_count("variables", variables, MAX_VARIABLES)
        if not (0 <= gap < 1 and 0 < click_rate * (1 + gap) < 1):
            raise AdgroveError(
                f"A click rate of {click_rate} with a gap of {gap} puts an offer outside (0, 1)."
            )
        if not np.isfinite(personal):
            raise AdgroveError(f"The strength of tastes must be a number, not {personal}.")
        self.offer_names = [f"offer_{number + 1}" for number in range(offers)]
        self._pages = [f"page_{number + 1}" for number in range(variables - len(_PROFILE))]
        self.variables = [*_PROFILE[:variables], *self._pages]
        self._seed = seed
        rng = np.random.default_rng([seed, 0])
        self._page_density = rng.uniform(0.003, 0.02, len(self._pages))
        terms = _terms(self._draw(_CALIBRATION_ROWS, rng, _TOPICS * _KEY_PAGES))
        self._weights = _draw_weights(offers, personal, rng)
        mean_rates = click_rate * (1 + gap * rng.permutation(np.linspace(-1, 1, offers)))
        self._intercepts = _intercepts(terms, self._weights, mean_rates)

    def visitors(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        """Draw contexts. Pages are Boolean columns, which take one bit a value."""
        require_count("rows", rows, min(MAX_ROWS, MAX_CELLS // len(self.variables)))
        return self._draw(rows, rng, len(self._pages))

    def rates(self, visitors: pl.DataFrame) -> Floats:
        """Return the true click rates, rows x offers, for contexts or for a log."""
        rates: Floats = expit(_terms(visitors) @ self._weights + self._intercepts)
        return rates

    def log(self, rows: int, seed: int | None = None) -> pl.DataFrame:
        """Serve offers uniformly at random, and return `offer`, `click` and the context."""
        rng = np.random.default_rng([self._seed if seed is None else seed, 1])
        visitors = self.visitors(rows, rng)
        shown = rng.integers(len(self.offer_names), size=rows)
        chance = np.empty(rows)
        for start in range(0, rows, _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            odds = np.einsum("rt,rt->r", _terms(visitors[part]), self._weights.T[shown[part]])
            chance[part] = expit(odds + self._intercepts[shown[part]])
        offer = pl.Series("offer", self.offer_names).gather(shown)
        click = pl.Series("click", rng.random(rows) < chance, pl.UInt8)
        return pl.DataFrame([offer, click, *visitors])

    def _draw(self, rows: int, rng: np.random.Generator, pages: int) -> pl.DataFrame:
        profile = [
            _category("device", _DEVICES, rows, rng),
            pl.Series("age", (18 + 62 * rng.beta(2, 3.5, rows)).astype(np.int16)),
            pl.Series("visits", rng.geometric(0.25, rows).astype(np.int16)),
            _category("region", _REGIONS, rows, rng),
            pl.Series("basket", rng.lognormal(3.2, 0.8, rows).round(2)),
        ]
        topics = rng.integers(_TOPICS, size=rows)
        readers = [np.flatnonzero(topics == topic) for topic in range(_TOPICS)]
        columns = profile[: len(self.variables)]
        for page, name in enumerate(self._pages[:pages]):
            density, fans = self._page_density[page], readers[page % _TOPICS]
            fan_density = 0.6 if page < _TOPICS * _KEY_PAGES else 8 * density
            read = _sparse_flags(rows, density, rng)
            read[fans[_sparse_flags(len(fans), fan_density, rng)]] = True
            columns.append(pl.Series(name, read))
        return pl.DataFrame(columns)


def write_log(log: pl.DataFrame, path: Path) -> None:
    """Write a simulated log. In text, 0 and 1 take a third of the room of false and true."""
    if path.suffix.lower() == ".parquet":
        write_table(log, path)
    else:  # In parts, since a flag then takes a byte and not a bit.
        parts = log.iter_slices(_CELLS_AT_ONCE // log.width)
        write_table((part.cast({pl.Boolean: pl.UInt8}) for part in parts), path)


def _category(
    name: str, shares: dict[str, float], rows: int, rng: np.random.Generator
) -> pl.Series:
    drawn = rng.choice(len(shares), rows, p=list(shares.values()))
    return pl.Series(name, list(shares)).gather(drawn)


def _sparse_flags(rows: int, density: float, rng: np.random.Generator) -> Bools:
    """Draw only the positions of the ones. The Poisson count makes up for repeated positions."""
    flags = np.zeros(rows, np.bool_)
    flags[rng.integers(max(rows, 1), size=rng.poisson(-rows * np.log1p(-density)))] = True
    return flags


def _terms(visitors: pl.DataFrame) -> Floats:
    """Return the columns on which the log-odds are linear. `_draw_weights` follows their order."""
    present = set(visitors.columns)

    def holds(name: str, test: Any) -> Bools:
        if name not in present:
            return np.zeros(len(visitors), np.bool_)
        return np.asarray(test(visitors[name]).to_numpy(), np.bool_)

    def reads(topic: int) -> Bools:
        pages = [f"page_{topic + 1 + _TOPICS * key}" for key in range(_KEY_PAGES)]
        read = [holds(page, lambda flags: flags.cast(pl.Boolean)) for page in pages]
        return np.asarray(np.any(read, axis=0))

    phone = holds("device", lambda device: device == "phone") - 0.5
    midlife = holds("age", lambda age: age.is_between(31, 48)) - 0.5
    regular = holds("visits", lambda visits: visits >= 3) - 0.5
    abroad = holds("region", lambda region: region == "abroad")
    big_basket = holds("basket", lambda basket: basket > 50)
    interests = [reads(topic) for topic in range(_TOPICS)]
    switches = [phone, midlife, regular]
    products = [2 * interest * switches[topic % 3] for topic, interest in enumerate(interests)]
    crossed = [2 * phone * midlife, 2 * midlife * regular]
    return np.column_stack([regular, abroad, big_basket, *crossed, phone, *interests, *products])


def _draw_weights(offers: int, personal: float, rng: np.random.Generator) -> Floats:
    """Return terms x offers. Tastes are centered, so that they leave the shared part as it is."""
    signs = rng.choice([-1.0, 1.0], _TOPICS)
    shared = np.concatenate([[0.4, -0.5, 0.5, 1.0, 0.6, 0.0], np.zeros(_TOPICS), 0.6 * signs])
    scale = np.concatenate([[0.2, 0.2, 0.2, 0.2, 0.2, 0.3], np.full(2 * _TOPICS, 0.45)])
    tastes = rng.normal(size=(len(shared), offers))
    tastes -= tastes.mean(axis=1, keepdims=True)
    tastes /= np.maximum(tastes.std(axis=1, keepdims=True), 1e-12)
    weights: Floats = shared[:, None] + personal * scale[:, None] * tastes
    return weights


def _intercepts(terms: Floats, weights: Floats, mean_rates: Floats) -> Floats:
    """Find the intercept that gives each offer its mean rate, over the few kinds of visitor."""
    kinds = pl.DataFrame(terms, orient="row").group_by(pl.all(), maintain_order=True).len()
    shares, scores = kinds["len"].to_numpy() / len(terms), kinds.drop("len").to_numpy() @ weights
    intercepts: Floats = logit(mean_rates)
    for _ in range(12):
        intercepts += logit(mean_rates) - logit(shares @ expit(scores + intercepts))
    return intercepts
