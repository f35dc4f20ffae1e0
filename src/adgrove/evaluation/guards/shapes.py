"""Stopping on a log whose rows are not one showing each: rows of totals, and rows of events."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.evaluation.guards.showing_counts import (
    caps,
    counts_rare_clicks,
    divides_rates,
    names_click_rate,
    sums_amounts,
)
from adgrove.evaluation.totals.breakdowns import follows
from adgrove.evaluation.traffic import sample_of
from adgrove.runtime.arrays import Floats
from adgrove.tables import Log, Stack, fold_name
from adgrove.tables.logs.events import names_events
from adgrove.tables.logs.frequencies import frequencies_of
from adgrove.tables.logs.impressions import names_impressions, names_ratio, words_of

_ROWS_TO_GLANCE_AT = 20_000
_AUDIENCE = re.compile(
    r"(?:.* )?(?:views|viewed|shown|displays|sessions|visits|users|visitors|reach|trials|exposures"
    r"|count|total|n|size)"
)
_COUNT = re.compile(rf"^(?:{_AUDIENCE.pattern})$|freq|cnt|num|weight")
_VIEW = re.compile(r"(?i)view|impression|\bimp\b|show|display|expos|sen[dt]|deliver|serve")
_MANY_SHOWINGS = 20
_FEW_ROWS = 10  # For each offer.
_NEARLY_ALL = 0.95
_ROWS_TO_PAIR = 2_000
_FEWEST_ALONE = 10
_MOST_BREAKDOWNS = 20


def check_shape(log: Log, keep: Sequence[str]) -> None:
    """Columns to `keep` raise no suspicion."""
    if log.is_joined:
        return
    contexts, kept = log.contexts, set(map(fold_name, keep))
    if isinstance(contexts, Stack):
        contexts = contexts.table(rows=slice(_ROWS_TO_GLANCE_AT)).frame
    glance = [own for own in contexts.head(_ROWS_TO_GLANCE_AT) if fold_name(own.name) not in kept]
    if name := next(_impression_columns(log, glance), None):
        raise AdgroveError(
            f"{log.name} seems to hold totals, where a row stands for as many showings as column "
            f"{name!r} says. If so, give --impressions {name!r}, and a total such as the clicks "
            f"as --reward. If each row is one showing, give --keep {name!r}."
        )
    if name := next((own.name for own in glance if _counts_outcomes(log, own)), None):
        raise AdgroveError(
            f"{log.name} seems to count showings in column {name!r}, with one row for those that "
            f"earned a reward and one for the rest. If so, give --impressions {name!r}. If each "
            f"row is one showing, give --keep {name!r}."
        )
    ids = [*glance, *log.ignored.head(_ROWS_TO_GLANCE_AT)]
    if name := next((own.name for own in ids if _pairs_outcomes(log, own)), None):
        raise AdgroveError(
            f"{log.name} seems to hold events: nearly every rewarded row has the same {name!r} as "
            f"a row without a reward, as a click has with its view. If so, give --id {name!r}"
            f"{' in place of --ignore' * (name in log.ignored)}. If each row is one showing, give "
            f"--keep {name!r}{' in its place' * (name in log.ignored)}."
        )
    for labels in glance if log.labels is None else [log.labels, *glance]:
        if fold_name(labels.name) not in kept and (view := _view_label(log, labels)):
            raise AdgroveError(
                f"{log.name} seems to hold events, so a rewarded row would count as a showing "
                f"beside its {view!r} row. Give --id the column that the two share. If each row "
                f"is one showing, give --keep {labels.name!r}."
            )


def _impression_columns(log: Log, glance: list[pl.Series]) -> Iterator[str]:
    """Yield the columns that could count a row's showings, the likeliest first."""
    rewards, offers = log.rewards[:_ROWS_TO_GLANCE_AT], log.offers[:_ROWS_TO_GLANCE_AT]
    are_clicks, are_counts = is_binary(log.rewards), _are_counts(rewards)
    numbers = [own for own in glance if own.dtype.is_numeric() and own.count()]
    if are_clicks:  # Totals that are all 0 or 1 are rare, so only a name tells.
        numbers = [own for own in numbers if names_impressions(own.name)]
    is_short = len(log.offers) <= _FEW_ROWS * len(log.offer_names)
    for column in sorted(numbers, key=lambda own: not names_impressions(own.name)):
        counts = column.cast(float).fill_nan(0).fill_null(0).to_numpy()
        words = words_of(column.name)
        if not _are_counts(counts) or names_ratio(column.name) or words.endswith("id"):
            continue
        are_many = np.median(counts) >= _MANY_SHOWINGS
        bounds = are_counts and np.mean(rewards <= counts) >= _NEARLY_ALL
        if names_impressions(column.name):
            is_total = are_many or not are_clicks
        elif _AUDIENCE.fullmatch(words):
            is_total = are_many or (bounds and follows(counts, rewards))
        else:
            is_total = bounds and are_many and (is_short or follows(counts, rewards))
        if not is_total and not are_clicks:
            seen = (column.name, counts, rewards, offers)
            is_total = are_counts and (caps(counts, rewards) or counts_rare_clicks(*seen))
            is_total = is_total or sums_amounts(*seen)
        if not is_total and are_many and not are_counts:
            is_total = names_click_rate(log.reward_name) or divides_rates(counts, rewards, offers)
        if is_total:
            yield column.name


