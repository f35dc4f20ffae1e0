import gzip
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from adgrove.errors import AdgroveError
from adgrove.tables import LogColumns, ReadOptions, read_log, read_table
from adgrove.tables.formats import parquet
from adgrove.tables.types import narrow


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_a_large_file_is_narrowed_without_loss(tmp_path, monkeypatch, small_blocks, name):
    monkeypatch.setattr(parquet, "LARGE_BYTES", 8000)
    monkeypatch.setattr(narrow, "LARGE_BYTES", 8000)
    frame = pl.DataFrame(
        {
            "flag": [0.0, 1.0, None] * 200,
            "count": [0] * 599 + [-5],
            "late_half": [1.0] * 599 + [0.5],
            "big": [1] * 599 + [2**60 + 1],
            "endless": [1.0] * 599 + [float("inf")],
            "word": ["a"] * 600,
        }
    )
    path = tmp_path / name
    frame.write_csv(path) if name.endswith("csv") else frame.write_parquet(path)
    read = read_table(path).frame
    assert read.dtypes[:2] == [pl.Boolean, pl.Int8]
    assert read.rows() == frame.rows()


def test_parquet_by_content_whatever_its_name(tmp_path, saved):
    path = tmp_path / "odd [1]*.data"
    pl.DataFrame({"a": [1], "user": [{"age": 3, "x": 1}], "b": [2]}).write_parquet(path)
    for source in (path, saved(gzip.compress(path.read_bytes()))):
        table = read_table(source, only=["A", "user.age"])
        assert table.frame.to_dicts() == [{"a": 1, "user.age": 3}]
        assert table.header == ["a", "user.age", "user.x", "b"]


def test_a_workbook(tmp_path):
    path = tmp_path / "log.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "d/m/yy h:mm"}) as book:
        book.add_worksheet("About").write_row(0, 0, ["Made by", "the shop"])
        sheet = book.add_worksheet("Log")
        sheet.write(1, 1, "Offer report")
        sheet.write_row(3, 1, ["offer", "share", "at", "member"])
        sheet.write_row(4, 1, ["007", 1.23456789e-7, datetime(2025, 3, 4, 10, 30), True])
        sheet.write_row(5, 1, [12, 0.1 + 0.2, datetime(2025, 3, 5), False])
        sheet.write_row(6, 1, ["Total", 0.3])
    table = read_table(path, expect=["offer"])
    assert table.frame.rows() == [
        ("007", 1.23456789e-7, datetime(2025, 3, 4, 10, 30), True),
        ("12", 0.3, datetime(2025, 3, 5), False),
    ]
    assert table.lines.tolist() == [5, 6]
    with pytest.raises(AdgroveError, match="Did you mean 'Log'"):
        read_table(path, options=ReadOptions(sheet="Logs"))


def test_a_hidden_sheet_is_read_only_if_no_visible_one_will_do(tmp_path):
    path = tmp_path / "log.xlsx"
    with xlsxwriter.Workbook(path) as book:
        for name, header in (("Old", ["offer", "extra"]), ("New", ["offer", "x"])):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, header)
            sheet.write_row(1, 0, [name, 1])
        sheet.activate()
        book.get_worksheet_by_name("Old").hide()
    assert read_table(path, expect=["offer"]).frame["offer"].to_list() == ["New"]
    assert "the hidden sheet 'Old'" in read_table(path, expect=["offer", "extra"]).notes[0]


def test_a_map_is_a_column_for_each_key_and_files_may_differ_in_keys(tmp_path):
    for part, cells in enumerate([[{"os": "ios"}, None], [{}, {"city": "Lyon", "os": "mac"}]]):
        params = pl.Series(cells, dtype=pl.Map(pl.String, pl.String))
        frame = pl.DataFrame({"offer": ["a", "b"], "reward": 1, "params": params})
        frame.write_parquet(tmp_path / f"{part}.parquet")
    assert read_log(tmp_path).contexts.to_dict(as_series=False) == {
        "params.os": ["ios", None, None, "mac"],
        "params.city": [None, None, None, "Lyon"],
    }
    assert read_log(tmp_path, LogColumns(ignore=["params"])).contexts.width == 0
    assert read_table(tmp_path / "1.parquet", only=["params.os"]).frame.width == 1
    assert read_table(frame).frame.equals(read_table(tmp_path / "1.parquet").frame)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("logs/information_valid.csv.gz", (10_000, 70)),
        ("logs/news10.txt.gz", (10_000, 102)),
        ("logs/obd_bts_men.csv.gz", (10_000, 43)),  # And pandas' index.
        ("logs/starbucks.csv.gz", (84_534, 10)),
        ("clicks/adult.csv.gz", (32_561, 15)),
        ("clicks/bank.csv.gz", (45_211, 17)),
        ("exports/google_campaigns_inr.csv", (2, 23)),
        ("exports/google_keywords_2020_utf8.csv", (675, 19)),
        ("exports/microsoft_keywords_doc_example.csv", (5, 6)),
        ("graphs/econ-beause.txt", (44_551, 3)),
    ],
)
def test_public_files(public_data, name, shape):
    assert read_table(public_data / name).frame.shape == shape


def test_hillstrom_has_its_published_rates(public_data):
    log = read_log(public_data / "logs/hillstrom.csv.gz", LogColumns("segment", "visit"))
    rates = [log.rewards[log.offers == offer].mean() for offer in range(3)]
    assert rates == pytest.approx([0.1828, 0.1062, 0.1514], abs=5e-5)
