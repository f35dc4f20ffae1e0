"""Advertisers, placements, campaigns and offers."""
