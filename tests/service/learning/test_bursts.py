import json

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.service.learning.bursts import without_bursts

RATES = {"best": 0.11, "b": 0.03, "c": 0.03, "d": 0.03}
FRENCH = '{"country":"FR"}'


def honest_rows(count, rng, rate=0.1):
    contexts = [
        json.dumps({"country": own}, separators=",:") for own in rng.choice(["FR", "DE"], count)
    ]
    return [(None, context, float(rng.random() < rate)) for context in contexts]


def thinned(rows):
    schema = {"visitor": pl.Binary, "context": pl.String, "reward": pl.Float64}
    frame = pl.DataFrame(rows, schema, orient="row").with_row_index("time_us")
    return without_bursts(frame.with_columns(worker=0))


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_honest_rows_stay_however_they_are_ordered(rate):
    rows = honest_rows(20_000, np.random.default_rng(0), rate)
    assert thinned(rows).height == 20_000
    assert thinned(sorted(rows, key=lambda row: row[1])).height == 20_000
    assert thinned([(b"%d" % (n % 50), *row[1:]) for n, row in enumerate(rows)]).height == 20_000


def test_an_offer_that_stops_working_is_no_burst():
    rng = np.random.default_rng(0)
    assert thinned(honest_rows(5000, rng) + honest_rows(3000, rng, rate=0)).height == 8000


@pytest.mark.parametrize(
    "burst",
    [
        [(b"one", FRENCH, float(n % 2)) for n in range(600)],
        [(None, FRENCH, 1.0)] * 60,
        [(None, FRENCH, 0.0)] * 2000,
        [(b"%d" % n, FRENCH, 1.0) for n in range(60)],
        [(None, f'{{"n":{n}}}', 1.0) for n in range(60)],
    ],
    ids=["named", "clicks", "reloads", "new ids", "new contexts"],
)
def test_a_burst_counts_as_a_few_visitors(burst):
    rows = honest_rows(5000, np.random.default_rng(0))
    assert thinned(rows + burst).height == pytest.approx(5000, abs=10)


def test_a_burst_among_other_traffic_is_found_by_its_context():
    rows = honest_rows(5000, np.random.default_rng(0))
    for place in range(4000, 5000, 10):
        rows[place] = (None, '{"country":"PE"}', 1.0)
    assert thinned(rows).height == 4905


def test_one_visitors_amounts_are_held_to_those_of_others():
    rows = [(None, "{}", 10.0 * (n % 10 == 0)) for n in range(1000)] + [(b"one", "{}", 1e6)] * 5
    assert thinned(rows)["reward"].max() == 200


def live_policy(site):
    return adgrove.Policy.from_bytes(site.call("GET", "/v1/placements/p/model").content)


def visit(site, rng, count, rates):
    requests = [{"context": {"country": own}} for own in rng.choice(["FR", "DE"], count).tolist()]
    site.visit(requests, lambda request, offer, slot: rates[offer], rng)
    return site.train()


def share(site, offer):
    policy = live_policy(site)
    chances = policy.probabilities([{"country": "FR"}, {"country": "DE"}])
    return chances[:, policy.offers.index(offer)].mean()


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_one_visitor_leaves_the_model_alone_and_a_change_in_taste_does_not(site):
    rng = np.random.default_rng(0)
    site.place(list(RATES))
    for count in (2000, 4000):
        visit(site, rng, count, RATES)
    for visitor, count, chance in (("one", 60, 1), (None, 60, 1), (None, 1500, 0)):
        request = {"context": {"country": "FR"}, "visitor": visitor}
        site.visit([request] * count, lambda *_, chance=chance: chance, rng)
        assert site.train()["versions"][0]["report"]["accepted"]
        assert share(site, "best") > 0.9
        assert live_policy(site).model.rates.rows.sum() == pytest.approx(6000, abs=100)
    for _ in range(3):
        visit(site, rng, 1500, RATES | {"best": 0.02, "c": 0.11})
    assert share(site, "c") > 0.8


def test_the_report_measures_the_very_model_that_goes_live(site):
    site.place("a", model="rates")
    report = visit(site, np.random.default_rng(0), 500, {"a": 0.3})["versions"][0]["report"]
    policy = live_policy(site)
    assert policy.model.rates.rows.sum() + report["held_out_rows"] == 500
    assert report["calibration"][0]["predicted"] == pytest.approx(policy.predict([{}]).item())
