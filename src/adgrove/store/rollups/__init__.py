"""Running totals, which stay small however long the log grows."""
