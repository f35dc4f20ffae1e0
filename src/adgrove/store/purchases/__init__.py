"""Purchases, which a site reports by visitor, and the offers that they are credited to."""
