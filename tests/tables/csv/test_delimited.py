import csv
import gzip
import io
import os
import random
import threading

import polars as pl
import pytest

from adgrove.errors import AdgroveError
from adgrove.tables import ReadOptions, read_lines, read_table

CLEAN = "offer,reward,spend\ncafé £,1,1234.5\nNA,0,\nred hat,0,0.25\n"
ROWS = [("café £", 1, 1234.5), ("NA", 0, None), ("red hat", 0, 0.25)]
SEMICOLONS = "offer;reward;spend\ncafé £;1;1.234,50\nNA;0; --\nred hat;0;0,25\n"
SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": 'offer  reward spend\n"café £" 1  1234.5\nNA 0 NA \n"red hat"\t0 0.25\n',
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2),
    "no final newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": 'Offer report\n"July 8, 2025 - July 31, 2025"\n\n' + CLEAN,
    "padded titles": "Offer report,,\n,,\n" + CLEAN,
    "comments": "# Exported today\n# by the shop\n" + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,,\n  \nNA") + "\n\n",
    "total": CLEAN + "Total,1,1234.75\n",
    "totals and copyright": CLEAN + 'Total: All, --,5\n\n"©2020 Shop. All rights reserved."\n',
    "space after comma": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separator on header": CLEAN.replace("\n", ",\n", 1),
    "all quoted": '"offer","reward","spend"\n"café £","1","$1,234.50"\n"NA","0",""\n'
    '"red hat","0","25%"\n',
}


@pytest.mark.parametrize("expect", [(), ("Offer", "reward")])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, form, expect):
    frame = read_table(saved(SAVED_FORMS[form]), expect=expect).frame
    assert (frame.columns, frame.rows()) == (["offer", "reward", "spend"], ROWS)


def test_short_utf8_is_not_taken_for_windows_1252(saved):
    assert read_table(saved("a\n£1\n"), text=["a"]).frame.item() == "£1"


def test_skipped_rows_are_reported_and_lines_stay_true(saved, caplog):
    path = saved('Report\n\noffer,n\n"two\nlines",1\n\nb,2\n,\nc,3\nTotal,6\n')
    with caplog.at_level("INFO", "adgrove"):
        table = read_table(path, expect=["offer"])
    assert table.lines.tolist() == [4, 7, 9]
    assert table.where(1, "N") == f"{path}, line 7, column 'n'"
    assert [note.split("skipped ")[1] for note in caplog.messages] == [
        "1 title row (line 1).",
        "1 empty row (line 8).",
        "1 total or note row (line 10).",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "offer,reward\nTotal,1\nShell,0\nTotal,0\n",
        "advertiser,keyword,bid\nA,oil,1\nB,gas,1\nTotal,oil,2\n",
        "advertiser,keyword,bid\nA,oil,1\nB,gas,1\nC,total: recall,2\n",
        "advertiser,keyword,bid\nA,oil,1\nB,gas,1\nC,copyright law,\n",
        "advertiser,keyword,bid,budget\nA,oil,1,5\nA,gas,1,\nA,total: recall,2,\n",
        "color,size\n#fff,1\n#000,2\n#abc,3\n",
        "#,offer\n1,a\n2,b\n3,c\n",
        "country,2019,2020\nFR,5,6\nDE,7,8\nUS,1,2\n",
        "country\nUnited States\nSouth Africa\nNew Zealand\n",
        "home country\nFrance\nPeru\nNew Zealand\n",
        "tags,n\na;b,1\nc;d,2\ne;f,3\n",
    ],
)
def test_rows_that_only_resemble_titles_or_totals_are_kept(saved, text):
    table = read_table(saved(text))
    assert table.frame.columns == text.split("\n")[0].split(",")
    assert (table.frame.height, table.notes) == (3, ())


def test_a_value_spelled_like_a_column_is_not_the_header(saved):
    table = read_table(saved("kind,n\na,1\ncountry,2\nb,3\n"), expect=["country", "age"])
    assert table.frame.shape == (3, 2)


