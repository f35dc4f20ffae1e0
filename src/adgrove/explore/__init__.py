"""From estimates to probabilities, and from probabilities to a draw."""

from adgrove.explore.drawing import draw, draw_one
from adgrove.explore.explorer import Explorer
from adgrove.explore.rules import EXPLORERS

__all__ = ["EXPLORERS", "Explorer", "draw", "draw_one"]
