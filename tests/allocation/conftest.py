import pytest

from adgrove.allocation.readers.bid_file import read_bids


@pytest.fixture(scope="session")
def bids_of():
    """Make bids from rows of advertiser, keyword, bid, budget and perhaps click rate."""
    names = ("advertiser", "keyword", "bid", "budget", "click_rate")
    return lambda *rows: read_bids([dict(zip(names, row, strict=False)) for row in rows])
