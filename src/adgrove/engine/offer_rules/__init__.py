"""Business rules: conditions on the context, limits for each visitor, and minimum shares."""
