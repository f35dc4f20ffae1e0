"""What was shown, clicked, billed and sold, by any grouping and dates."""
