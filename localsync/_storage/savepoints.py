"""Parts of a write transaction that can be undone alone.

Give each part a name that no part around it has: a signal can leave an inner one standing, and
SQLite goes by the latest of a name.
"""

import sqlite3


def begin(sql: sqlite3.Connection, name: str) -> None:
    sql.execute(f"SAVEPOINT {name}")


def keep(sql: sqlite3.Connection, name: str) -> None:
    sql.execute(f"RELEASE {name}")


def undo(sql: sqlite3.Connection, name: str) -> None:
    """Failing that, the whole transaction is undone, or half of the part could be committed."""
    try:
        sql.execute(f"ROLLBACK TO {name}")
        keep(sql, name)
    except sqlite3.Error:
        sql.rollback()
