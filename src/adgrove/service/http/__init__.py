"""From a connection to a handler: keys, limits and routes."""
