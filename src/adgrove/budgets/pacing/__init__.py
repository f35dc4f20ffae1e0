"""Spreading each budget over its period."""
