import gzip
import logging
import os
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from adgrove import AdgroveError
from adgrove.tables import LogColumns, ReadOptions, Stack, read_log, read_table
from adgrove.tables.options import Wanted
from adgrove.tables.reader import scan_table


@pytest.fixture
def folder(tmp_path):
    def save(**files):
        for name, content in files.items():
            path = tmp_path / "logs" / name.replace("_", ".")
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pl.DataFrame):
                content.write_parquet(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "logs"

    return save


def test_a_folder_a_glob_and_a_list_read_as_one_file(folder):
    logs = folder(
        p1_csv="offer,age,day\nhats,30,2025-03-01\n",
        p2_csv_gz=gzip.compress(b"Report\n\nDAY; Offer ;Age\n02.03.2025;shoes;1.234,5\n"),
        p10_parquet=pl.DataFrame({"age": [7], "offer": ["caps"], "day": [datetime(2025, 3, 3)]}),
    )
    expected = pl.DataFrame(
        {
            "offer": ["hats", "shoes", "caps"],
            "age": [30, 1234.5, 7.0],
            "day": [datetime(2025, 3, day) for day in (1, 2, 3)],
        },
        strict=False,
    )
    several = [logs / "p1.csv", logs / "p2.csv.gz", logs / "p10.parquet", logs / "p1.csv"]
    for source in (logs, str(logs / "p*"), several):
        assert_frame_equal(read_table(source, expect=["offer"]).frame, expected)


def test_markers_notes_and_empty_files_are_passed_over_aloud(folder, caplog):
    logs = folder(a_csv="x\n1\n", b_csv="", c_csv="x\n", README_md="About", _SUCCESS="")
    with caplog.at_level(logging.INFO, "adgrove"):
        assert read_table(logs).frame["x"].to_list() == [1]
    assert "skipped 2 empty or other files" in caplog.text and "README.md" in caplog.text


def test_partition_folders_become_columns(tmp_path):
    for offer, store in (("a%2Fb", "007"), ("hats", "12")):
        path = tmp_path / f"offer={offer}" / f"store={store}" / "part-0.parquet"
        path.parent.mkdir(parents=True)
        pl.DataFrame({"reward": [0, 1]}).write_parquet(path)
    log = read_log(tmp_path)
    assert log.offer_names == ("a/b", "hats") and log.offers.tolist() == [0, 0, 1, 1]
    assert log.contexts["store"].to_list() == ["007", "007", "12", "12"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["12", "1.50"], ["007", "3"]),
        (["1", "2"], ["NA", "NA"]),
        (["", ""], ["true", "false"]),
        (["1", "2"], ["3", "unknown"]),
        (["03/04/2025", "04/04/2025"], ["13/04/2025", "14/04/2025"]),
        (["03/04/2025", "04/04/2025"], ["04/13/2025", "04/14/2025"]),
        (["1.200", "3.400"], ["1.234,5", "2"]),
        (["1.200", "3.400"], ["0.5", "2"]),
        (["2025-03-01T10:00:00+02:00"], ["2025-03-01T10:00:00"]),
    ],
)
def test_types_are_decided_from_all_files(folder, saved, first, second):
    def text(cells):
        return "n;x\n" + "".join(f"1;{cell}\n" for cell in cells)

    whole = read_table(saved(text(first + second))).frame
    assert_frame_equal(read_table(folder(a_csv=text(first), b_csv=text(second))).frame, whole)


def test_what_no_file_settles_names_the_file_and_the_option(folder):
    logs = folder(a_csv="n,x\n1,04/04/2025\n", b_csv="n,x\n1,04/04/2025\n2,03/04/2025\n")
    with pytest.raises(AdgroveError, match=r"b\.csv, line 3, column 'x'.*--day-first"):
        read_table(logs)
    assert read_table(logs, options=ReadOptions(day_first=True)).frame["x"][2].month == 4


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"x": [1]}, r"b\.parquet lacks 'age', which .*a\.parquet has"),
        ({"x": [1], "age": [1], "more": [2]}, r"a\.parquet lacks 'more', which .*b\.parquet has"),
        (
            {"x": [1], "age": ["old"]},
            r"'age' holds numbers in .*a\.parquet and text, such as 'old'",
        ),
        ({"x": [1], "age": [datetime(2025, 1, 1)]}, r"numbers in .*a\.parquet and times in"),
        ({"x": [1], "age": [["tag"]]}, r"numbers in .*a\.parquet and lists in"),
    ],
)
def test_columns_that_disagree_are_refused(folder, other, cause):
    logs = folder(a_parquet=pl.DataFrame({"x": [1], "age": [30]}), b_parquet=pl.DataFrame(other))
    with pytest.raises(AdgroveError, match=f"columns disagree: .*{cause}"):
        read_table(logs)
    assert read_table(logs, ignore=["age", "more"]).frame.shape == (2, 1)


