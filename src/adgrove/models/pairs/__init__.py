"""The pair model: one Bayesian regression that scores any (visitor, candidate) pair."""
