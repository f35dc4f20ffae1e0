"""Pages for campaigns, the catalog file, credits, keys, the log of changes and erasure."""
