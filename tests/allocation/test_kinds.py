import random

import pytest

import adgrove
from adgrove.errors import AdgroveError

REPORT = '''Search keyword report
Keyword,Match type,Campaign,Max. CPC,Budget
red shoes,Phrase match,A,0.50,100
[red shoes],Exact match,A,0.20,
free,Negative broad,A, --,
Shoes,Broad match,B,0.30,100
"-""for kids""",,B,,
'''
WINNERS = {
    "red shoes size 9": ["A", "B"],
    "RED SHÖES": ["B", "A"],
    "free red shoes": ["B"],
    "red shoes for kids": ["A"],
    "free shoes for kids": [],
    "horseshoes": [],
}


@pytest.fixture
def report(tmp_path):
    (tmp_path / "bids.csv").write_text(REPORT)
    return tmp_path / "bids.csv"


def test_a_reports_match_types_and_negative_keywords_decide_who_bids(report):
    shown = adgrove.Allocator(report, "greedy", slots=2).assign(WINNERS)
    assert [[ad.advertiser for ad in ads] for ads in shown] == list(WINNERS.values())
    result = adgrove.allocate(report, list(WINNERS), "greedy")
    assert (result.without_bidder, result.optimum) == (2, 1.60)
    assert result.algorithms["greedy"].revenue == 1.60


def test_a_bid_below_the_reserve_does_not_give_way_to_a_less_specific_one(report):
    auction = adgrove.Auction(reserve_micros=400_000)
    assert adgrove.Allocator(report, "greedy", auction=auction).assign_one("red shoes") == []
    assert adgrove.allocate(report, ["red shoes"], auction=auction).optimum == 0


def test_exact_keywords_alone_match_as_they_do_among_others(bids_of):
    rows = [("A", "crème", 1, 9), ("B", "T-shirt", 1, 9), ("B", "[-5]", 1, 9)]
    queries = ["CREME", "t shirt!", "-5", "5", "t shirt xl"]
    for more in ([], [("C", "+other", 1, 9)], [("C", "creme", 0.5, 9)]):
        shown = adgrove.Allocator(bids_of(*rows, *more), "greedy").assign(queries)
        assert [[ad.advertiser for ad in ads] for ads in shown] == [["A"], ["B"], ["B"], [], []]


def test_paced_serves_new_kinds_of_query_alike_singly_and_at_once(bids_of):
    rng, words = random.Random(0), [f"w{number}" for number in range(12)]
    rows = [
        (name, rng.choice(["+{}", '"{}"']).format(word), rng.randint(10, 99) / 100, 60)
        for name in "ABCDEFGH"
        for word in rng.sample(words, 3)
    ]
    bids, queries = bids_of(*rows), [" ".join(rng.sample(words, 3)) for _ in range(800)]
    singly, at_once = (adgrove.Allocator(bids, horizon=len(queries)) for _ in range(2))
    assert [singly.assign_one(query) for query in queries] == at_once.assign(queries)
    result = adgrove.allocate(bids, queries, "paced").algorithms["paced"]
    assert result.revenue_micros == singly.revenue_micros
    assert 0.97 < result.ratio <= 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("hats,Fuzzy,B,1,", "line 8, column 'Match type': The match type 'Fuzzy'"),
        ("[hats],Broad,B,1,", "line 8, column 'Match type': .* another match type"),
        ("[ ],,B,1,", "line 8, column 'Keyword': .* is empty"),
        ("hats,Exact,B,,", "line 8, column 'Max. CPC': the bid is missing"),
        ("+shoes,,B,0.40,", "line 8, .* two different bids .* line 6"),
    ],
)
def test_a_bad_row_is_named(report, row, message):
    report.write_text(f"{REPORT}{row}\n")
    with pytest.raises(AdgroveError, match=message):
        adgrove.read_bids(report)
