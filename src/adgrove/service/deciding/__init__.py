"""From a request to a logged decision."""
