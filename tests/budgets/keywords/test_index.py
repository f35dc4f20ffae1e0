import random

import pytest

from adgrove.budgets.keywords.index import MOST_BROAD_WORDS, KeywordIndex
from adgrove.budgets.keywords.keys import NEGATIVE, Keywords
from adgrove.budgets.keywords.words import spelling_of
from adgrove.errors import AdgroveError

WORDS = ["red", "shoes", "shoe", "rain", "boots", "size", "9", "free"]
MARKS = {
    "broad": lambda words: " ".join(f"+{word}" for word in words),
    "phrase": lambda words: f'"{" ".join(words)}"',
    "exact": lambda words: f"[{' '.join(words)}]",
}


def matched(query, bids, negative=()):
    """Return the keyword that decides, or None."""
    index, keywords = KeywordIndex(), Keywords(bids, negative)
    index.put(3, keywords)
    return next((keywords.text(at) for at in index.find(spelling_of(query)).numbers), None)


def naive_rank(match, words, query):
    if match == "exact":
        return (2, len(words)) if words == query else None
    if match == "phrase":
        return (1, len(words)) if f" {' '.join(words)} " in f" {' '.join(query)} " else None
    return (0, len(set(words))) if set(words) <= set(query) else None


def naive_bid(bids, negative, query):
    if any(naive_rank(*keyword, query) for keyword in negative):
        return NEGATIVE
    ranked = [(naive_rank(*keyword, query), bid) for keyword, bid in bids.items()]
    return max((own for own in ranked if own[0]), default=(None, None))[1]


@pytest.mark.parametrize("seed", range(4))
def test_the_index_agrees_with_a_naive_matcher_while_bidders_come_and_go(seed):
    rng, index, truth, seen = random.Random(seed), KeywordIndex(), {}, set()

    def keyword(least=1):
        return rng.choice(list(MARKS)), tuple(rng.choices(WORDS, k=rng.randint(least, 4)))

    for _ in range(300):
        bidder = rng.randrange(12) ** 2
        if rng.random() < 0.2:
            index.remove(bidder)
            truth.pop(bidder, None)
        else:
            bids = {keyword(): rng.randrange(100) for _ in range(rng.randrange(25))}
            negative = [keyword(2) for _ in range(rng.randrange(3))]
            truth[bidder] = bids, negative
            written = {MARKS[match](words): bid for (match, words), bid in bids.items()}
            index.put(bidder, Keywords(written, [MARKS[match](own) for match, own in negative]))
        for _ in range(3):
            query = tuple(rng.choices(WORDS, k=rng.randint(1, 6)))
            found = index.find(" ".join(query))
            expected = [(own, naive_bid(*truth[own], query)) for own in sorted(truth)]
            pairs = list(zip(found.bidders.tolist(), found.bids_micros.tolist(), strict=True))
            assert pairs == [pair for pair in expected if pair[1] is not None]
            for (own, bid), number in zip(pairs, found.numbers, strict=True):
                bids, negative = truth[own]
                named = [*bids, *negative][number]
                assert naive_rank(*named, query)
                assert bid == (bids[named] if number < len(bids) else NEGATIVE)
                seen.add((named[0], bid == NEGATIVE))
    assert len(seen) >= 5


def test_a_large_bidder_goes_in_by_steps_while_the_others_are_still_found():
    index = KeywordIndex()
    first, second = (Keywords({f'"{word} {n} x"': n for n in range(20_000)}) for word in "ab")
    index.put(0, first)
    steps = [index.find("a 19999 x").bids_micros.tolist() for _ in index.put_in_steps(1, second)]
    assert len(steps) >= 4
    assert steps == [[19_999]] * len(steps)
    assert index.find("a 7 x b 19998 x").bids_micros.tolist() == [7, 19_998]
    index.remove(0)
    assert index.find("a 7 x b 19998 x").bidders.tolist() == [1]
    for _ in index.put_in_steps(1, first):
        if len(index.find("a 7 x").bidders):
            break  # As when a task is canceled.
    index.put(1, Keywords())
    assert not index
    assert not len(index.find("a 7 x").bidders)


