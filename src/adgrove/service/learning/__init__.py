"""From the log to a checked model, and to the lift."""
