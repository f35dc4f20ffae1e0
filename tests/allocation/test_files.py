"""Bids, queries and edges as people save them."""

import csv
import os

import pytest
import xlsxwriter

from adgrove import AdgroveError, BidOptions, read_bids
from adgrove.allocation.readers.edge_file import read_graph
from adgrove.allocation.readers.query_file import read_queries
from adgrove.tables import ReadOptions

QUERIES = ["café", "NA", "007", "12:30", "shoes, red", '15" laptop', "NA"]
EDGES = [["Zoë", "NA"], ["Zoë", "007"], ["12:30", "7"], ["Al Bo", "7"]]
TITLES = [["Report"], ["Account:", "Shop"], []]
NOTES = [[], ["© 2026 Shop Inc. All rights reserved."]]


@pytest.fixture(params=["csv", "tsv", "xlsx", "pipe"])
def save(request, tmp_path):
    """Save rows as a spreadsheet does, padded to one width."""

    def saved(rows):
        width, path = max(map(len, rows)), tmp_path / f"saved.{request.param}"
        if request.param == "xlsx":
            with xlsxwriter.Workbook(path) as book:
                sheet = book.add_worksheet()
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
            return path
        encoding, separator = ("utf-16", "\t") if request.param == "tsv" else ("cp1252", ",")
        with path.open("w", encoding=encoding, newline="") as file:
            padded = ([*row, *[""] * (width - len(row))] for row in rows)
            csv.writer(file, delimiter=separator).writerows(padded)
        if request.param != "pipe":
            return path
        out, into = os.pipe()
        os.write(into, path.read_bytes())
        os.close(into)
        request.addfinalizer(lambda: os.close(out))
        (tmp_path / "pipe.csv").symlink_to(f"/dev/fd/{out}")
        return tmp_path / "pipe.csv"

    return saved


def served(path):
    queries = read_queries(path)
    return [queries.texts[place] for place in queries.places]


def edges_in(path):
    graph = read_graph(path)
    return [
        [name, graph.waiting[neighbor]]
        for at, name in enumerate(graph.arriving)
        for neighbor in graph.neighbors[graph.starts[at] : graph.starts[at + 1]]
    ]


@pytest.mark.parametrize("above", [[], [["Query"]], [["Report"], [], ["Search term"]]])
@pytest.mark.parametrize("below", [[], NOTES])
def test_one_column_of_queries(save, above, below):
    assert served(save([*above, *([query] for query in QUERIES), *below])) == QUERIES


def test_queries_with_row_numbers(save):
    rows = [[str(number), query] for number, query in enumerate(QUERIES)]
    assert served(save([["", "query"], *rows])) == QUERIES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My searches\nquery\nx\nTotal,1\n", ["x"]),
        ("sep=;\nx\ny\n", ["x", "y"]),
        ('"query"\n"a ""b"""\n', ['a "b"']),
        ("x\nquery\nquery\ntotal\n", ["x", "query", "query", "total"]),
        ("keyword\n#tag\n", ["keyword", "#tag"]),
        ("My searches\ny,1770000060\nx,1770000000\n", ["x", "y"]),
    ],
)
def test_a_plain_list_keeps_every_query(tmp_path, text, expected):
    (tmp_path / "queries.txt").write_text(text)
    assert served(tmp_path / "queries.txt") == expected


@pytest.mark.parametrize(
    "times",
    [
        ("28/02/2026", "01/03/2026"),
        ("20260228", "20260301"),
        *((1770000000 * 10**places, 1770086400 * 10**places) for places in (0, 3, 6, 9)),
    ],
)
def test_a_day_is_a_day_however_it_is_written(tmp_path, times):
    (tmp_path / "queries.csv").write_text("query,time\nx,{}\ny,{}\n".format(*times))
    assert read_queries(tmp_path / "queries.csv").seconds.tolist() == pytest.approx([0, 86_400])


@pytest.mark.parametrize(
    "rows",
    [
        EDGES,
        [["", *edge] for edge in EDGES],
        [*TITLES, ["Arriving", "Waiting"], *EDGES, *NOTES],
        [["id", "target", "source"], *([str(n), w, a] for n, (a, w) in enumerate(EDGES))],
        [["", "user", "item"], *([str(n), *edge] for n, edge in enumerate(EDGES))],
    ],
)
def test_edges(save, rows):
    assert edges_in(save(rows)) == EDGES


def test_edges_as_json_lines(tmp_path):
    path = tmp_path / "edges.jsonl"
    path.write_text("".join(f'{{"waiting": "{w}", "arriving": "{a}"}}\n' for a, w in EDGES))
    assert edges_in(path) == EDGES


@pytest.mark.parametrize("header", [[], [["Advertiser", "Keyword", "Bid (USD)", "Budget"]]])
def test_bids_that_are_read_twice(save, header):
    bids = read_bids(save([*header, ["A", "x", "0.25", "4"], ["B", "x", "1.5", "1234.5"]]))
    assert bids.bid_micros.tolist() == [250_000, 1_500_000]
    assert bids.budget_micros.tolist() == [4_000_000, 1_234_500_000]


def test_files_with_no_header_and_fewer_columns(tmp_path):
    (tmp_path / "bids.csv").write_text("A,x,4\nB,y,5\n")
    bids = read_bids(tmp_path / "bids.csv", BidOptions(budget="3", default_bid=1))
    assert (bids.bid_micros.tolist(), bids.budget_micros.tolist()) == ([1e6, 1e6], [4e6, 5e6])
    (tmp_path / "budgets.csv").write_text("A,40\nB,50\n")
    bids = read_bids(tmp_path / "bids.csv", BidOptions(budgets=tmp_path / "budgets.csv"))
    assert (bids.bid_micros.tolist(), bids.budget_micros.tolist()) == ([4e6, 5e6], [40e6, 50e6])


def test_a_folder_of_edges_never_loses_its_first_rows(tmp_path):
    (tmp_path / "a.csv").write_text("ann,hat\nbob,hat\n")
    (tmp_path / "b.csv").write_text("cy,shoe\ndi,shoe\n")
    with pytest.raises(AdgroveError, match="--no-header"):
        read_graph(tmp_path)
    assert read_graph(tmp_path, ReadOptions(header=False)).arriving == ["ann", "bob", "cy", "di"]


@pytest.mark.parametrize(
    "rows",
    [
        [["Typed", "Date"], ["boots", "2026-03-01"], ["hats", "2026-03-02"]],
        [["Date", "Typed", "Impr."], ["2026-03-01", "boots", "5"], ["2026-03-02", "hats", "7"]],
        [["Typed", "Searches"], ["boots", "5"], ["hats", "7"]],
    ],
)
def test_a_table_with_no_known_query_column_says_so(save, rows):
    with pytest.raises(AdgroveError, match=r"no column 'query'.*'Typed'"):
        read_queries(save(rows))


def test_a_list_may_start_with_a_query_that_looks_like_a_header(tmp_path):
    (path := tmp_path / "queries.txt").write_text("date, dried\nsize 9\nboots\n")
    assert read_queries(path).texts == ["date, dried", "size 9", "boots"]
