"""The tables, as one script for each format. A released script never changes: add another.

Times are UTC microseconds since 1970, money is micros, and flags are 0 or 1. A decision's key is
`(time_us, worker)`, so the log is written in order and can be split by day.
"""
