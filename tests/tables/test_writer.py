import csv
import io
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adgrove.errors import AdgroveError
from adgrove.tables import read_table, write_csv, write_table

FRAME = pl.DataFrame(
    {
        "=name": ["=1+1", "'=x", "@a", None],
        "n": [-1.5, 0.1, None, 4.0],
        "tags": [["a", 'b"c'], [], None, ["é"]],
        "at": [datetime(2025, 3, 4, 10, 0, 0, 5)] * 4,
        "flag": [True, False, None, True],
    }
)


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.csv.gz", "t.parquet", "t.jsonl.gz"])
def test_what_is_written_reads_back(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    assert read_table(tmp_path / name).frame.to_dicts() == FRAME.to_dicts()


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("=+-@'\" \t\r\n,;a0é", min_size=1, max_size=5), min_size=1, max_size=4))
def test_no_text_is_a_formula_and_all_of_it_comes_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    write_table(pl.DataFrame({"text": texts, "n": 1}), path)
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(row[0].startswith(tuple("=+-@\t\r")) for row in csv.reader(file))
    assert read_table(path, expect=["text", "n"], text=["text"]).frame["text"].to_list() == texts


def test_csv_to_a_stream():
    stream = io.BytesIO()
    write_csv(FRAME.select("=name", "n").head(1), stream)
    assert stream.getvalue() == b"'=name,n\n'=1+1,-1.5\n"


def test_an_unknown_extension_writes_nothing(tmp_path):
    with pytest.raises(AdgroveError, match="must end in"):
        write_table(FRAME, tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())
