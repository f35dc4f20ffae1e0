"""Decide which offer or ad each visitor sees."""
