"""What is stored by visitor: the way to their decisions, and the history that rules read."""