def test_columns_of_a_headerless_file_are_numbers(saved):
    table = read_table(saved("2 1 5 \n1 0 3 \n"), expect=["1", "2"])
    assert table.frame.to_dict(as_series=False) == {"1": [2, 1], "2": [1, 0], "3": [5, 3]}
    with pytest.raises(AdgroveError, match="no header row, so its columns are named 1 to 3"):
        table.column("offer")


@pytest.mark.parametrize("gap", [" ", "\t", ","])
def test_an_edge_list_with_comments(saved, gap):
    text = "%Matrix general\r\n% 3 4\r\n007_a\r\n# more\r\n2_b\r\n3_c\r\n".replace("_", gap)
    table = read_table(saved(text), text=["1", "2"], options=ReadOptions(header=False))
    assert table.frame.rows() == [("007", "a"), ("2", "b"), ("3", "c")]


def test_rows_with_labels_need_the_option(saved):
    path = saved("a,b\n7,x,1\n9,y,2\n")
    with pytest.raises(AdgroveError, match=r"line 2.*--row-labels"):
        read_table(path)
    table = read_table(path, options=ReadOptions(row_labels=True))
    assert table.frame.to_dicts() == [{"a": "x", "b": 1}, {"a": "y", "b": 2}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: the header has 3 cells and this row has 2"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: the header has 2 cells and this row has 3"),
        ("a,b\n1,2\n3,4\n5", "line 4: the header has 2 cells and this row has 1"),
        ('a,b\n1,2\n3,"x\n5,6\n', "line 3: a quote is opened and never closed"),
        ("a,b,a\n1,2,3\n", "2 columns named 'a'"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 99, mtime=0)[:-12], "cut short"),
        (b"\x89PNG\x00\x81\x8d", "not Parquet, a workbook, or text"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
        ("a,b\n1," + "x" * 1_000_001, "over 1,000,000 characters"),
        ("a,b\n" + "2,y\n" * 200 + "1," + "x" * 1_000_001, "line 202.*1,000,000"),
        ("a,b\n" + "1,y\n" * 200 + "1," + "x" * 1_000_001 + "\n1,y\n", "line 202.*1,000,000"),
        (",".join(f"c{n}" for n in range(20_001)), "limit is 20,000"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_files_are_refused_with_the_cause(saved, content, message):
    with pytest.raises(AdgroveError, match=message):
        read_table(saved(content))


def test_a_missing_file_and_a_folder(tmp_path):
    for path, cause in ((tmp_path / "absent.csv", "Cannot read"), (tmp_path, "holds no files")):
        with pytest.raises(AdgroveError, match=cause):
            read_table(path)


def test_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(CLEAN.encode())]).start()
    assert read_table(pipe).frame.rows() == ROWS


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    ("usual", "late", "first", "last"),
    [
        ("7", "007", "7", "007"),
        ("7", "seven", "7", "seven"),
        ("7", "2.5", 7.0, 2.5),
        ("7", "NA", 7, None),
        ("7", '"1,250"', 7.0, 1250.0),
        ("7", "12345678901234567890", "7", "12345678901234567890"),
        ("1.50", "12:30", "1.50", "12:30"),
        ("TRUE", "maybe", "TRUE", "maybe"),
        ("TRUE", "n/a", True, None),
        ("", "x", None, "x"),
        ("", "false", None, False),
        ("NA", "FR", "NA", "FR"),
        ("NA", "NA", "NA", "NA"),
        ("x", " é ", "x", "é"),
        ("x", "--", "x", None),
        ("x", '5" nail', "x", '5" nail'),
    ],
)
def test_the_last_row_counts_toward_a_type(saved, request, in_blocks, usual, late, first, last):
    if in_blocks:
        request.getfixturevalue("small_blocks")
    text = "row,value\n" + f"1,{usual}\n" * 900 + f"2,{late}\n"
    values = read_table(saved(text, encoding="cp1252")).frame["value"].to_list()
    assert values == [first] * 900 + [last]
    assert type(values[0]) is type(first)


