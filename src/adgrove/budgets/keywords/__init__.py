"""Matching queries to exact, phrase, broad and negative keywords."""
