from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from adgrove.errors import AdgroveError
from adgrove.evaluation.guards import targeting
from adgrove.evaluation.guards.checks import check_log
from adgrove.evaluation.guards.regions import Regions
from adgrove.explore import draw
from adgrove.tables import LogColumns, read_log

ROWS = 9_000
RNG = np.random.default_rng(0)
SCORE, NOISE, CHANCE = RNG.normal(size=ROWS), RNG.normal(size=ROWS), RNG.random(ROWS)
PHONE = RNG.random(ROWS) < 0.5
UNIFORM = np.full((ROWS, 3), 1 / 3)
TARGETED = np.where(PHONE[:, None], [0.7, 0.2, 0.1], [0.1, 0.3, 0.6])


def served(table=UNIFORM, rates=(0.05, 0.1, 0.2)):
    rng, rows = np.random.default_rng(1), np.arange(ROWS)
    shown = draw(table, rng)
    clicks = rng.random(ROWS) < np.broadcast_to(rates, (ROWS, 3))[rows, shown]
    columns = {"offer": np.array(list("abc"))[shown], "reward": clicks, "p": table[rows, shown]}
    return pl.DataFrame(columns | {"score": SCORE, "phone": PHONE})


def checked(frame, propensity=None, keep=(), **columns):
    frame = frame if propensity else frame.drop("p")
    return check_log(read_log(frame, LogColumns(propensity=propensity, **columns)), keep)


CLICK, SOMETIMES = pl.col("reward"), pl.lit(pl.Series(CHANCE))
WOBBLE = pl.lit(pl.Series(NOISE))
MOMENTS = pl.lit(pl.Series([datetime(2025, 1, 1) + timedelta(minutes=7 * i) for i in range(ROWS)]))
LEAKS = {
    "copy": CLICK,
    "opposite": ~CLICK,
    "noisy copy": CLICK ^ (SOMETIMES < 0.01),
    "later purchase": CLICK & (SOMETIMES < 0.08),
    "amount": (CLICK & (SOMETIMES < 0.08)) * (50 + 10 * WOBBLE),
    "refund or charge": CLICK * WOBBLE,
    "missing without a click": pl.when(CLICK).then(WOBBLE),
    "time of the click": pl.when(CLICK).then(MOMENTS),
    "category": pl.when(CLICK & (SOMETIMES < 0.3)).then(pl.lit("cart")).otherwise(pl.lit("home")),
    "dwell time": 6 * CLICK + WOBBLE,
}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("kind", ["random", "tied", "targeted"])
def test_a_column_recorded_after_the_outcome_stops_the_run(leak, kind):
    frame = served(TARGETED if kind == "targeted" else UNIFORM, *[0.1] * (kind == "tied"))
    with pytest.raises(AdgroveError, match=r"Column 'later'.*--ignore 'later'.*--keep") as stop:
        checked(frame.with_columns(later=LEAKS[leak]), "p")
    assert "score" not in str(stop.value)


@pytest.mark.parametrize("later", [2 * CLICK + WOBBLE, CLICK | (SOMETIMES < 0.1)])
def test_a_loose_leak_shows_by_changing_with_the_offer(later):
    with pytest.raises(AdgroveError, match="'later' changes with the offer"):
        checked(served().with_columns(later=later))


def test_keep_lets_a_column_through():
    frame = served(rates=0.1).with_columns(later=CLICK)
    assert "later" in checked(frame, keep=["Later"]).schema.names
    with pytest.raises(AdgroveError, match="Did you mean 'later'"):
        checked(frame, keep=["latter"])


HONEST = {
    "steep score": expit(5 * SCORE[:, None] + [-4, -3.5, -3]),
    "keen segment": np.where(PHONE[:, None], 0.92, [0.01, 0.02, 0.03]),
    "segment that never clicks": PHONE[:, None] * [0.1, 0.2, 0.3],
    "segment that always clicks": np.where(SCORE[:, None] > 1.3, 1.0, [0.05, 0.15, 0.3]),
    "one right answer": np.eye(3)[np.digitize(SCORE, [-0.5, 0.5])],
}


@pytest.mark.parametrize("rates", HONEST)
def test_strongly_predictive_context_passes(rates):
    assert checked(served(rates=HONEST[rates])).schema.names == ["phone", "score"]


