"""Inserting many rows with few statements, for the reasons that `tables` gives."""

import sqlite3
from operator import length_hint
from typing import Any

from localsync._storage.tables import PAGE_BYTES

_MOST_VALUES = 999  # in a statement, before SQLite 3.32


class Inserter:
    def __init__(self, table: str, columns: str, on_conflict: str = "") -> None:
        self._head = f"INSERT INTO {table} ({columns}) VALUES"
        self._on_conflict = on_conflict
        self._width = len(columns.split(","))

    def insert(self, sql: sqlite3.Connection, values: list[Any]) -> None:
        """`values` are those of one row after another. A tuple for each would take longer."""
        step = _MOST_VALUES // self._width * self._width
        for start in range(0, len(values), step):
            self._insert(sql, values[start : start + step])

    def _insert(self, sql: sqlite3.Connection, values: list[Any]) -> None:
        rows = len(values) // self._width
        if rows > 1 and sum(map(length_hint, values)) > PAGE_BYTES:
            middle = rows // 2 * self._width
            self._insert(sql, values[:middle])
            self._insert(sql, values[middle:])
        else:
            row = f"({', '.join('?' * self._width)})"
            sql.execute(f"{self._head} {', '.join([row] * rows)} {self._on_conflict}", values)
