import time


def zone_at_noon():
    """Name a time zone in which no budget starts a new day during a test on the real clock."""
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+}"
