"""Whatever a decision accepts can be trained on, served with and exported."""

import json
from itertools import count

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from adgrove import Policy
from adgrove.features.occasional import PACKED
from adgrove.service.learning import exporting
from adgrove.service.learning.contexts import context_table
from adgrove.service.learning.retraining import retrain
from adgrove.store.maintenance import tidying
from adgrove.tables import read_log

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

ODD_KEYS = ["^/product/.*$", "^($", "*", "", " ", "a", "A", "a.b", "a ", "offer", "context.a", "\0"]
ODD_KEYS += ["column_0", "__index_level_0__", "=1", "a\n", "value", "rows", "x_id", "query", PACKED]
ODD_TEXTS = ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59-01:00", "0000-01-01", "2025-02-30"]
ODD_TEXTS += [
    "2025-06-02T08:00:00",
    "03/04/2025",
    "1,5",
    "1e999",
    "nan",
    "",
    "[",
    '["x"]',
    "\0",
    "007",
]
SCALARS = (
    st.sampled_from([None, True, False, 0, 1, 2**63, -(10**30), 1e308, -1e308, 5e-324, *ODD_TEXTS])
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=5)
)
KEYS = st.sampled_from(ODD_KEYS) | st.text(max_size=3)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
COLUMNS = st.dictionaries(KEYS, st.lists(VALUES, min_size=1, max_size=3), max_size=5)
NUMBERS = count()


def trained_and_exported(site, placement, requests, folder):
    """Serve the requests, click on every fifth, and train. Return the log in each format."""
    answers = site.post_all("decisions", requests)
    site.post_all("clicks", [{"token": own["offers"][0]["token"]} for own in answers[::5]])
    site.wait(3600)
    retrain(site.store, placement, site.clock())
    site.wait(0)
    assert site.ok("GET", f"placements/{placement}/models")["live"] == 1
    paths = [folder / f"log.{suffix}" for suffix in ("csv", "parquet", "jsonl")]
    for path in paths:
        exporting.export(site.store, placement, path, site.clock())
    return list(map(read_log, paths))


