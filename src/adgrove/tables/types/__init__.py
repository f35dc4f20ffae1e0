"""From text and Python values to typed columns."""
