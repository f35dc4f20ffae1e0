"""What a log is checked for before anything is learned from it."""
