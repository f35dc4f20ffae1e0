"""Outcomes, and what they cost."""
