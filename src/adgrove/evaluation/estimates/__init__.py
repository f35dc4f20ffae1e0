"""What policies would have earned on held-out rows, with intervals."""
