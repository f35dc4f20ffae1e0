"""A booster that XGBoost trained on our own encoded rows, as an ensemble."""

from typing import Any

import numpy as np

from adgrove.importing.tree_layout import OPEN, Output, Tests, float32_cuts, lay_out
from adgrove.importing.xgboost_format import read_xgboost
from adgrove.trees.ensemble import Ensemble


def margin_ensemble(
    booster: Any, number_count: int, flag_count: int, *, sparse: bool, base: float | None = None
) -> Ensemble:
    """Return one output: the margin of all the booster's trees.

    Its columns are the numbers and then the flags. If they came as a `sparse` matrix, XGBoost saw
    a flag that is not set as missing, and otherwise as 0. Training with `base_margin` ignores the
    booster's own base score, so then pass the `base` that the trees add to.
    """
    model = read_xgboost(bytes(booster.save_raw("ubj")))
    nodes, splits = model.nodes, model.splits
    tests, ways = Tests.none(len(nodes.lefts)), np.full(len(nodes.lefts), OPEN, np.int8)
    tests.columns[splits] = nodes.features[splits]
    numbers = splits[nodes.features[splits] < number_count]
    tests.thresholds[numbers] = float32_cuts(nodes.cuts[numbers])
    tests.missing[numbers] = nodes.missing_right[numbers]
    flags = splits[nodes.features[splits] >= number_count]
    if_set = nodes.cuts[flags] < 1
    if_unset = nodes.missing_right[flags] if sparse else nodes.cuts[flags] < 0
    tests.passes_left[flags] = if_unset
    ways[flags] = np.where(if_set == if_unset, if_set, OPEN)
    output = Output(np.arange(model.tree_count), ways, model.base if base is None else base)
    return lay_out(model, tests, [output], number_count, flag_count)
