"""What the tests of values share."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from hypothesis import HealthCheck, settings

SHARED_FIXTURES = settings(
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
"""For properties whose examples take turns on one database."""


def sql(db, statement, *parameters):
    """Run one statement as a plain SQLite tool would, away from the event loop's thread."""

    def run():
        with closing(sqlite3.connect(db.path)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()
