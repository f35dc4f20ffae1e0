import json

import numpy as np
import pytest

from adgrove import AdgroveError
from adgrove.tables import LogColumns, read_log, read_table
from adgrove.tables.logs.eligible_column import candidate_of

ITEMS = ["boots", "caps", "mugs", "pens"]
RNG = np.random.default_rng(0)
SETS = [RNG.permutation(ITEMS)[:3].tolist() for _ in range(60)]
PLACES, CLICKS = RNG.integers(3, size=60).tolist(), RNG.integers(2, size=60).tolist()
SHOWN = [items[place] for items, place in zip(SETS, PLACES, strict=True)]


def dsjson(action=lambda item: {"_tag": item}, ranking=lambda places: [p + 1 for p in places]):
    lines = []
    for items, place, click in zip(SETS, PLACES, CLICKS, strict=True):
        label = {"_label_cost": -click, "_label_probability": 0.25, "_label_Action": place + 1}
        order = {"_labelIndex": place, "a": ranking([place, *({0, 1, 2} - {place})])}
        context = {"User": {"age": 30}, "_multi": list(map(action, items))}
        lines.append(json.dumps(label | order | {"c": context}) + "\n")
    return "".join(lines)


def text(action=lambda item: f"|Action item={item}", shared="shared |User age:30\n"):
    return "\n".join(
        shared
        + "".join(f"{f'0:{-click}:0.25 ' * (at == place)}{action(i)}\n" for at, i in enumerate(own))
        for own, place, click in zip(SETS, PLACES, CLICKS, strict=True)
    )


LOGS = {
    "tags": dsjson(),
    "features alone": dsjson(lambda item: {"Action": {"kind": item}}),
    "a score too": dsjson(lambda item: {"kind": item, "score": RNG.random()}),
    "a passing badge": dsjson(lambda item: {"sku": item, "badge": str(RNG.integers(2))}),
    "one id for all": dsjson(lambda item: {"i": {"id": "x"}, "j": [{"kind": item}]}),
    "a from 0": dsjson(ranking=list),
    "a from 0, no index": dsjson(ranking=list).replace("_labelIndex", "unknown"),
    "a of other ids": dsjson(ranking=lambda places: [71, 5, 5]),
    "a with repeats": dsjson(ranking=lambda places: [1, 1, 2]),
    "checkpoints": '[{"RewardValue": 1}]\n' + dsjson() + "[checkpoint 7\n",
    "text": text(),
    "text with tags": text(lambda item: f"'{item} |Action price:2"),
    "text with words": text(lambda item: f"| {item} new").replace("\n", "\r\n"),
    "text with no context": text(shared=""),
}


@pytest.mark.parametrize("form", LOGS)
def test_every_form_gives_the_same_log(saved, form):
    log = read_log(saved(LOGS[form]))
    names = [name.removesuffix(" new").removeprefix("new ") for name in log.offer_names]
    assert [names[offer] for offer in log.offers] == SHOWN
    assert (log.rewards.tolist(), set(log.propensities)) == (CLICKS, {0.25})
    assert [{names[at] for at in np.flatnonzero(row)} for row in log.eligible.table()] == [
        *map(set, SETS)
    ]
    if "no context" not in form:
        assert log.contexts.to_dicts() == [{"User.age": 30}] * 60


@pytest.mark.parametrize("form", ["a from 0", "a of other ids", "checkpoints", "text"])
def test_vowpal_wabbit_reads_the_same_costs_and_probabilities(saved, form):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    path = saved(LOGS[form])
    options = ["--cb_explore_adf", "--epsilon", "1", "--quiet", "--data", str(path)]
    theirs = vowpalwabbit.Workspace(arg_list=options + ["--dsjson"] * (form != "text"))
    log = read_log(path)
    loss_of_random = -np.sum(log.rewards / log.propensities / log.eligible.table().sum(axis=1))
    assert theirs.get_sum_loss() == pytest.approx(loss_of_random, rel=1e-5)
    theirs.finish()


