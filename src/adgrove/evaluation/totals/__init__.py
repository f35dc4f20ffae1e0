"""Judging a table of totals, in time that follows its rows and not its impressions."""
