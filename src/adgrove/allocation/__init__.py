"""Budgets studied offline: bid rules on a stream of queries, the optimum, and matching."""
