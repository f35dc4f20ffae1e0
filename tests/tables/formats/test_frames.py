import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from adgrove.errors import AdgroveError
from adgrove.tables import read_table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 2.5, None], [1.0, 2.5, None]),
        ([1, "a"], ["1", "a"]),
        ([1, "2", ""], [1.0, 2.0, None]),
        ([True, 2], [1.0, 2.0]),
        (["a", float("nan"), pd.NA], ["a", None, None]),
        ([np.int8(1), np.float32(0.5), Decimal("0.25")], [1.0, 0.5, 0.25]),
        ([2**70, 1], [str(2**70), "1"]),
        (["a", ["b", 2], {"c"}, None], [["a"], ["b", "2"], ["c"], None]),
        (["\ud800"], ["?"]),
        (["2025-03-04T10:00:00Z"], [datetime(2025, 3, 4, 10, tzinfo=UTC)]),
        (["2025-03-04", "soon"], ["2025-03-04", "soon"]),
        (
            [datetime(2025, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), datetime(2025, 1, 1)],
            [datetime(2025, 1, 1, tzinfo=UTC)] * 2,
        ),
    ],
)
def test_a_column_takes_the_type_that_all_its_values_fit(cells, expected):
    assert read_table([{"x": cell} for cell in cells]).frame["x"].to_list() == expected


RECORDS = [{"user": {"age": 3, "geo": {"city": "Lyon"}}, "Kind": "a"}] * 150 + [
    {"tags": ["x"], "kind": "b"}
]


@pytest.mark.parametrize("form", ["records", "lines", "lines with a gap", "array"])
def test_keys_may_differ_by_row_and_nest(saved, form):
    lines = [json.dumps(record) for record in RECORDS]
    texts = {"lines": "\n".join(lines), "lines with a gap": "\n\n".join(lines)}
    source = RECORDS if form == "records" else saved(texts.get(form, json.dumps(RECORDS)))
    table = read_table(source)
    assert table.frame.columns == ["user.age", "user.geo.city", "Kind", "tags"]
    assert table.frame.rows()[-2:] == [(3, "Lyon", "a", None), (None, None, "b", ["x"])]
    assert table.where(150).endswith("301" if "gap" in form else "151")
    assert read_table(source, ignore=["user"]).frame.columns == ["Kind", "tags"]


@pytest.mark.parametrize(
    "cells", [[1, "a"], [1, ["a"]], [True, 2], [{"y": 1}, "a"], [[1], ["a"]], [1, float("nan")]]
)
def test_mixed_values_in_json_lines_read_as_they_do_in_records(saved, cells):
    records = [{"x": cell} for cell in cells]
    path = saved("\n".join(map(json.dumps, records)), "log.jsonl")
    assert read_table(path).frame.equals(read_table(records).frame)


@pytest.mark.parametrize(("line", "cause"), [('{"a": ', "not valid JSON"), ("3", "expected a")])
def test_bad_json_names_the_line(saved, line, cause):
    with pytest.raises(AdgroveError, match=f"line 2: {cause}"):
        read_table(saved('{"a": 1}\n' + line + '\n{"a": 1}\n', "log.jsonl"))


def test_polars_types_become_the_few_that_a_table_holds():
    frame = pl.DataFrame(
        {
            "kind": pl.Series(["a"], dtype=pl.Categorical),
            "price": [Decimal("1.50")],
            "ids": [[1, 2]],
            "user": [{"wait": timedelta(minutes=1)}],
            "zip": [7.0],
        }
    )
    assert read_table(frame, text=["ZIP"]).frame.to_dicts() == [
        {"kind": "a", "price": 1.5, "ids": ["1", "2"], "user.wait": 60.0, "zip": "7"}
    ]


def test_pandas_is_read_and_not_shared():
    frame = pd.DataFrame(
        {
            "n": [1.0, np.nan],
            "count": pd.array([None, 2], "Int64"),
            "kind": pd.Categorical(["a", None]),
            "at": pd.to_datetime(["2025-03-04 10:00", None]).tz_localize("Europe/Paris"),
            3: ["x", None],
        }
    )
    table = read_table(frame)
    frame.loc[0, "n"] = 9
    assert table.frame.drop("at").rows() == [(1, None, "a", "x"), (None, 2, None, None)]
    assert table.frame["at"].dt.hour().to_list() == [10, None]


def test_pandas_is_imported_only_by_the_user_and_needs_no_pyarrow():
    program = """
import sys
sys.modules["pyarrow"] = None
from adgrove.tables import read_table
read_table([{"a": 1}])
assert "pandas" not in sys.modules
import pandas
assert read_table(pandas.DataFrame({"a": ["x", None]})).frame["a"].to_list() == ["x", None]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_rows_with_no_columns_keep_their_number():
    assert read_table([{}, {}]).frame.shape == (2, 0)
    assert read_table(pl.DataFrame({"a": [1, 2]}), only=[]).frame.shape == (2, 0)


def test_mistakes_are_named():
    with pytest.raises(AdgroveError, match="row 2: expected names with values"):
        read_table([{"a": 1}, 5])
    with pytest.raises(AdgroveError, match="not dict"):
        read_table({"a": 1})
    with pytest.raises(AdgroveError, match="Did you mean 'country'"):
        read_table([{"country": "FR"}]).column("contry")
