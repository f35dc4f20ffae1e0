"""Advertisers, placements and offers."""