def test_an_actions_features_are_its_candidates_values(saved):
    path = saved(dsjson(lambda item: {"_tag": item, "Item": {"price": len(item), "v": [0, 1]}}))
    first = SETS[0][0]
    values = {"Item.price": len(first), "Item.v.0": 0, "Item.v.1": 1}
    assert candidate_of(read_table(path).frame["eligible"][0][0]) == (first, values)


def test_actions_of_numbers_are_named_by_those_that_recur_or_else_by_position(saved):
    one_hot = dsjson(lambda item: {"v": [int(item == own) for own in ITEMS], "s": RNG.random()})
    log = read_log(saved(one_hot))
    assert log.offers.tolist() == list(map(ITEMS.index, SHOWN))
    log = read_log(saved(dsjson(lambda item: {"score": RNG.random()})))
    assert log.offer_names == ("position 1", "position 2", "position 3")


def test_an_action_that_is_listed_twice_has_both_chances(saved):
    actions = [{"_tag": "tea"}, {"_tag": "latte"}, {"_tag": "tea"}]
    event = {"_label_cost": 0, "_label_probability": 0.5, "a": [3, 2, 1], "c": {"_multi": actions}}
    log = read_log(saved(json.dumps(event | {"p": [0.5, 0.3, 0.2]})))
    assert (log.offer_names, log.propensities.tolist()) == (("tea",), [0.7])
    assert read_log(saved(json.dumps(event))).offer_names == ("tea (2)",)


def test_a_vector_is_columns_whether_or_not_it_has_fractions(saved):
    lines = dsjson().replace('"age": 30', '"v": [0, 1]', 1).replace('"age": 30', '"v": [0.5, 0]')
    assert read_log(saved(lines)).contexts.rows()[:2] == [(0, 1), (0.5, 0)]


def test_text_with_one_line_for_each_decision(saved):
    lines = "1:-1:0.4 | a c age:30\n| b\n\n2:0:1 first|User:2 city=Lyon x:1.5\n1 3:2:0.5 | b\n"
    log = read_log(saved(lines))
    assert [log.offer_names[offer] for offer in log.offers] == ["1", "2", "3"]
    assert (log.rewards.tolist(), log.propensities.tolist()) == ([1, 0, -2], [0.4, 1, 0.5])
    assert log.eligible.table().sum(axis=1).tolist() == [3, 3, 2]
    assert log.contexts.rows()[:2] == [(["a", "c"], 30, None, None), (None, None, "Lyon", 3)]
    assert log.where(1).endswith("line 4")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("ccb shared | a\nccb action | b\nccb slot 0:1:0.5 |\n", "text with several slots"),
        ("ca 185.1:0.6:0.02 | a\n", "continuous actions"),
        ("1:0:0.5 | a\n2:x:0.5 | a\n", "line 2: '2:x:0.5' is not a label"),
        ("1:0:0.5 | a\n2:1:0.5 a\n", "line 2.*needs a"),
        ("1:0:0.5 2:1:0.5 | a\n", "line 1.*one action with a cost"),
    ],
)
def test_other_text_is_refused_by_name(saved, lines, words):
    with pytest.raises(AdgroveError, match=words):
        read_log(saved(lines))


def test_a_table_of_times_and_bars_is_no_such_text(saved):
    assert read_table(saved("at|offer\n12:30:01|a\n1:30:00|b\n")).frame.shape == (2, 2)


def test_any_logs_eligible_column_may_hold_candidates():
    rows = [
        {"offer": "a", "reward": 1, "sets": [{"offer": "a", "relevance": float("nan")}, "b"]},
        {"offer": "b", "reward": 0, "sets": [{"offer": "b", "relevance": 0.5}]},
    ]
    columns = LogColumns(eligible="sets")
    assert read_log(rows, columns).eligible.table().tolist() == [[True, True], [False, True]]
    rows[1]["sets"].append({"relevance": 1})
    with pytest.raises(AdgroveError, match=r"row 2.*has no 'offer'"):
        read_log(rows, columns)
