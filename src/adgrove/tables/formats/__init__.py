"""The other sources of a table, and telling which kind a source is."""
