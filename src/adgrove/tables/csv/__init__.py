"""Delimited text: finding the table in a file, and parsing it in blocks."""
