import pytest

HEADER = "advertiser,keyword,bid,budget\n"
BIDS = HEADER + "A,x,1,4\nB,x,1,4\nB,y,1,\n"
QUERIES = "x\n" * 4 + "y\n" * 4
REPORT = '''Search keyword report
"March 1, 2026 - March 7, 2026"
Device,Keyword status,Keyword,Campaign,Max. CPC,Impr.
Computers,Enabled,"""X""",A,1.00,"1,204"
Tablets,Enabled,"""X""",A,1.00,3
Computers,Enabled,[x],B, --,0
Computers,Enabled, +Y,B,1.00,17
Tablets,Enabled, +Y,B,0.50,2
Computers,Total: Account,,,,"1,226"
'''


@pytest.fixture
def allocate(run, tmp_path):
    def run_on(bids, queries, *options, name="queries.txt"):
        (tmp_path / "bids.csv").write_text(bids)
        (tmp_path / name).write_text(queries)
        return run("allocate", tmp_path / "bids.csv", tmp_path / name, *options)

    return run_on


@pytest.mark.parametrize(
    ("bids", "queries"),
    [
        (BIDS, QUERIES),
        (BIDS, "query\n" + QUERIES.upper().replace("\n", " \r\n\n")),
        ("Budget;Max CPC;KEYWORD;Advertiser\n4,00;1,00;x;A\n;1,00; X ;B\n4;1,00;y;B\n", QUERIES),
        (HEADER + "A,x,$1.00,$4.00\nB,x,$1.00,4\nB,y,1,4.0\nb,Y,1.0,4\n", QUERIES),
        (BIDS, "query,time\n" + "y,2026-03-01 10:00\n" * 4 + "x,2026-03-01 09:00\n" * 4),
        (BIDS, "Searches\nTime;Query\n" + "9:30;x\n" * 4 + "10:15:20;y\n" * 4),
        (BIDS, "query\ttime\n" + "x\t1700000000\n" * 4 + "y\t1700000000.5\n" * 4),
        (BIDS.removeprefix(HEADER), QUERIES),
        (BIDS.replace("bid,budget", "Bid (USD),Budget (€)"), QUERIES),
        (BIDS, "y,2026-03-01 10:00\n" * 4 + "x,2026-03-01 09:00\n" * 4),
        (BIDS, "10:00\ty\n" * 4 + "9:00\tx\n" * 4),
        (BIDS, "date,time,query\n" + "2026-03-02,08:00,y\n" * 4 + "2026-03-01,09:00,x\n" * 4),
        (BIDS, "time,query\n" + "23:50,x\n" * 4 + "00:10,y\n" * 4),
    ],
)
def test_files_as_people_save_them(allocate, bids, queries):
    result = allocate(bids, queries, "--json").json()
    assert (result["queries"], result["optimum"]) == (8, 8)
    assert list(result["algorithms"]) == ["greedy", "balance", "msvv", "paced"]
    balance = result["algorithms"]["balance"]
    assert (balance["revenue"], balance["ratio"], balance["unfilled"]) == (6, 0.75, 2)
    assert balance["spend"] == {"A": 2, "B": 4}
    assert balance["revenue_over_time"][-1] == 6


@pytest.mark.parametrize(
    ("column", "rate"),
    [("CTR (%)", "2.5"), ("ctr %", "2.5%"), ("Clickthrough rate", "0.025"), ("pCTR", "2.5%")],
)
def test_click_rates_under_typed_headers(allocate, column, rate):
    result = allocate(f"{HEADER[:-1]},{column}\nA,x,1,4,{rate}\n", QUERIES, "--json").json()
    assert result["algorithms"]["greedy"]["revenue"] == 0.1


def test_the_table_for_people(allocate):
    rows = [line.split() for line in allocate(BIDS, QUERIES + "z\n").out.splitlines()]
    assert ["balance", "6.00", "0.7500", "3"] in rows
    assert ["optimum", "(upper", "bound)", "8.00"] in rows
    assert ["A", "4.00", "4.00", "2.00", "2.00", "2.00"] in rows


def test_assignments_have_a_row_for_each_query_and_slot(allocate, tmp_path):
    path = tmp_path / "out.csv"
    allocate(BIDS, "X\ny\n=z\n", "--algorithm", "greedy", "--slots", 2, "--assignments", path)
    assert path.read_text().split() == [
        "query,advertiser,price",
        *("X,A,1.00", "X,B,1.00", "y,B,1.00", "y,,0.00", "'=z,,0.00", "'=z,,0.00"),
    ]


def test_assignments_never_replace_an_input(allocate, tmp_path):
    assert allocate(BIDS, QUERIES, "--assignments", tmp_path / "bids.csv").status == 2
    assert (tmp_path / "bids.csv").read_text() == BIDS


def test_assignments_never_replace_a_file_of_an_input_folder(run, tmp_path):
    (tmp_path / "bids.csv").write_text(BIDS)
    (tmp_path / "days").mkdir()
    (day := tmp_path / "days" / "1.csv").write_text("query\nx\n")
    result = run("allocate", tmp_path / "bids.csv", day.parent, "--assignments", day)
    assert "also an input" in result.err
    assert run("allocate", tmp_path / "bids.csv", day.parent, "--json").json()["optimum"] == 1


