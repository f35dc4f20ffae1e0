"""What the service keeps: the catalog, the log, the ledger, models and rollups.

Each module holds functions that take an open transaction and speak portable SQL. All that is
particular to one database is behind `backend.Store`.
"""