@pytest.mark.parametrize("propensity", ["p", None])
def test_targeting_on_a_predictive_column_is_no_leak(propensity):
    frame = served(TARGETED, HONEST["keen segment"])
    assert checked(frame, propensity).schema.names == ["phone", "score"]


def test_unequal_random_shares_become_the_propensities():
    frame = served(np.tile([0.8, 0.15, 0.05], (ROWS, 1)))
    found = checked(frame).traffic.propensities
    assert len(set(found)) == 3
    np.testing.assert_allclose(found, frame["p"], rtol=0.1)


def test_lost_propensities_are_estimated_even_if_no_one_column_shows_the_targeting():
    frame = served(np.where((PHONE ^ (SCORE > 0))[:, None], [0.6, 0.3, 0.1], [0.1, 0.3, 0.6]))
    result = checked(frame)
    assert "targeted" in result.notes[-1]
    assert np.abs(result.traffic.propensities - frame["p"].to_numpy()).mean() < 0.05


def test_targeting_is_found_among_many_offers(monkeypatch):
    """A sample of all the offers would hold too few rows of each for a tree."""
    monkeypatch.setattr(targeting, "_MOST_CELLS", 0)  # Stops once it is found.
    monkeypatch.setattr(targeting, "_OFFERS_TO_DETECT", 10)
    rng = np.random.default_rng(0)
    sides = rng.random((24_000, 2)) < 0.5
    is_odd = (sides[:, 0] ^ sides[:, 1]) ^ (rng.random(len(sides)) < 0.1)
    frame = pl.DataFrame(sides).with_columns(
        offer=2 * rng.integers(60, size=len(sides)) + is_odd, reward=rng.random(len(sides)) < 0.1
    )
    with pytest.raises(AdgroveError, match="is targeted, and too large"):
        check_log(read_log(frame))


@pytest.mark.parametrize("has_sets", [False, True])
def test_sampling_offers_and_thinning_rows_do_not_bend_the_propensities(has_sets, monkeypatch):
    monkeypatch.setattr(targeting, "_OFFERS_TO_DETECT", 6)
    monkeypatch.setattr(targeting, "_OTHERS_FOR_EACH_SHOWN", 3)
    rng, rows = np.random.default_rng(2), np.arange(ROWS)
    allowed = (np.arange(10) < 6) | (NOISE[:, None] > 0) | (not has_sets)
    for favor in (1, 6):
        odds = allowed * np.where((PHONE ^ (SCORE > 0))[:, None] == np.arange(10) % 2, favor, 1)
        table = odds / odds.sum(axis=1, keepdims=True)
        shown = draw(table, rng)
        frame = served().with_columns(offer=shown, noise=WOBBLE)
        if has_sets:
            frame = frame.with_columns(
                sets=pl.Series([np.flatnonzero(r).tolist() for r in allowed])
            )
        result = checked(frame, eligible="sets" if has_sets else None)
        assert ("targeted" in result.notes[-1]) == (favor > 1)
        assert np.abs(np.log(result.traffic.propensities / table[rows, shown])).mean() < 0.3


def test_regions_add_up_a_table_in_parts(monkeypatch):
    monkeypatch.setattr("adgrove.evaluation.guards.regions._ENTRIES_AT_ONCE", 2_000)
    own, table = checked(served(), "p"), np.random.default_rng(3).random((ROWS, 3)) < 0.5
    regions = Regions(own.schema, own.rows, own.traffic.rewards)
    of_phone = regions.columns == "phone"
    expected = [table[side].sum(axis=0) for side in (PHONE, ~PHONE)]
    np.testing.assert_array_equal(regions.sums_of_table(table)[of_phone], expected)
    expected = [np.bincount(own.traffic.offers[side]) for side in (PHONE, ~PHONE)]
    np.testing.assert_array_equal(regions.sums(own.traffic.offers, 3)[of_phone], expected)


def test_shares_that_drift_over_time_are_targeting():
    late = np.arange(ROWS) > ROWS // 2
    frame = served(np.where(late[:, None], [0.7, 0.2, 0.1], 1 / 3)).with_row_index("at")
    assert "the time" in checked(frame, time="at").notes[-1]


