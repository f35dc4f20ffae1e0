"""A table read as a log of decisions: contexts, offers, rewards and propensities."""
