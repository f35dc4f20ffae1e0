import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.evaluation.guards.checks import check_log
from adgrove.evaluation.guards.visitor_ids import find_visitor_id, visitor_codes
from adgrove.tables import LogColumns, read_log

ROWS, USERS = 3_000, 400
RNG = np.random.default_rng(0)
USER, CHANCE = RNG.integers(USERS, size=ROWS), RNG.random(ROWS)
STICKY, FRESH = RNG.integers(2, size=USERS)[USER], RNG.integers(2, size=ROWS)
CLICKS = RNG.random(ROWS) < RNG.beta(0.4, 1.2, USERS)[USER]  # The offer makes no difference.
NAMES = np.char.add("u", USER.astype(str))


def visits(offer=STICKY, **columns):
    return pl.DataFrame({"offer": offer, "reward": CLICKS, "seconds": CHANCE, **columns})


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("user_id", NAMES),
        ("UserID", USER),
        ("user_pseudo_id", USER + 1e9 + 0.17),
        ("cid", USER * 7_919 + 1e9 + 0.16),
        ("member", np.char.add("m", (USER % 20 * 2 + STICKY).astype(str))),
        ("ga", USER + 10**12),
        ("who", np.where(CHANCE < 0.1, np.nan, USER)),
        ("token", np.where(CHANCE < 0.4, "(not set)", NAMES)),
    ],
)
def test_the_id_is_found_whatever_its_name_and_type(name, ids):
    assert find_visitor_id(read_log(visits(**{name: ids}))) == name


def test_a_user_is_preferred_to_their_sessions_and_need_not_always_keep_an_offer():
    log = read_log(visits(session_id=3 * USER + (CHANCE * 3).astype(int), user_id=NAMES))
    assert find_visitor_id(log) == "user_id"
    assert find_visitor_id(log, keep=["User_ID"]) == "session_id"
    mostly = np.where(CHANCE < 0.7, STICKY, FRESH)
    assert find_visitor_id(read_log(visits(mostly, user_id=NAMES))) == "user_id"


@pytest.mark.parametrize(
    "frame",
    [
        visits(FRESH, user_id=NAMES),
        visits(USER < 200, score=USER),
        visits(np.where(CHANCE < 0.7, STICKY, FRESH), city=NAMES),
        visits(USER, image=NAMES),
    ],
    ids=["fresh draws", "targeted by a number", "targeted by city", "describes the offer"],
)
def test_other_columns_are_no_id(frame):
    assert find_visitor_id(read_log(frame)) is None


def test_rows_with_a_placeholder_are_strangers():
    is_guest = CHANCE < 0.4
    codes = visitor_codes(read_log(visits(who=np.where(is_guest, "guest", NAMES))), "who")
    assert codes.max() + 1 == is_guest.sum() + len(set(USER[~is_guest]))


def test_an_aa_test_gets_the_result_that_naming_the_visitor_gives():
    frame = visits(user_id=NAMES)
    found, named = (adgrove.evaluate(frame, visitor=v, threads=1) for v in (None, "user_id"))
    assert (found.offers, found.policies) == (named.offers, named.policies)
    assert found.verdict == "too_little_data"
    assert "--visitor 'user_id'" in found.notes[0]


def test_the_id_is_found_in_a_log_on_disk(tmp_path, small_memory):
    visits(user_id=NAMES).write_csv(tmp_path / "log.csv")
    checked = check_log(read_log(tmp_path / "log.csv", LogColumns(), lazily=True))
    assert (checked.schema.names, checked.log.visitors.max() + 1) == (["seconds"], len(set(USER)))


@pytest.mark.parametrize("on_disk", [False, True])
def test_an_ignored_id_still_widens_the_intervals(tmp_path, on_disk, request):
    if on_disk:
        request.getfixturevalue("small_memory")
    visits(user_id=NAMES).write_csv(path := tmp_path / "log.csv")
    ignored = check_log(read_log(path, LogColumns(ignore=["User_ID"]), lazily=True))
    named = check_log(read_log(path, LogColumns(visitor="user_id")))
    assert ignored.schema.names == ["seconds"]
    assert ignored.traffic.visitors.tolist() == named.traffic.visitors.tolist()
