import bz2
import gzip

import pandas as pd
import polars as pl
import pytest

from adgrove import AdgroveError
from adgrove.tables import LogColumns, read_log, read_table


@pytest.fixture
def tree(tmp_path):
    """Save files whose one value is their place among the names."""

    def save(*names):
        for number, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"x\n{number}\n")
        return tmp_path

    return save


def values(source):
    return read_table(source).frame["x"].to_list()


@pytest.mark.parametrize(
    ("tables", "others"),
    [
        (["log.csv", "log.csv-20250301", "log.csv.1"], ["notes.txt", "schema.json"]),
        (["part-00000", "part-00001"], ["README", ".part-00000.crc", "_temporary/0/part-00002"]),
        (["0.part", "1.part"], ["_SUCCESS"]),
        (["_day=1/a.csv", "_day=2/a.csv"], ["~$a.csv"]),
    ],
)
def test_a_folder_has_its_tables_read_and_no_other_file(tree, tables, others):
    assert values(tree(*tables, *others)) == list(range(len(tables)))


def test_globs_pass_over_markers_and_unfinished_output(tree):
    logs = tree("a.csv", "sub/b.csv", "_temporary/c.csv", "_SUCCESS")
    expanded = [logs / name for name in ("_SUCCESS", "_temporary", "a.csv", "sub")]
    assert values(logs / "**" / "*.csv") == values(logs / "*") == values(expanded) == [0, 1]


def test_links_add_no_row_twice_and_lead_nowhere_above(tree):
    logs = tree("logs/day=1/a.csv", "outside.csv") / "logs"
    (logs / "current").symlink_to("day=1")
    (logs / "up").symlink_to("..")
    assert read_table(logs).frame.rows() == [(0, 1)]


def test_an_empty_zipped_part_is_skipped_and_an_unreadable_one_is_not(tree):
    logs = tree("a.csv")
    (logs / "b.csv.gz").write_bytes(gzip.compress(b""))
    assert values(logs) == [0]
    (logs / "c.csv.bz2").write_bytes(bz2.compress(b"x\n1\n"))
    with pytest.raises(AdgroveError, match=r"c\.csv\.bz2"):
        values(logs)


def test_nothing_to_read_is_refused(tmp_path):
    with pytest.raises(AdgroveError, match="No file matches"):
        values(tmp_path / "*.csv")
    with pytest.raises(AdgroveError, match="holds no files with rows"):
        values(tmp_path)


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/x", "metadata/1.metadata.json"])
@pytest.mark.parametrize("source", ["", "data", "data/*.csv"])
def test_tables_with_deleted_rows_are_refused(tree, marker, source):
    with pytest.raises(AdgroveError, match="Delta, Hudi or Iceberg"):
        values(tree("data/a.csv", marker) / source)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_index_that_pandas_writes_is_no_context(tmp_path, kind):
    rows = pd.DataFrame({"offer": list("aba"), "reward": [0, 1, 1], "age": 30}, index=[7, 2, 4])
    for part in "12":
        getattr(rows, f"to_{kind}")(tmp_path / f"{part}.{kind}")
    assert read_log(tmp_path).contexts.to_dicts() == [{"age": 30}] * 6
    index = "1" if kind == "csv" else "__index_level_0__"
    assert read_log(tmp_path, LogColumns(visitor=index)).visitors.tolist() == [0, 1, 2] * 2
    assert read_log(tmp_path, LogColumns(ignore=[index])).contexts.columns == ["age"]


@pytest.mark.parametrize("cells", [("FR", "DE"), (30, 30)])
def test_an_unnamed_column_that_numbers_no_rows_is_kept(saved, cells):
    table = read_table(saved(",offer\n{},a\n{},b\n".format(*cells)), expect=["offer"])
    assert table.frame.equals(pl.DataFrame({"1": cells, "offer": ["a", "b"]}))
