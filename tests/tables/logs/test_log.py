import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from adgrove.errors import AdgroveError
from adgrove.tables import (
    LogColumns,
    as_offer_names,
    as_propensities,
    as_rewards,
    offer_name,
    read_log,
    read_table,
    write_table,
)

EVERY_PART = LogColumns("ad", "click", "p", "could", "who", "when", ignore=("spend",))
LOG = """Ad,Click,P,Could,Who,When,Spend,age
ad 10,yes,50%,ad 10|ad 2,u1,2025-03-02,1,31
ad 2,N,1,ad 2,,2025-03-01,1,40
007,2.5,0.25,007 | ad 2 | ad 10 | new,u1,2025-03-03,1,
007,0,0.25,007,,2025-03-03,1,18
"""


def test_every_part_of_a_log(saved):
    log = read_log(saved(LOG), EVERY_PART)
    assert log.offer_names == ("007", "ad 2", "ad 10")
    assert log.offers.tolist() == [2, 1, 0, 0]
    assert log.rewards.tolist() == [1, 0, 2.5, 0]
    assert log.propensities.tolist() == [0.5, 1, 0.25, 0.25]
    assert log.eligible.table().tolist() == [[0, 1, 1], [0, 1, 0], [1, 1, 1], [1, 0, 0]]
    assert log.visitors.tolist() == [0, 1, 0, 2]
    assert np.argsort(log.times, stable=True).tolist() == [1, 0, 2, 3]
    assert log.contexts.to_dict(as_series=False) == {"age": [31, 40, None, 18]}
    assert "never shown: 'new'" in log.notes[0]
    assert log.where(2, "click").endswith("line 4, column 'Click'")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",N,", ",maybe,", "line 3, column 'Click': 'maybe' is not a reward"),
        (",N,", ",,", "line 3, column 'Click': the reward is missing"),
        (",N,", ",inf,", "line 3, column 'Click': 'inf' is not a reward"),
        ("N,1,", "N,0,", "line 3, column 'P': '0' is not a propensity"),
        ("N,1,", "N,1.5,", "line 3, column 'P': '1.5' is not a propensity"),
        ("ad 2,N", ",N", "line 3, column 'Ad': the offer is missing"),
        ("1,ad 2,", "1,007,", "line 3, column 'Could': the offer shown, 'ad 2', is not among"),
        ("2025-03-01", "", "line 3, column 'When': the time is missing"),
        ("2025-03-01", "soon", "line 3, column 'When': 'soon' is not a date or time"),
        ("Click", "Clicks", "no column 'click'. Did you mean 'Clicks'"),
        ("Spend", "Spent", "no column 'spend'. Did you mean 'Spent'"),
        (LOG[LOG.index("\n") :], "", "has no rows"),
    ],
)
def test_bad_logs(saved, old, new, message):
    with pytest.raises(AdgroveError, match=message):
        read_log(saved(LOG.replace(old, new)), EVERY_PART)


def test_a_column_plays_one_part():
    with pytest.raises(AdgroveError, match="both the offer and the reward"):
        read_log([{"a": 1}], LogColumns("a", "A"))


def test_offers_that_are_numbers_and_no_context(saved):
    log = read_log(saved("offer,reward\n1.0,0\n1,1\n10,0\n2,0\n"))
    assert (log.offer_names, log.contexts.shape) == (("1", "2", "10"), (4, 0))


@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.parquet", "log.jsonl"])
def test_an_export_needs_no_options(tmp_path, name):
    export = {
        "offer": ["a", "=b"],
        "reward": [0.0, 1.0],
        "propensity": [1.0, 0.5],
        "eligible": [["a"], ["a", "=b"]],
        "slot": [1, 2],
        "time": [datetime(2025, 3, day, tzinfo=UTC) for day in (5, 4)],
        "visitor": ["ab12", "ab12"],
        "context.country": ["NA", "FR"],
        "context.time": ["noon", "night"],
    }
    write_table(pl.DataFrame(export), tmp_path / name)
    log = read_log(tmp_path / name)
    assert log.contexts.columns == ["slot", "country", "time"]
    assert (log.offer_names, log.propensities.tolist()) == (("=b", "a"), [1, 0.5])
    assert log.eligible.table().tolist() == [[False, True], [True, True]]
    assert log.visitors.tolist() == [0, 0]
    assert log.times[0] - log.times[1] == 86_400_000_000
    assert read_table(tmp_path / name, only=log.contexts.columns).frame.equals(log.contexts)
    assert read_log(tmp_path / name, LogColumns(ignore=["country"])).contexts.width == 2


def event(**changes):
    actions = [{"_tag": "tea"}, {"i": {"id": "latte"}}, {"_tag": "mocha"}]
    context = {"User": [{"age": 30}, {"city": "Lyon"}], "_multi": actions}
    label = {"_label_cost": -1, "_label_probability": 0.8, "_label_Action": 2, "_labelIndex": 1}
    rest = {"Timestamp": "2021-02-04T16:31:29.2460000Z", "a": [2, 1], "c": context}
    return json.dumps(label | rest | changes) + "\n"


def test_dsjson(saved):
    tea = event(_label_cost=0, _label_probability=0.1, _label_Action=1, _labelIndex=0, a=[1])
    log = read_log(saved(event() + event(_skipLearn=True) + '{"RewardValue": 1}\n' + tea))
    assert (log.offer_names, log.offers.tolist()) == (("latte", "tea"), [0, 1])
    assert (log.rewards.tolist(), log.propensities.tolist()) == ([1, 0], [0.8, 0.1])
    assert log.eligible.table().tolist() == [[True, True], [False, True]]
    assert log.contexts.row(0, named=True) == {"User.age": 30, "User.city": "Lyon"}
    assert log.where(1).endswith("line 4")
    assert "skipped 2 lines" in log.notes[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_labelIndex": 7}, "no action 8"),
        ({"_label_cost": "x"}, "_label_cost"),
        ({"_outcomes": []}, "several slots"),
        ({"pdrop": 0.5}, "different rates"),
    ],
)
def test_bad_dsjson(saved, changes, message):
    with pytest.raises(AdgroveError, match=f"line 2.*{message}"):
        read_log(saved(event() + event(**changes)))


@pytest.mark.parametrize("container", [list, tuple, iter, np.array, pd.Series, pl.Series])
def test_loose_sequences(container):
    assert as_rewards(container([True, False])).tolist() == [1, 0]
    assert as_rewards(container(["Y", "0.5"])).tolist() == [1, 0.5]
    assert as_propensities(container([1.0, 0.5])).tolist() == [1, 0.5]
    assert as_offer_names(container([1.0, 2.5])) == ["1", "2.5"]
    assert (len(as_rewards(container([]))), as_offer_names(container([]))) == (0, [])
    with pytest.raises(AdgroveError, match="propensities, row 2: '0' is not a propensity"):
        as_propensities(container([1, 0]))


def test_rewards_do_not_share_the_callers_array():
    mine = np.array([1.0, 0.0])
    assert not np.shares_memory(as_rewards(mine), mine)


def test_one_offer_name_agrees_with_many():
    values = [1, 1.0, "1.0", np.int64(1), " NA ", "007", True, 2.5]
    expected = ["1", "1", "1", "1", "NA", "007", "true", "2.5"]
    assert [offer_name(value) for value in values] == as_offer_names(values) == expected
