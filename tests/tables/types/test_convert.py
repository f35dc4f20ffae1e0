from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from adgrove.errors import AdgroveError
from adgrove.tables import (
    ReadOptions,
    read_table,
    to_booleans,
    to_decimals,
    to_lists,
    to_numbers,
    to_times,
)

NUMBERS = {
    "$1.00": "1",
    "1.234,50": "1234.5",
    "1,234.50": "1234.5",
    "1 234,5 €": "1234.5",
    "1'234.5": "1234.5",
    "1,23,456": "123456",
    "1.234.567": "1234567",
    "0,125": "0.125",
    "2.5%": "0.025",
    "0,07 %": "0.0007",
    "(3.5)": "-3.5",
    "3.5-": "-3.5",
    "\u22122": "-2",
    "-$4": "-4",
    "$-4": "-4",
    "USD 7": "7",
    "1e-3": "0.001",
    " .5 ": "0.5",
    "0%": "0",
    "9007199254740993.01": "9007199254740993.01",
}


@pytest.mark.parametrize("text", NUMBERS)
def test_numbers_as_people_write_them(text):
    values = pl.Series([text, None])
    assert to_numbers(values).to_list() == [float(NUMBERS[text]), None]
    assert Decimal(to_decimals(values)[0]) == Decimal(NUMBERS[text])


@pytest.mark.parametrize("text", ["12:30", "1,2,3", "1.2.3", "< 10%", "$", "5 6", "2020-01", ""])
def test_other_text_is_no_number(text):
    values = pl.Series([text])
    assert (to_numbers(values)[0], to_decimals(values)[0]) == (None, None)


def test_the_whole_column_decides_the_decimal_mark():
    assert to_numbers(pl.Series(["1.200", "3,5"])).to_list() == [1200, 3.5]
    assert to_numbers(pl.Series(["1.200", "3.5"])).to_list() == [1.2, 3.5]
    with pytest.raises(AdgroveError, match="--decimal"):
        to_numbers(pl.Series(["1.200", "3"]))
    assert to_numbers(pl.Series(["1.200"]), ReadOptions(decimal=",")).item() == 1200


def test_floats_in_a_frame_are_never_unclear():
    table = read_table([{"bid": 1.125}, {"bid": 2.0}], text=["bid"])
    assert table.decimals("bid").to_list() == ["1.125", "2"]


def test_checked_conversion_names_the_line(saved):
    table = read_table(saved("bid,n\n$1.00,1\n --,2\nfree,3\n"), text=["bid"])
    with pytest.raises(AdgroveError, match="line 4, column 'bid': 'free' is not a number"):
        table.decimals("BID")


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2025-03-14", datetime(2025, 3, 14)),
        ("2025/3/14 7:05", datetime(2025, 3, 14, 7, 5)),
        ("14/03/25", datetime(2025, 3, 14)),
        ("3/14/2025 12:15:00 AM", datetime(2025, 3, 14, 0, 15)),
        ("3/14/2025 1:15 pm", datetime(2025, 3, 14, 13, 15)),
        ("04.03.2025", datetime(2025, 3, 4)),
        ("4 Mar 2025", datetime(2025, 3, 4)),
        ("March 4, 2025", datetime(2025, 3, 4)),
        ("2025-03-04T10:00:00.25+05:30", datetime(2025, 3, 4, 4, 30, 0, 250000, UTC)),
        ("2025-03-04 10:00:00 UTC", datetime(2025, 3, 4, 10, tzinfo=UTC)),
        ("Tue, 04 Mar 2025 10:00:00 -0130", datetime(2025, 3, 4, 11, 30, tzinfo=UTC)),
        ("2025-03-04 10:00:00 PST", datetime(2025, 3, 4, 18, tzinfo=UTC)),
        ("7/14/2025 1:15 PM EDT", datetime(2025, 7, 14, 17, 15, tzinfo=UTC)),
        ("2025-07-04 10:00 Europe/Paris", datetime(2025, 7, 4, 8, tzinfo=UTC)),
        ("2025-11-02 01:30:00 America/New_York", datetime(2025, 11, 2, 5, 30, tzinfo=UTC)),
        ("2025-03-04 10:00:00 GMT+5:30", datetime(2025, 3, 4, 4, 30, tzinfo=UTC)),
        ("2025-03-04 10:00:00 UTC-10", datetime(2025, 3, 4, 20, tzinfo=UTC)),
        ("2025-03-04 10:00:00.5 -0800 PST", datetime(2025, 3, 4, 18, 0, 0, 500000, UTC)),
        ("2025-03-04T10:00+01:00[Europe/Paris]", datetime(2025, 3, 4, 9, tzinfo=UTC)),
        ("[04/Mar/2025:10:00:00 +0200]", datetime(2025, 3, 4, 8, tzinfo=UTC)),
        ("04/Mar/2025:10:00:00", datetime(2025, 3, 4, 10)),
        ("Tue Mar  4 10:00:00 2025", datetime(2025, 3, 4, 10)),
        ("Tue Mar 04 10:00:00 CET 2025", datetime(2025, 3, 4, 9, tzinfo=UTC)),
        ("Tue Mar 04 10:00:00 +0000 2025", datetime(2025, 3, 4, 10, tzinfo=UTC)),
        ("Tue Mar 04 2025 10:00:00 GMT+0100 (Romance Time)", datetime(2025, 3, 4, 9, tzinfo=UTC)),
        ("20250304T100000Z", datetime(2025, 3, 4, 10, tzinfo=UTC)),
        ("2025-03-04 10:00:00 Pacific Standard Time", datetime(2025, 3, 4, 10)),
        ("2025-03-04 10:00:00 ERROR", None),
        ("2025-02-30", None),
        ("12:30", None),
    ],
)
def test_times(text, time):
    assert to_times(pl.Series([text, None])).to_list() == [time, None]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S %Z", "%d/%b/%Y:%H:%M:%S %z", "%a %b %e %H:%M:%S %Z %Y"]
)
def test_a_column_of_zoned_times_keeps_its_order_when_the_clocks_go_back(saved, form):
    times = [datetime(2025, 11, 2, hour, 30, tzinfo=UTC) for hour in range(6, 12)]
    cells = [time.astimezone(ZoneInfo("America/Los_Angeles")).strftime(form) for time in times]
    table = read_table(saved("at,x\n" + "".join(f"{cell},1\n" for cell in cells)))
    assert table.frame["at"].to_list() == times


def test_the_whole_column_decides_the_order_of_day_and_month():
    assert to_times(pl.Series(["03/04/2025", "13/04/2025"]))[0].month == 4
    assert to_times(pl.Series(["03/04/2025", "04/13/2025"]))[0].month == 3
    assert to_times(pl.Series(["03/04/2025"]), ReadOptions(day_first=False))[0].month == 3


def test_versions_and_codes_stay_text(saved):
    text = "version,slot,zip,size\n1.2.10,12:30,02134,10-12-14\n2.1.11,13:00,90210,8-10-12\n"
    assert set(read_table(saved(text)).frame.dtypes) == {pl.String}


def test_booleans_and_lists():
    assert to_booleans(pl.Series(["Y", " no", "TRUE", "0", "x"])).to_list() == [1, 0, 1, 0, None]
    lists = to_lists(pl.Series(['["a", 1.0]', "['b']", "[]", "[exact match]", None]))
    assert lists.to_list() == [["a", "1"], ["b"], [], None, None]