def test_a_keyword_report(allocate, tmp_path):
    (tmp_path / "budgets.csv").write_text("Campaign,Budget\nA,4.00\n")
    options = ["--json"]
    for hint, more in [
        ("--default-bid", ["--default-bid", 1]),
        ("'A' has no budget", ["--budgets", tmp_path / "budgets.csv"]),
        ("'B' has no budget", ["--default-budget", 5]),
        ("--keep", ["--keep"]),
    ]:
        assert hint in allocate(REPORT, QUERIES, *options).err
        options += more
    for keep, optimum in [("highest", 8), ("first", 8), ("lowest", 6), ("last", 6)]:
        result = allocate(REPORT, QUERIES, *options, keep).json()
        assert (result["optimum"], result["budgets"]) == (optimum, {"A": 4, "B": 5})


@pytest.mark.parametrize(
    ("column", "stopped"),
    [
        ("Keyword status", "Paused"),
        ("Status", "Campaign paused"),
        ("AdGroupStatus", "Removed"),
        ("Status", "Campaign ended"),
        ("Status reasons", "rarely served; ad group paused; low quality"),
        ("Status reasons", "CAMPAIGN_REMOVED"),
    ],
)
def test_paused_rows_make_no_bids_but_keep_their_budgets(allocate, column, stopped):
    header = f"Campaign,Keyword,Max. CPC,Budget,{column}\n"
    paused = f"A,y,3,4,{stopped}\nC,x,9,,{stopped}\n"
    result = allocate(header + paused + "A,x,1,,Enabled\n", QUERIES, "--json")
    assert (result.json()["optimum"], result.json()["budgets"]) == (4, {"A": 4})
    assert result.json()["algorithms"]["greedy"]["revenue"] == 4
    assert "left out 2 rows" in result.err
    only_paused = allocate(header + paused, QUERIES, "--default-budget", 9, "--json").json()
    assert only_paused["optimum"] == 13
    error = allocate(header + paused + "A,x,-1,,Enabled\n", QUERIES).err
    assert "line 4, column 'Max. CPC'" in error


def test_the_public_keyword_report(run, public_data, tmp_path):
    (tmp_path / "queries.txt").write_text("eld\nteletrack\n")
    report = public_data / "exports" / "google_keywords_2020_utf8.csv"
    options = ["--advertiser", "Ad group", "--default-bid", 1, "--default-budget", 50, "--json"]
    result = run("allocate", report, tmp_path / "queries.txt", *options, "--keep", "highest").json()
    spend = result["algorithms"]["greedy"]["spend"]
    assert spend["e--c-teletrack-Google"] == 8.30
    assert "p--c-eld-Google" not in spend  # Its campaign is paused.


@pytest.mark.parametrize(
    ("bids", "message"),
    [
        (BIDS + "C,x,-1,4\n", "line 5, column 'bid': the bid -1 is negative"),
        (BIDS + "C,x,cheap,4\n", "line 5, column 'bid': 'cheap' is not a number"),
        (BIDS + "C,x,5%,4\n", "line 5, column 'bid': the bid 5% is not an amount"),
        (BIDS + "C,x,1e30,4\n", "line 5, column 'bid'"),
        (BIDS + "C,x,1,\n", "line 5, column 'advertiser': advertiser 'C' has no budget"),
        (BIDS + "C,x,1,-4\n", "line 5, column 'budget': the budget -4 is negative"),
        (BIDS + "A,y,1,5\n", "line 5, column 'budget': advertiser 'A' has two different budgets"),
        (BIDS + "A,X,2,\n", "line 5, column 'bid': advertiser 'A' has two different bids"),
        (BIDS + "C,,1,4\nD,x,1,4\n", "line 5, column 'keyword': the keyword is missing"),
        (BIDS + ",x,1,4\n", "line 5, column 'advertiser': the advertiser is missing"),
        (
            HEADER[:-1] + ",CTR\nA,x,1,4,2.5\n",
            "line 2, column 'CTR': the click rate 2.5 is above 1",
        ),
        (HEADER[:-1] + ",CTR\nA,x,1,4,2%\nB,x,1,4,\n", "line 3, column 'CTR': the click rate is"),
        ("advertiser,keyword,amount,budget\nA,x,1,4\n", "with --bid"),
        (HEADER, "bids.csv has no"),
    ],
)
def test_bad_bids_name_the_row(allocate, bids, message):
    result = allocate(bids, QUERIES)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ("query,time\nx,1\ny,\nx,3\n", [], "line 3, column 'time': the time is missing"),
        ("query,time\nx,9:00\ny,soon\n", [], "line 3, column 'time': 'soon' is not a time"),
        ("\n", [], "queries.txt"),
        (QUERIES, ["--hours", 24], "time column"),
        (QUERIES, ["--position-weights", "1;2"], "numbers such as"),
        (QUERIES, ["--click-rate", "quality"], "no column 'quality'"),
    ],
)
def test_bad_queries_and_options(allocate, queries, options, message):
    result = allocate(BIDS, queries, *options)
    assert result.status == 2
    assert message in result.err
