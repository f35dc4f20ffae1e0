"""A kernel that first compiled in a request would stall its worker for seconds."""

import subprocess
import sys

import pytest

from .test_catalogs import NAMES, taught

SERVING = """
import sys
import numpy as np
from numba.core.dispatcher import Dispatcher
from adgrove import Policy
from adgrove.budgets.accounts import Accounts
from adgrove.engine.decision import Request
from adgrove.engine.market import Market, warm_up
from adgrove.engine.offer_book import Listing, OfferBook

warm_up()
policy = Policy.load(sys.argv[1])
policy.shelf().prepare()

load = Dispatcher.compile
Dispatcher.compile = lambda kernel, types: print(kernel.__name__) or load(kernel, types)
offers = [Listing("p0"), Listing("p1"), Listing("new", attributes={"kind": "a"})]
market, rng = Market(OfferBook(offers, Accounts()), policy), np.random.default_rng(0)
values = [{"relevance": 0.5}] * 3
request = Request({"likes": "a"}, eligible=["p0", "p1", "new"], values=values, baseline=["p0"])
for count in (1, 64):
    candidates = market.candidates([request] * count, 0.0)
    market.estimate(candidates, None)
    first = market.draw(candidates, 0.0, rng)[0]
    assert market.repeat(candidates.part(0, 1), first.shown, 0.0)
"""


@pytest.mark.parametrize("offers", [4, 400])
def test_no_request_loads_a_kernel(tmp_path, offers):
    taught(NAMES[:offers]).save(path := tmp_path / "model")
    command = [sys.executable, "-c", SERVING, path]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == ""
