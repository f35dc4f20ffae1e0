import re
from datetime import datetime
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adgrove.reports import axes, charts
from adgrove.reports.charts import Bar, Series


@pytest.mark.parametrize(
    ("values", "unit", "labels"),
    [
        ([0.034], "rate", "0% 1% 2% 3% 4%"),
        ([-0.002, 0.011], "rate", "-0.5% 0.0% 0.5% 1.0% 1.5%"),
        ([0.9999999999999999, 1.0000000000000002], "rate", "0% 20% 40% 60% 80% 100%"),
        ([2], "count", "0 1 2"),
        ([], "count", "0 1"),
        ([17_843], "money", "0 5k 10k 15k 20k"),
        ([3e6], "count", "0 1M 2M 3M"),
    ],
)
def test_ticks_are_round(values, unit, labels):
    assert " ".join(axes.numbers("", values, unit).ticks.values()) == labels


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.integers(-(10**15), 10**15).map(lambda n: n / 1e6)), st.booleans())
def test_an_axis_holds_its_values_under_a_few_distinct_labels(values, zero):
    axis = axes.numbers("", values, zero=zero)
    assert all(0 <= axis.share(value) <= 100 for value in values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7


def test_times_follow_the_zones_clock():
    zone = ZoneInfo("Asia/Kathmandu")
    start_s = datetime(2030, 5, 1, tzinfo=zone).timestamp()
    assert " ".join(axes.times(start_s, start_s + 86_400, zone).ticks.values()) == (
        "00:00 06:00 12:00 18:00 00:00"
    )
    assert " ".join(axes.times(start_s + 60, start_s + 2 * 86_400, zone).ticks.values()) == (
        "12:00 May 02 12:00 May 03"
    )


def paths(chart):
    drawn = ElementTree.fromstring(chart).findall(".//path[title]")
    return {path.findtext("title"): path.get("d") for path in drawn}


def test_lines_and_stacks_lie_where_their_values_are():
    x, y = axes.numbers("x", [10]), axes.numbers("y", [4])
    assert paths(charts.lines("", x, y, [Series("<a>", [(0, 1), (5, 4)])])) == {"<a>": "M0 75L50 0"}
    assert paths(charts.stack("", x, y, [0, 10], {"a": [1], "b": [2]})) == {
        "a": "M0 75L100 75L100 100L0 100Z",
        "b": "M0 25L100 25L100 75L0 75Z",
    }


def test_bars_start_at_zero_and_intervals_span_their_ends():
    rows = [Bar("a", "", -1), Bar("b", "", 2, 1, 4), Bar("c", "", None)]
    chart = charts.bars("", "", rows)
    assert re.findall(r'<rect class="c0" x="(\S+)%" width="(\S+)%"', chart) == [("0.0", "20.0")]
    assert re.findall(r'class="range" x1="(\S+)%" x2="(\S+)%"', chart) == [("40.0", "100.0")]
