"""How a query read its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """How a query read its rows, as `explain` tells it.

    Attributes:
        index: The index that it used, or None if it scanned. The key counts as one. For a join,
            the first that any side used.
        examined: The number of rows that it looked at, on all sides.
        sql: For an on-demand collection, the SQL that found the candidates; otherwise None.
        sqlite_plan: What SQLite's `EXPLAIN QUERY PLAN` says of that SQL; otherwise None.
    """

    index: str | None
    """The index that it used, or None if it scanned."""
    examined: int
    """The rows that it looked at."""
    sql: str | None = None
    """For an on-demand collection, the SQL that found the candidates."""
    sqlite_plan: str | None = None
    """For an on-demand collection, how SQLite ran that SQL."""


def combined(plans: Sequence[Plan]) -> Plan:
    """For a query that reads several sources, or searches one several times."""
    return Plan(
        index=next((plan.index for plan in plans if plan.index), None),
        examined=sum(plan.examined for plan in plans),
        sql=_each_once(";\n", (plan.sql for plan in plans)),
        sqlite_plan=_each_once("\n", (plan.sqlite_plan for plan in plans)),
    )


def _each_once(separator: str, texts: Iterable[str | None]) -> str | None:
    found: list[str] = []
    for text in texts:
        if text and not any(text in earlier for earlier in found):
            found.append(text)
    return separator.join(found) or None
