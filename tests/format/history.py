"""Giving a database a long history, as a plain tool would."""

import sqlite3
from contextlib import closing

from localsync._storage import repair

LOG = 10_000
"""The entries that the manual says the log keeps."""


def insert_many(store, keys, verb="INSERT"):
    """One statement that inserts a row for each key of a range."""
    return f"""
        WITH RECURSIVE n(i) AS (
            SELECT {keys.start} UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {keys.stop})
        {verb} INTO "{store}" SELECT i, json_object('id', i) FROM n"""


def overflow_the_log(store):
    """A script that leaves a store's rows as they were, and makes it lose its unread entries."""
    passing = insert_many(store, range(-LOG, 0))
    return f'BEGIN; {passing}; DELETE FROM "{store}" WHERE key < 0; COMMIT'


def bring_up_to_date(path):
    """What a connection's first commit does to a file from release 0.1.0."""
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("BEGIN IMMEDIATE")
        repair.add_missing_parts(sql)
