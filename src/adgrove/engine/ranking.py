"""Predictions as a table for people: the best offer, then every offer's score."""

from collections.abc import Sequence

import polars as pl

from adgrove.runtime.arrays import Floats


def best_offers(names: Sequence[str], scores: Floats) -> pl.Series:
    return pl.Series("best_offer", names).gather(scores.argmax(axis=1))


def score_table(names: Sequence[str], scores: Floats) -> pl.DataFrame:
    columns = (pl.Series(f"score.{name}", own) for name, own in zip(names, scores.T, strict=True))
    return pl.DataFrame([best_offers(names, scores), *columns])