def test_a_bad_cell_is_named_by_its_own_file(folder):
    bad = pl.DataFrame({"offer": ["a", "b"], "reward": [1, None]})
    with pytest.raises(AdgroveError, match=r"b\.parquet, row 2, column 'reward'"):
        read_log(folder(a_csv="offer,reward\na,1\nb,0\n", b_parquet=bad))


def test_an_empty_part_may_have_any_columns_and_an_empty_column_any_type(folder):
    logs = folder(
        a_parquet=pl.DataFrame(schema={"other": pl.String}),
        b_parquet=pl.DataFrame({"x": [1], "tags": [None]}, {"x": pl.Int64, "tags": pl.Float64}),
        c_parquet=pl.DataFrame({"x": [2], "tags": [["new"]]}),
    )
    assert read_table(logs).frame.rows() == [(1, None), (2, ["new"])]


def test_exports_of_different_days_may_have_different_contexts(folder):
    header, row = "offer,reward,propensity,eligible,slot,time,visitor", "a,1,1,a,1,2025-03-01,"
    logs = folder(a_csv=f"{header},context.age\n{row},30\n", b_csv=f"{header}\n{row}\n")
    assert read_log(logs).contexts["age"].to_list() == [30, None]


def test_a_file_that_changes_between_passes_is_refused(tmp_path, mixed_rows, small_memory):
    mixed_rows.write_parquet(tmp_path / "log.parquet")
    stack = scan_table(tmp_path, Wanted(), ReadOptions())
    mixed_rows[1:].write_parquet(tmp_path / "log.parquet")
    with pytest.raises(AdgroveError, match="changed while it was being read"):
        stack.get_column("price")


def test_a_pipe_is_read_beside_a_file_unless_it_must_be_read_twice(saved):
    def beside(text):
        source, sink = os.pipe()
        os.write(sink, b"x\n1\n")
        os.close(sink)
        with os.fdopen(source):
            return read_table([f"/dev/fd/{source}", saved(text)]).frame["x"].to_list()

    assert beside("x\n2\n") == [1, 2]
    with pytest.raises(AdgroveError, match="is a pipe, and the type of 'x'"):
        beside("x\n007\n")


@pytest.fixture
def mixed_rows():
    rng, rows = np.random.default_rng(0), 1200
    return pl.DataFrame(
        {
            "offer": rng.choice(["a", "b"], rows),
            "reward": rng.integers(0, 2, rows),
            "price": pl.Series(rng.normal(size=rows).round(4)).scatter([3, 900], None),
            "visits": np.append(rng.integers(0, 2, rows - 100), rng.integers(0, 999, 100)),
            "zip": ["1234"] * (rows - 1) + ["0123"],
            "member": rng.random(rows) < 0.5,
            **{f"x{number}": rng.normal(size=rows) for number in range(9)},
        }
    )


@pytest.mark.usefixtures("small_memory", "small_blocks")
@pytest.mark.parametrize("names", [["all.csv"], ["all.parquet"], ["a.csv", "b.parquet", "c.csv"]])
def test_a_large_table_gives_the_same_values_by_columns_and_by_rows(tmp_path, mixed_rows, names):
    for name, part in zip(names, mixed_rows.iter_slices(1200 // len(names)), strict=True):
        (part.write_csv if name.endswith("csv") else part.write_parquet)(tmp_path / name)
    stack = scan_table(
        tmp_path / names[0] if len(names) == 1 else tmp_path, Wanted(), ReadOptions()
    )
    assert isinstance(stack, Stack) and len(list(stack.runs())) > 3
    by_rows = pl.concat(stack.table(rows=run).frame for run in stack.runs())
    by_columns = [own for group in stack.column_groups() for own in stack.table(group).frame]
    assert_frame_equal(by_rows, mixed_rows, check_dtypes=False, check_exact=True)
    assert_frame_equal(pl.DataFrame(by_columns), by_rows)
    last = "row 1200" if names == ["all.parquet"] else f"line {1200 // len(names) + 1}"
    assert stack.table(rows=slice(1190, 1200)).where(9).endswith(f"{names[-1]}, {last}")


@pytest.mark.usefixtures("small_memory")
def test_a_large_log_leaves_only_its_contexts_on_disk(tmp_path, mixed_rows):
    mixed_rows.write_parquet(tmp_path / "log.parquet")
    log = read_log(tmp_path, LogColumns(ignore=["x0"]), lazily=True)
    assert log.rewards.tolist() == mixed_rows["reward"].to_list()
    assert_frame_equal(log.contexts.table().frame, mixed_rows.drop("offer", "reward", "x0"))
    assert isinstance(read_log(tmp_path).contexts, pl.DataFrame)
