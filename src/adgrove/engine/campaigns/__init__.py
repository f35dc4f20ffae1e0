"""What campaigns add to a decision: their filters, and bids by the thousand impressions."""
