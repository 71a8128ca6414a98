"""One plan for a query that reads several sources, or searches one several times."""

from collections.abc import Iterable, Sequence

from localsync._query.sources import Plan


def combined(plans: Sequence[Plan]) -> Plan:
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
