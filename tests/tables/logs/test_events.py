import numpy as np
import polars as pl
import pytest

from adgrove import AdgroveError
from adgrove.tables import LogColumns, read_log

EVENTS = """id,event,ad,page,value
3,click,,landing,
1,view,A,home,
2,view,B,home,
2,click,B,landing,
2,click,B,landing,
2,purchase,(not set),thanks,10.5
2,purchase,(not set),thanks,4
3,view,A,search,
4,view,B,search,
4,view,B,search,
9,click,A,landing,
,scroll,,home,
"""


@pytest.fixture
def events(tmp_path):
    (tmp_path / "events.csv").write_text(EVENTS)
    return tmp_path / "events.csv"


@pytest.mark.parametrize(
    ("reward", "expected"), [("event=Click", [0, 1, 1, 0]), ("value", [0, 14.5, 0, 0])]
)
def test_clicks_count_once_amounts_add_up_and_context_is_the_views(events, reward, expected):
    log = read_log(events, LogColumns("ad", reward, id="id"), lazily=True)
    assert log.offers.tolist() == [0, 1, 0, 1]
    assert log.rewards.tolist() == expected
    assert log.contexts["page"].to_list() == ["home", "home", "search", "search"]
    assert log.where(2).endswith("line 9")


def test_outcomes_without_a_showing_are_counted(events):
    notes = read_log(events, LogColumns("ad", "event=click", id="id")).notes
    assert any("1 of 4 outcomes match no showing" in note and "line 12" in note for note in notes)


def test_a_click_marked_on_its_own_showing_is_no_orphan():
    rows = {"id": [1, 2, 2, 3, 4], "offer": [*"ABBAB"], "reward": [1, 1, 1, 0, 0]}
    assert read_log(pl.DataFrame(rows), LogColumns(id="id")).rewards.tolist() == [1, 1, 0, 0]


def test_an_id_with_two_offers_is_refused_until_the_offer_is_part_of_it():
    rows = pl.DataFrame({"page": [1, 1, 1, 2], "offer": [*"ABBA"], "reward": [0, 0, 1, 0]})
    with pytest.raises(AdgroveError, match=r"row 2.*'B', but it is 'A'.*--id 'offer'"):
        read_log(rows, LogColumns(id="page"))
    assert read_log(rows, LogColumns(id=["page", "offer"])).rewards.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("reward", "expected"),
    [(None, [1, 0, 1]), ("total", [12, 0, 3]), ("state=paid", [1, 0, 0])],
)
def test_outcomes_in_a_file_of_their_own(tmp_path, reward, expected):
    shown = pl.DataFrame({"id": [11, 12, 13], "offer": [*"ABA"]})
    orders = tmp_path / "orders.csv"
    orders.write_text("ID;total;state\n13.0;3;open\n11.0;5;paid\n11.0;7;paid\n77.0;1;paid\n")
    log = read_log(shown, LogColumns(reward=reward, id="id", outcomes=orders))
    assert log.rewards.tolist() == expected
    assert "outcomes match no showing" in log.notes[-1]
    assert not log.contexts.width


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (LogColumns("ad", "event"), r"--reward 'event=VALUE'"),
        (LogColumns("ad", "event=clik", id="id"), "never holds 'clik'. Did you mean 'click'"),
        (LogColumns("ad", "event=click"), r"line 2.*offer is missing.*--id"),
        (LogColumns("ad", outcomes=[{"id": 1}]), "needs --id"),
        (LogColumns("ad", id="id", outcomes=[{"id": "x1"}]), "None of the ids"),
        (LogColumns("ad", "value", id="id", impressions="page"), "neither --id"),
    ],
)
def test_refusals_name_the_way_on(events, columns, message):
    with pytest.raises(AdgroveError, match=message):
        read_log(events, columns)


def test_any_value_can_mean_a_click_and_a_name_can_hold_an_equals_sign():
    rows = pl.DataFrame({"offer": [*"AB"], "at": ["2025-03-01", None], "y=1": [0, 1]})
    assert np.array_equal(read_log(rows, LogColumns(reward="at=*")).rewards, [1, 0])
    assert np.array_equal(read_log(rows, LogColumns(reward="y=1")).rewards, [0, 1])
