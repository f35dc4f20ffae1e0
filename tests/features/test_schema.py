from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

from adgrove import AdgroveError
from adgrove.features import Schema
from adgrove.tables import read_table, write_table


def records(count=300):
    rng = np.random.default_rng(0)
    return [
        {
            "user_id": f"u{row}",
            "row": row,
            "site": "shop",
            "age": None if row % 7 == 0 else float(rng.normal(40, 10)),
            "country": [None, "FR", "NA", "007"][rng.integers(4)],
            "member": bool(rng.integers(2)),
            "opted_in": [None, True, False][rng.integers(3)],
            "store_id": int(rng.integers(5)),
            "tags": [str(tag) for tag in rng.choice(["red", "big", "new"], rng.integers(4))],
            "seen": datetime(2026, 3, 2) + timedelta(hours=5 * row),
            "geo": {"zone": int(rng.integers(9))},
        }
        for row in range(count)
    ]


@pytest.fixture(scope="module")
def schema():
    return Schema.fit(read_table(records()).frame)


def dense(rows):
    return np.hstack([rows.numbers, rows.flag_matrix().toarray()])


def described(schema, context):
    values = zip(schema.column_labels, dense(schema.encode([context]))[0], strict=True)
    return {label: value for label, value in values if value and not np.isnan(value)}


def test_ids_and_constants_are_left_out_with_a_note(schema):
    assert schema.names == [
        *("age", "country", "geo.zone", "member", "opted_in"),
        *("seen (hour)", "seen (weekday)", "store_id", "tags"),
    ]
    assert "'row', 'user_id'" in schema.notes[0]
    assert schema.notes[1] == "Left out as constant: 'site'."


def test_each_kind_of_value(schema):
    paris = timezone(timedelta(hours=1))
    context = {"AGE ": "31.5", "country": "007", "member": "TRUE", "opted_in": 0, "store_id": 3.0}
    context |= {"tags": ("new", "odd", "new"), "seen": datetime(2026, 3, 9, 0, 30, tzinfo=paris)}
    assert described(schema, context | {"geo": {"zone": 4}, "unknown": object()}) == {
        "age": 31.5,
        "geo.zone": 4,
        "seen (hour)": 23,
        "seen (weekday)": 7,
        "country = 007": 1,
        "member": 1,
        "not opted_in": 1,
        "store_id = 3": 1,
        "tags has new": 1,
    }


def test_missing_and_unseen_values(schema):
    assert described(schema, {}) == {"country is missing": 1, "store_id is missing": 1}
    assert described(schema, {"country": "XX", "store_id": [1], "age": float("nan")}) == {}


@pytest.mark.parametrize("form", ["polars", "pandas", "reversed", ".csv", ".jsonl", ".parquet"])
def test_every_form_encodes_as_single_requests_do(schema, form, tmp_path):
    source = frame = read_table(records()).frame
    if form == "pandas":
        source = pd.DataFrame(frame.to_dicts())
    elif form == "reversed":
        source = frame.select(frame.columns[::-1]).rename(str.upper)
    elif form.startswith("."):
        write_table(frame, source := tmp_path / f"contexts{form}")
    np.testing.assert_array_equal(dense(schema.encode(source)), dense(schema.encode(records())))


@pytest.mark.parametrize(
    "moment", ["2026-03-04T00:00:00Z", date(2026, 3, 4), datetime(2026, 3, 4, tzinfo=UTC)]
)
def test_spellings_of_a_time(schema, moment):
    assert described(schema, {"seen": moment})["seen (weekday)"] == 3


def test_a_category_with_a_million_values():
    rng = np.random.default_rng(0)
    pages = pl.Series("page", np.append(np.arange(1_000_000), rng.integers(100, size=50_000)))
    frame = ("p" + pages.cast(pl.String)).alias("page").to_frame()
    schema = Schema.fit(frame)
    assert set(schema.variables[0].values) == {f"p{page}" for page in range(100)}
    assert len(schema.encode(frame).flags) == 50_100


def test_wrong_values_and_columns_are_named(schema):
    with pytest.raises(AdgroveError, match="Row 2: The context's 'age' is 'old', which is not a n"):
        schema.encode([{}, {"age": "old"}])
    with pytest.raises(AdgroveError, match=r"no column 'country'\. Did you mean 'county'"):
        schema.encode(read_table(records()).frame.rename({"country": "county"}))


def test_drift_is_counted_and_not_refused(schema):
    drift = Counter()
    context = records()[1] | {"age": "old", "country": "XX", "member": None, "tags": ["odd"]}
    schema.request_encoder.encode(context | {"opted_in": True, "seen": "soon"}, drift)
    assert drift == {
        ("age", "unseen"): 1,
        ("country", "unseen"): 1,
        ("member", "missing"): 1,
        ("tags", "unseen"): 1,
        ("seen", "unseen"): 1,
    }


def test_other_spellings_of_a_known_value_count_as_it(schema):
    clean = records(1)[0] | {"country": "FR", "store_id": 3, "tags": ["red", "new"]}
    typed = clean | {"country": " fr", "store_id": "3.0", "tags": ["RED", "Red", "new"]}
    rows = [typed, clean | {"store_id": "NA"}]
    expected = dense(schema.encode([clean, clean | {"store_id": None}]))
    np.testing.assert_array_equal(dense(schema.encode(rows)), expected)
    np.testing.assert_array_equal(dense(schema.encode(pl.DataFrame(rows[:1]))), expected[:1])
    np.testing.assert_array_equal(dense(schema.encode(pl.DataFrame(rows[1:]))), expected[1:])
    drift = Counter()
    schema.request_encoder.encode(typed | {"age": 30}, drift)
    assert not drift


def test_spellings_that_training_kept_apart_stay_apart():
    schema = Schema.fit(pl.DataFrame({"code": ["ab", "AB"] * 5}))
    asked = pl.DataFrame({"code": ["AB", "ab", "Ab"]})
    for source in (asked, asked.to_dicts()):
        assert dense(schema.encode(source)).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_durations_fractions_as_text_and_pandas_codes():
    steps = np.arange(100)
    frame = pd.DataFrame(
        {
            "away": pd.to_timedelta(steps * 90, unit="s"),
            "basket": [f"{step / 4}" if step else "" for step in steps],
            "region": pd.Categorical(steps % 3 + 7),
            "version": np.where(steps % 2, "1.1", "1.10"),
        }
    )
    schema = Schema.fit(read_table(frame).frame)
    rows = frame.to_dict("records")
    assert described(schema, rows[5]) == {
        "away": 450,
        "basket": 1.25,
        "region = 9": 1,
        "version = 1.1": 1,
    }
    np.testing.assert_array_equal(dense(schema.encode(frame)), dense(schema.encode(rows)))


def test_accents_and_apostrophes_match_however_they_are_encoded():
    schema = Schema.fit(pl.DataFrame({"area": ["C\u00f4te d'Or", "Jura"] * 5}))
    asked = pl.DataFrame({"area": ["CO\u0302TE D\u2019OR"]})
    for source in (asked, asked.to_dicts()):
        assert dense(schema.encode(source)).tolist() == [[1, 0, 0]]


def test_accents_stored_in_two_ways_are_one_value():
    frame = pl.DataFrame({"city": ["N\u00eemes"] * 4 + ["Ni\u0302mes"] * 3 + ["Lyon"] * 5})
    schema = Schema.fit(frame)
    assert schema.column_labels == ["city = N\u00eemes", "city = Lyon", "city is missing"]
    assert schema.encode(frame).flags.tolist() == [0] * 7 + [1] * 5