@pytest.mark.parametrize(
    ("keyword", "hits", "misses"),
    [
        ("Red  Shoes", ["red shoes", "RED SHOES?", '"red shoes"'], ["red shoes 9", "shoes red"]),
        ('"red shoes"', ["red shoes size 9", "big red shoes, new"], ["bored shoes", "red x shoes"]),
        ("\u201cred shoes\u201d", ["red shoes size 9"], ["shoes red"]),
        ("+red +shoes", ["shoes in red", "red-shoes"], ["red shoe", "red", "shoes -red"]),
        ("+red shoes", ["shoes in red"], ["red"]),
        ("[crème brûlée]", ["CREME BRULEE", "cre\u0300me brule\u0301e"], ["creme"]),
        ("+strasse +lodz +istanbul", ["İSTANBUL Łódź Straße"], []),
        ("+καφες", ["ΚΑΦΈΣ"], []),
        ("+hotel", ["l\u2019hôtel", "ho\u00adtel®"], ["hotels"]),
        ("+c++", ["learn C++ now"], ["learn c", "c#"]),
        ('"size 9"', ["size 9."], ["size 9.5", "size 90"]),
        ("+काम", ["काम करो"], ["कम", "कीमा"]),
        ("+パン", ["ﾊﾟﾝ"], ["ハン"]),
        ("+👟", ["red👟"], ["red"]),
        ("[-free]", ["-free"], ["free"]),
        ("???", ["???"], ["?", ""]),
    ],
)
def test_keywords_match_whole_words_whatever_the_case_and_accents(keyword, hits, misses):
    assert [query for query in hits + misses if matched(query, {keyword: 1})] == hits


def test_the_most_specific_match_wins_even_with_a_lower_bid():
    bids = {"+red +shoes +sale": 5, "+shoes": 6, '"shoes"': 4, '"red shoes"': 3, "red shoes": 2}
    assert matched("red shoes", bids) == "red shoes"
    assert matched("red shoes sale", bids) == '"red shoes"'
    assert matched("sale shoes red", bids) == '"shoes"'


def test_of_two_spellings_the_querys_own_wins():
    bids = {"café": 1, "cafe": 2, "cafè": 3}
    assert [matched(query, bids) for query in ("Café", "cafe", "cafê")] == ["café", "cafe", "cafè"]


def test_a_bare_negative_keyword_is_broad_and_beats_every_bid():
    bids, negative = {"free red shoes": 1, "+shoes": 2}, ["-free", "hand second", "[shoes]"]
    queries = ["free red shoes", "second hand shoes", "shoes", "freedom shoes"]
    assert [matched(query, bids, negative) for query in queries] == [*negative, "+shoes"]


def test_only_broad_keywords_stop_short_of_a_very_long_querys_end():
    query = " ".join(f"w{number}" for number in range(MOST_BROAD_WORDS + 2))
    last = f"w{MOST_BROAD_WORDS + 1}"
    assert matched(query, {f"+w0 +w{MOST_BROAD_WORDS - 1}": 1})
    assert not matched(query, {f"+w0 +{last}": 1})
    assert matched(query, {query: 1})
    assert matched(query, {f'"{last}"': 1})


@pytest.mark.parametrize(
    ("bids", "negative", "message"),
    [
        ({"-free": 1}, [], "`negative`"),
        ({' -"free"': 1}, [], "`negative`"),
        ({"[ ]": 1}, [], "empty"),
        ({'""': 1}, [], "empty"),
        ({}, ["-"], "empty"),
        ({}, "free", "a list"),
        ({"Hats": 1, "[hats]": 2}, [], "two different bids on 'hats'"),
        ({"hats": -1}, [], "cannot be negative"),
    ],
)
def test_bad_keywords_are_refused(bids, negative, message):
    with pytest.raises(AdgroveError, match=message):
        Keywords(bids, negative)
