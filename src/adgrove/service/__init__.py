"""The decision service: HTTP workers, and the background work that learns and tidies."""
