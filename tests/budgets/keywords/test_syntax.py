import pytest

from adgrove.budgets.keywords.syntax import bid_keyword, negative_keyword, row_keyword
from adgrove.errors import AdgroveError


@pytest.mark.parametrize(
    ("cell", "match_type", "text", "is_negative"),
    [
        ("Red Shoes", None, "red shoes", False),
        ("[red shoes]", "Exact match", "red shoes", False),
        ('"red shoes"', " --", '"red shoes"', False),
        ("red shoes", "PHRASE", '"red shoes"', False),
        ("red shoes", "Broad match", "+red +shoes", False),
        ("+red shoes", "Broad match modifier", "+red +shoes", False),
        ("$5 + tax", "broad", "+$5 ++ +tax", False),
        ("[-5]", "", "[-5]", False),
        ("free", "negativeExact", "[free]", True),
        ("for free", "Campaign Negative Phrase", '"for free"', True),
        ("free", "Negative", "+free", True),
        ("-free", None, "+free", True),
        ("-[free]", None, "[free]", True),
    ],
)
def test_a_row_gives_the_keyword_that_an_offer_would_list(cell, match_type, text, is_negative):
    keyword = row_keyword(cell, match_type)
    assert (keyword.text, keyword.is_negative) == (text, is_negative)
    assert (negative_keyword if is_negative else bid_keyword)(text) == keyword


@pytest.mark.parametrize(
    ("cell", "match_type", "message"),
    [("shoes", "fuzzy", "'fuzzy' is not exact"), ("[shoes]", "Broad", "another match type")],
)
def test_an_unclear_match_type_is_refused(cell, match_type, message):
    with pytest.raises(AdgroveError, match=message):
        row_keyword(cell, match_type)
