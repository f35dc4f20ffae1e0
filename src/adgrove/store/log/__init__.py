"""The decisions that were made, recent or archived."""
