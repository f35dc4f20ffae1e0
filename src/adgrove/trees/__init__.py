"""Forests and boosted trees: one grower, one ensemble format, and two scorers."""
