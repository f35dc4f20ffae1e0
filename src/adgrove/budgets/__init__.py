"""What live decisions need of money: bids, prices, holds and pacing."""
