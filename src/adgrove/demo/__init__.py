"""The real service under simulated visitors."""
