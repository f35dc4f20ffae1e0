"""What a page may do with a browser key, and the script that does it."""
