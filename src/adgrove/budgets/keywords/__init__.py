"""Matching queries to exact, phrase, broad and negative keywords."""

from adgrove.budgets.keywords.words import spelling_of as keyword_key

__all__ = ["keyword_key"]
