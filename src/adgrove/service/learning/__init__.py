"""From the log to levels, checked models and exports."""
