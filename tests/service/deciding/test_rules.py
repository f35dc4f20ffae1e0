"""Business rules, through the service."""

from collections import Counter

from adgrove.store.maintenance import tidying
from adgrove.store.visitors import histories

DAY_S = 86_400
THRICE = {"cap": {"count": 3, "per_s": DAY_S}}


def reasons(site, **fields):
    explained = site.decide(explain=True, **fields)["explain"]
    return {offer: own["reason"] for offer, own in explained.items()}


def together(site, count, **fields):
    return site.post_all("decisions", [{"placement": "p", **fields}] * count)


def offers_of(answers):
    return Counter(ad["offer"] for answer in answers for ad in answer["offers"])


def rows(site):
    with site.store.read() as db:
        return [db.one(f"SELECT count(*) FROM {name}")[0] for name in histories._TABLES]


def test_a_condition_filters_and_explains(site):
    site.place({"fr": {"when": {"country": "FR", "age": {"$gte": 18}}}})
    assert site.shown(context={"Country": "fr", "age": 18}) == ["fr"]
    assert site.shown(context={"country": "FR"}) == []
    assert reasons(site, context={"country": "DE", "age": 30}) == {"fr": "condition_not_met"}


def test_a_cap_holds_in_any_stretch_of_its_length(site):
    site.place({"a": THRICE})
    shown = []
    for _ in range(10):
        shown.append(len(site.shown(visitor="ann")))
        site.wait(DAY_S / 5 + 1)
    assert shown == [1, 1, 1, 0, 0] * 2
    site.decide(visitor="bob"), site.decide(visitor="bob"), site.decide(visitor="bob")
    assert reasons(site, visitor="bob") == {"a": "cap_reached"}
    assert reasons(site) == {"a": "no_visitor_id"}


def test_a_cap_is_exact_for_requests_that_overlap_and_on_another_worker(new_site):
    site = new_site()
    site.place({"a": THRICE, "b": THRICE, "c": {}})
    answers = together(site, 300, visitor="ann")  # Several groups, and several commits.
    assert offers_of(answers) == {"a": 3, "b": 3, "c": 294}
    assert answers[-1]["offers"][0]["probability"] == 1
    assert new_site(1).shown(visitor="ann", slots=3) == ["c"]
    assert not site.worker.decider._visitors._held


def test_a_click_or_a_reward_stops_an_offer_for_that_visitor(new_site):
    site, other = new_site(), new_site(1)
    site.place({"c": {"stop_after": "click"}, "p": {"stop_after": "purchase"}, "free": {}})
    ann, bob = (site.decide(visitor=name, slots=3)["offers"] for name in ("ann", "bob"))
    site.post_all("clicks", [{"token": ad["token"]} for ad in ann])
    site.post_all("rewards", [{"token": ad["token"], "amount": "5"} for ad in bob])
    site.wait(400 * DAY_S)
    list(tidying.tidy(site.store, site.clock(), retention_days=30))
    everything = dict.fromkeys(("c", "p", "free"), "shown")
    assert reasons(other, visitor="ann", slots=3) == everything | {"c": "stopped_after_click"}
    assert reasons(other, visitor="bob", slots=3) == everything | {"p": "stopped_after_purchase"}
    assert reasons(other, visitor="cy", slots=3) == everything
    assert (site.shown(slots=3), rows(site)) == (["free"], [0, 2, 0])
