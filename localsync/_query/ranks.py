"""A row's place in an `order_by`, as a tuple that Python compares natively."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from localsync._query.nodes import Node, Row
from localsync._values.keys import Key
from localsync._values.order import Kind, SortKey, sort_key

Rank: TypeAlias = tuple[Any, ...]
"""Two entries for each term, and two for the key, so that no two rows tie."""

Ranker: TypeAlias = Callable[[Key, Row], Rank]


@dataclass(frozen=True, eq=False)
class Term:
    """An expression to sort by, with its direction."""

    node: Node
    descending: bool = False
    nulls_first: bool = True

    def __repr__(self) -> str:
        nulls = "first" if self.nulls_first else "last"
        return f"{self.node.text}.{'desc' if self.descending else 'asc'}(nulls={nulls!r})"


@dataclass(slots=True)
class _Reversed:
    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)

    def __le__(self, other: "_Reversed") -> bool:
        return bool(other.value <= self.value)


def _descending(value: Any) -> SortKey:
    kind, comparable = sort_key(value)
    if kind > Kind.NAN:
        return -kind, _Reversed(comparable)
    # Negating a Decimal with `-` would round it.
    return -kind, -comparable if isinstance(comparable, int | float) else comparable.copy_negate()


def ranker(terms: Sequence[Term]) -> Ranker:
    """Ties go by key, in the direction of the last term. With no terms, that is all."""
    steps = [
        (
            term.node.evaluate,
            _descending if term.descending else sort_key,
            (-Kind.END if term.nulls_first else Kind.END, 0),
        )
        for term in terms
    ]
    of_key = steps[-1][1] if steps else sort_key

    def rank(key: Key, row: Row) -> Rank:
        result: Rank = ()
        for evaluate, convert, null in steps:
            part = convert(evaluate(row))
            result += part if part[0] else null
        return result + of_key(key)

    return rank
