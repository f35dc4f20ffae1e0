"""Files of bids, queries and edges."""
