"""The shared store: one PostgreSQL database for any number of nodes. It needs psycopg."""