def test_flags_in_a_wide_file_may_turn_out_to_be_anything(saved, small_blocks):
    late = ["300", "0.5", "NA", "x", "70000", "-129", "01"] + ["1"] * 93
    rows = [[f"c{n}" for n in range(100)], *[["0"] * 100] * 30, late]
    frame = read_table(saved("\n".join(map(",".join, rows)))).frame
    assert frame.row(0)[:8] == (0, 0, 0, "0", 0, 0, "0", 0)
    assert frame.row(-1)[:8] == (300, 0.5, None, "x", 70000, -129, "01", 1)


def test_a_stray_word_among_numbers_gets_a_note(saved):
    table = read_table(saved("a,age\n" + "x,31\n" * 30 + "x,about 40\n"))
    assert "line 32, column 'age': 'about 40' is not a number" in table.notes[0]


@pytest.mark.parametrize("seed", range(12))
def test_blocks_agree_with_the_standard_library(saved, small_blocks, seed):
    draw = random.Random(seed)
    words = ["a", "b,c", 'say "hi"', "two\nlines", "007", "é", "x;y", "1,05"][: 2 + seed % 7]
    stream, rows, lines = io.StringIO(), [], []
    writer = csv.writer(stream, delimiter=",;\t"[seed % 3], lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerow(["word", "count", "share"])
    for _ in range(400):
        stream.write("\n" * (draw.random() < 0.02))
        lines.append(stream.getvalue().count("\n") + 1)
        rows.append((draw.choice(words), draw.choice([None, -3, 0, 900]), draw.random()))
        writer.writerow(rows[-1])
    table = read_table(saved(stream.getvalue()))
    assert (table.frame.rows(), table.lines.tolist()) == (rows, lines)


def test_only_and_ignore_spare_unclear_columns(saved):
    path = saved("Offer ;price;day\na;1.200;03/04/2025\n")
    with pytest.raises(AdgroveError, match=r"line 2, column 'price': '1.200'.*--decimal"):
        read_table(path)
    with pytest.raises(AdgroveError, match=r"column 'day'.*--day-first"):
        read_table(path, ignore=["PRICE"])
    assert read_table(path, only=["offer"]).frame.to_dicts() == [{"Offer": "a"}]
    assert read_table(path, only=["absent"]).frame.shape == (1, 0)
    settled = read_table(path, options=ReadOptions(decimal=",", day_first=True)).frame
    assert (settled["price"][0], settled["day"][0].month) == (1200, 4)


def test_another_column_settles_the_decimal_mark(saved):
    assert read_table(saved("bid;budget\n0,5;1.200\n")).frame.row(0) == (0.5, 1200)
    assert read_table(saved("bid;budget\n0.5;1.200\n")).frame.row(0) == (0.5, 1.2)


def test_text_that_starts_like_compressed_data(saved):
    assert read_table(saved("a,b\nx^,NA\n")).frame.rows() == [("x^", "NA")]


def test_a_header_alone_is_a_table_with_no_rows(saved):
    assert read_table(saved("a,b\n"), text=["a"]).frame.schema == {"a": pl.String, "b": pl.Null}


def test_an_empty_line_at_the_start_of_a_block_is_counted(saved, small_blocks):
    for before in range(372, 378):
        table = read_table(saved("a,b\n" + "1,2\n" * before + "\n" + "3,4\n" * 300))
        assert table.lines[-1] == before + 302


def test_lines(saved):
    path = saved("red, shoes \r\n\r\n007\r\ncafé", encoding="utf-16")
    assert read_lines(path).to_list() == ["red, shoes", "007", "café"]


def test_tabs_win_over_spaces_inside_names_and_values(tmp_path):
    path = tmp_path / "log.tsv"
    path.write_text("offer\treward group\nred hats\tnew\nblue shoes\told\n")
    table = read_table(path, expect=["offer", "reward"])
    assert table.frame.rows() == [("red hats", "new"), ("blue shoes", "old")]
