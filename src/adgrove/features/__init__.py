"""Contexts as numbers and flags, by one schema for training, batches and single requests."""

from adgrove.features.rows import AnyRows, Rows
from adgrove.features.schema import Schema

__all__ = ["AnyRows", "Rows", "Schema"]
