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
        direction = "desc" if self.descending else "asc"
        return f"{self.node.text}.{direction}(nulls={nulls!r})"


@dataclass(slots=True)
class _Reversed:
    """Sorts the other way, for values that cannot be negated."""

    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)

    def __le__(self, other: "_Reversed") -> bool:
        return bool(other.value <= self.value)


def _descending(value: Any) -> SortKey:
    """A key that sorts the other way. A number is negated, which keeps its comparisons native."""
    kind, comparable = sort_key(value)
    if kind > Kind.NAN:
        return -kind, _Reversed(comparable)
    return -kind, -comparable


def ranker(terms: Sequence[Term]) -> Ranker:
    """Ties go by key, in the direction of the last term. With no terms, that is all."""
    steps = []
    to_sort_key = sort_key
    for term in terms:
        to_sort_key = _descending if term.descending else sort_key
        # Nulls go beyond every kind, whichever way those run.
        null = (-Kind.END, 0) if term.nulls_first else (Kind.END, 0)
        steps.append((term.node.evaluate, to_sort_key, null))
    break_tie = to_sort_key
    null_kind = Kind.NULL

    def rank(key: Key, row: Row) -> Rank:
        result: Rank = ()
        for evaluate, convert, null in steps:
            part = convert(evaluate(row))
            result += null if part[0] == null_kind else part
        return result + break_tie(key)

    return rank
