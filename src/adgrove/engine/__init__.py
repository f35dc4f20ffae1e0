"""The decision itself: estimate, explore, draw and learn."""