NEVER = np.where(PHONE[:, None], [0.5, 0.5, 0], 1 / 3)


def test_an_offer_that_never_reaches_some_visitors_stops_the_run_unless_sets_say_so():
    with pytest.raises(AdgroveError, match=r"'phone'.*offer 'c' all but never reaches"):
        checked(served(NEVER))
    frame = served(NEVER).with_columns(sets=pl.Series(np.where(PHONE, "a|b", "a|b|c")))
    np.testing.assert_allclose(
        checked(frame, eligible="sets").traffic.propensities, frame["p"], 0.05
    )


@pytest.mark.parametrize(
    ("table", "claimed"),
    [
        (np.tile([0.6, 0.2, 0.2], (ROWS, 1)), pl.lit(1 / 3)),
        (np.where(PHONE[:, None], [0.5, 1 / 3, 1 / 6], [1 / 6, 1 / 3, 0.5]), pl.lit(1 / 3)),
        (UNIFORM, pl.lit(1.0)),
        (UNIFORM, pl.lit(0.05)),
        (TARGETED, pl.col("p").shuffle(0)),
    ],
)
def test_false_propensities_stop_the_run(table, claimed):
    with pytest.raises(AdgroveError, match="propensities disagree"):
        checked(served(table).with_columns(p=claimed), "p")


def test_true_propensities_pass_however_small_or_rounded():
    greedy = np.where(PHONE[:, None], [0.9986, 0.0007, 0.0007], [0.0007, 0.0007, 0.9986])
    assert checked(served(greedy), "p").notes == ()
    assert checked(served(greedy).filter(pl.col("p") > 0.5), "p").notes == ()  # By ill luck.
    assert checked(served().with_columns(p=0.33), "p").notes == ()


def test_a_forgotten_propensity_column_is_not_taken_for_context():
    with pytest.raises(AdgroveError, match="Pass --propensity 'Propensity'"):
        checked(served(TARGETED).with_columns(Propensity="p"))


def test_a_column_that_describes_the_offer_is_named():
    with pytest.raises(AdgroveError, match="--ignore 'banner'"):
        checked(served().with_columns(banner=pl.col("offer") + ".png"), "p")


@pytest.mark.parametrize(
    ("reward", "leaks"), [("visit", ["conversion", "spend"]), ("spend", ["conversion", "visit"])]
)
def test_hillstroms_later_outcomes_are_caught(public_data, reward, leaks):
    log = read_log(public_data / "logs/hillstrom.csv.gz", LogColumns("segment", reward))
    with pytest.raises(AdgroveError, match=" ".join(f"--ignore '{name}'" for name in leaks) + ","):
        check_log(log)


def test_a_rollout_shows_in_a_date_column_that_was_not_named_as_the_time():
    is_late = np.arange(ROWS) >= ROWS / 2
    frame = served(np.where(is_late[:, None], [0.7, 0.2, 0.1], [0.1, 0.3, 0.6]))
    days = np.datetime64("2025-01-06") + np.arange(ROWS) * 28 // ROWS
    result = checked(frame.with_columns(day=days))
    assert "depends on 'day'" in result.notes[-1]
    weights = 1 / result.traffic.propensities
    late_shares = result.traffic.by_offer(weights * is_late) / result.traffic.by_offer(weights)
    assert late_shares == pytest.approx(0.5, abs=0.05)  # Unweighted, they are 88%, 40% and 14%.


def test_a_loose_leak_among_equal_offers_gets_a_note():
    frame = served(rates=0.1).with_columns(seconds=1.5 * CLICK + WOBBLE)
    assert "--ignore 'seconds'" in checked(frame).notes[0]
    assert not any("seconds" in note for note in checked(frame, keep=["seconds"]).notes)


def test_customers_who_always_spend_more_are_no_leak_but_the_tax_is():
    frame = served().with_columns(premium=SOMETIMES < 0.25)
    frame = frame.with_columns(reward=20 + 50 * pl.col("premium") + WOBBLE)
    assert "premium" in checked(frame).schema.names
    with pytest.raises(AdgroveError, match="Column 'tax' picks out"):
        checked(frame.with_columns(tax=pl.col("reward") / 5))
