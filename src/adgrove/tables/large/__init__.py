"""Tables that span many files or exceed memory."""
