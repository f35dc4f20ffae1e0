"""Simulated visitors and markets, whose truth is known."""