def _are_counts(values: Floats) -> bool:
    return bool(((values >= 0) & (values == np.floor(values))).all())


def _counts_outcomes(log: Log, column: pl.Series) -> bool:
    """Whether a column holds the counts of a frequency table."""
    contexts = log.contexts
    if isinstance(contexts, Stack) or contexts.width > _MOST_BREAKDOWNS:
        return False
    if len(column) < len(log.offers) or not column.dtype.is_numeric() or column.has_nulls():
        return False
    counts = column.cast(float).to_numpy()
    if not _are_counts(counts) or counts.mean() < _MANY_SHOWINGS:
        return False
    if len(counts) < _FEW_ROWS and not _COUNT.search(words_of(column.name)):
        return False  # So few rows may pair up by chance.
    others = pl.DataFrame({column.name: log.offers}).hstack(contexts.drop(column.name))
    return frequencies_of(others, counts, log.rewards) is not None


def _pairs_outcomes(log: Log, glance: pl.Series) -> bool:
    """Whether rewarded rows always share their value with a plain row, and plain rows do not.

    A returning visitor's rows have company as often with a reward as without one.
    """
    is_id = glance.dtype == pl.String or glance.dtype.is_integer()
    if glance.dtype.is_float():  # Google Analytics' ids have a point in them.
        is_id = words_of(glance.name).endswith("id") or (glance == glance.floor()).all()
    if not is_id or glance.n_unique() < 0.2 * len(glance):
        return False
    is_plain = log.rewards == 0
    values = (log.ignored if glance.name in log.ignored else log.contexts).get_column(glance.name)
    plain = values.filter(is_plain).drop_nulls()
    rewarded = values.filter(~is_plain).drop_nulls()
    if not len(plain) or not len(rewarded):
        return False

    def share_alone(some: pl.Series, itself: int) -> float:
        sample = some.gather(sample_of(np.arange(len(some)), _ROWS_TO_PAIR, 0))
        found = plain.filter(plain.is_in(sample.implode())).rename("id").value_counts()
        shared = found.filter(pl.col("count") > itself)["id"]
        return 1 - float(sample.is_in(shared.implode()).to_numpy().mean())

    usual = share_alone(plain, itself=1)
    is_clear = usual >= 0.1 and usual * len(rewarded) >= _FEWEST_ALONE
    return is_clear and share_alone(rewarded, itself=0) <= usual / 4


def _view_label(log: Log, labels: pl.Series) -> str | None:
    """Return what a column that names events calls a view, if rewarded rows are never views.

    Or return the name of a column that marks the views, which are then all the other rows.
    """
    is_plain = log.rewards[: len(labels)] == 0
    if _VIEW.search(labels.name) and (labels.dtype.is_numeric() or labels.dtype == pl.Boolean):
        marks_views = np.array_equal(labels.cast(float).to_numpy(), is_plain)
        return labels.name if marks_views and (~is_plain).sum() >= _FEWEST_ALONE else None
    if labels.dtype != pl.String or not names_events(labels.name):
        return None
    commonest = labels.filter(is_plain).value_counts(sort=True).to_series().drop_nulls()
    view = next((str(own) for own in commonest.head(3) if _VIEW.search(own)), None)
    rewarded = labels.filter(~is_plain)
    is_clear = len(rewarded) >= _FEWEST_ALONE or labels is log.labels
    return view if view and is_clear and not (rewarded == view).any() else None
