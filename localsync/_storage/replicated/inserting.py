"""Inserting many rows with few statements, for the reasons that `tables` gives."""

import sqlite3
from operator import length_hint
from typing import Any

from localsync._storage.tables import PAGE_BYTES

_MOST_VALUES = 999  # in a statement, before SQLite 3.32


def insert_rows(sql: sqlite3.Connection, statement: str, width: int, values: list[Any]) -> None:
    """`statement` has `{}` where its rows go. `values` are those of one row after another."""
    step = _MOST_VALUES // width * width
    for start in range(0, len(values), step):
        _insert(sql, statement, width, values[start : start + step])


def _insert(sql: sqlite3.Connection, statement: str, width: int, values: list[Any]) -> None:
    rows = len(values) // width
    if rows > 1 and sum(map(length_hint, values)) > PAGE_BYTES:
        middle = rows // 2 * width
        _insert(sql, statement, width, values[:middle])
        _insert(sql, statement, width, values[middle:])
    else:
        row = f"({', '.join('?' * width)})"
        sql.execute(statement.format(", ".join([row] * rows)), values)
