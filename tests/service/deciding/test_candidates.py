import pytest

from adgrove.store.catalog import changes
from adgrove.store.catalog.settings import OfferSettings


def stock(site, names):
    def put_all(db):
        for name in names:
            changes.put_offer(db, "p", name, OfferSettings())

    site.run(site.worker.change(put_all))


def logged(site, answer):
    return site.ok("GET", f"decisions/{answer['id']}")["offers"]


def stored_bytes(site, table, columns):
    with site.store.read() as db:
        sizes = " + ".join(f"coalesce(length({column}), 0)" for column in columns)
        return db.one(f"SELECT coalesce(sum({sizes}), 0) FROM {table}")[0]


def test_values_are_logged_and_unknown_candidates_are_listed_and_counted(site):
    site.place(["a", "b", "7"], control=0)
    known = [{"offer": "b", "relevance": 0.8}, "a", {"offer": 7, "relevance": "high"}]
    answer = site.decide(eligible=["x", *known, {"offer": "y", "relevance": 1}], slots=2)
    assert answer["unknown"] == ["x", "y"]
    first, second = logged(site, answer)
    assert (first["eligible"], first["probability"]) == (known, pytest.approx(1 / 3))
    assert second["eligible"] == [
        own for own, name in zip(known, "ba7", strict=True) if name != first["offer"]
    ]
    assert "unknown" not in site.decide(eligible=["a"])
    assert site.decide(eligible=["z"])["offers"] == []
    assert site.ok("GET", "placements/p/stats")["unknown_candidates"] == 3


@pytest.mark.parametrize(
    ("eligible", "message"),
    [
        ([{"relevance": 1}], "has no 'offer'"),
        (["a", {"offer": "a", "price": 2}], "'a' is listed twice"),
        (["x", "x"], "'x' is listed twice"),
        ([{"offer": ["a"]}], "must be text"),
    ],
)
def test_bad_candidates_are_refused(site, eligible, message):
    site.place("ab")
    answer = site.call("POST", "/v1/decisions", {"placement": "p", "eligible": eligible})
    assert answer.status == 400
    assert message in answer.message


def test_values_are_erased_with_their_visitor(site):
    site.place("ab")
    answer = site.decide(eligible=[{"offer": "a", "distance_km": 0.37}], visitor="v")
    site.ok("DELETE", "visitors/v")
    assert logged(site, answer)[0]["eligible"] == []
    assert stored_bytes(site, "decisions", ["candidates"]) == 0


def test_a_decisions_bytes_do_not_depend_on_the_catalog(site):
    site.place([], control=0)
    names, sizes = [f"o{number:04}" for number in range(1500)], []
    for part in (names[:20], names[20:]):
        stock(site, part)
        site.decide(eligible=names[:20])
        sizes.append(stored_bytes(site, "decisions", ["slots", "candidates", "context"]))
    assert sizes[1] - sizes[0] == pytest.approx(sizes[0], abs=40)
    assert stored_bytes(site, "lineups", ["offers"]) == 0


def test_swapping_offers_stores_only_their_names_and_frees_their_memory(site):
    site.place([], control=0)
    names, expected = [f"o{number:04}" for number in range(40)], []
    stock(site, names)
    for swap in range(160):
        expected.append((site.decide(), sorted(names)))
        site.ok("DELETE", f"placements/p/offers/{names.pop(swap % 7)}")
        names.append(f"n{swap:04}")
        site.ok("PUT", f"placements/p/offers/{names[-1]}", {})
    for answer, live in expected[::9]:
        assert logged(site, answer)[0]["eligible"] == live
    assert stored_bytes(site, "lineups", ["offers"]) < 10 * (2 * 40 + 160)
    assert len(site.worker.catalog.placement("p").market.book.offers) < 100


def test_a_lineup_is_whole_on_a_later_day(site):
    site.place("ab", control=0)
    site.decide()
    site.ok("PUT", "placements/p/offers/c", {})
    site.wait(2 * 86_400)
    with site.store.write() as db:
        db.run("DELETE FROM lineups")  # As retention would.
    assert logged(site, site.decide())[0]["eligible"] == ["a", "b", "c"]