@given(columns=COLUMNS, attributes=st.dictionaries(KEYS, VALUES, max_size=2))
@example(columns={key: ["x", "y"] for key in ODD_KEYS}, attributes=dict.fromkeys(ODD_KEYS, 1))
@example(columns={str(n): [text, ODD_TEXTS[1]] for n, text in enumerate(ODD_TEXTS)}, attributes={})
@settings(max_examples=10, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
def test_any_context_and_attributes(site, tmp_path, columns, attributes):
    name = f"p{next(NUMBERS)}"
    site.ok("PUT", f"placements/{name}", {"model": "logistic"})
    site.ok("PUT", f"placements/{name}/offers/null", {})
    offer = site.call("PUT", f"/v1/placements/{name}/offers/*", {"attributes": attributes})
    assert offer.status < 500
    requests = [
        {"placement": name, "context": {key: own[n % len(own)] for key, own in columns.items()}}
        for n in range(42)
    ]
    for log in trained_and_exported(site, name, requests, tmp_path):
        assert (len(log.rewards), log.rewards.sum()) == (42, 9)
        Policy.from_log(log, model="rates")
    site.post_all("decisions", requests[:6])


def test_deleted_offers_never_crowd_out_a_training(site, monkeypatch):
    for module in ("engine.offer_list", "service.learning.retraining", "store.catalog.changes"):
        monkeypatch.setattr(f"adgrove.{module}.MOST_OFFERS", 5)
    rng = np.random.default_rng(0)
    for offers in ("abc", "def", "ghi"):
        site.place(offers)
        site.visit([{}] * 60, lambda *_: 0.2, rng)
        for offer in offers * (offers != "ghi"):
            site.ok("DELETE", f"placements/p/offers/{offer}")
    assert site.train()["live"] == 1
    known = Policy.from_bytes(site.call("GET", "/v1/placements/p/model").content).offers
    assert set("ghi") < set(known) < set("defghi")
    assert len(known) == 5


def test_occasional_keys_share_a_column_and_are_still_learned(site, tmp_path):
    rng = np.random.default_rng(0)
    contexts = [
        {f"k{key}": rng.random() for key in rng.choice(80, 12, replace=False)} for _ in range(3000)
    ]
    for row in range(0, 3000, 11):
        contexts[row] |= {"score": rng.random()}
        contexts[row - 1] |= {"plan": ["free", "pro"][row % 2], "tags": [1, "x"]}

    def chance(request, offer, slot):
        return 0.9 if offer == "a" and request["context"].get("score", 0) > 0.5 else 0.05

    site.place("ab")
    site.wait(0)  # Or the first requests wait for the catalog, and the log is in another order.
    site.visit([{"context": own} for own in contexts], chance, rng)
    assert next(iter(site.train()["versions"][0]["report"]["importance"])) == "score"
    high, low = (
        site.decide(context={"Score": score}, explain=True)["explain"]["a"]["rate"]
        for score in (0.9, 0.1)
    )
    assert high > 0.5 > 0.2 > low
    policy = Policy.from_bytes(site.call("GET", "/v1/placements/p/model").content)
    packed, _ = context_table(pl.Series(map(json.dumps, contexts)))
    exporting.export(site.store, "p", wide := tmp_path / "log.parquet", site.clock())
    assert packed.width == 81
    for table in (packed, wide):
        assert policy.predict(table) == pytest.approx(policy.predict(contexts), abs=1e-6)


def test_an_export_in_many_parts_is_in_order_and_of_one_type(site, tmp_path, monkeypatch):
    monkeypatch.setattr("adgrove.store.log.decision_log._DECISIONS_AT_ONCE", 7)
    monkeypatch.setattr("adgrove.service.learning.exporting._CELLS_AT_ONCE", 40)
    values = [*range(49), 49.5]
    for n, value in enumerate(values):  # Each tenth stays open, and is archived after the others.
        site.place("a", click_window_s=200_000 if n % 10 == 3 else 60)
        site.decide(context={"n": value} | ({"late": "x"} if n > 40 else {}))
    site.wait(100_000)
    list(tidying.tidy(site.store, site.clock()))
    site.wait(200_000)
    for suffix, read in (("csv", pl.read_csv), ("parquet", pl.read_parquet)):
        exporting.export(site.store, "p", path := tmp_path / f"log.{suffix}", site.clock())
        assert (read(path)["context.n"].to_list(), read(path)["context.late"].count()) == (
            values,
            9,
        )


@given(columns=COLUMNS)
@example(columns={key: ["x", "y", 1] for key in ODD_KEYS})
@example(columns={key: [1, 2.5, 1e308, -(10**30)] for key in ("", "column_0", "*", "* ")})
@example(columns={PACKED: ["1,5", ["x"]]})
@example(columns={"a.b": [1, 2], "a": [{"b": 3}, 4, {str(n): n for n in range(300)}]})
@example(columns={str(n): [text, ODD_TEXTS[1]] for n, text in enumerate(ODD_TEXTS)})
@settings(max_examples=10, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
def test_any_values_of_candidates(site, tmp_path, columns):
    name, offers = f"p{next(NUMBERS)}", ["a", 7]
    site.ok("PUT", f"placements/{name}", {"model": "logistic"})
    for offer in offers:
        site.ok("PUT", f"placements/{name}/offers/{offer}", {})
    values = [{key: own[n % len(own)] for key, own in columns.items()} for n in range(42)]
    requests = [
        {"placement": name, "eligible": [own | {"offer": offer} for offer in offers]}
        for own in values
    ]
    for log in trained_and_exported(site, name, requests, tmp_path):
        assert len(log.rewards) == len(requests)
    assert all(own["offers"][0]["probability"] > 0 for own in site.post_all("decisions", requests))
