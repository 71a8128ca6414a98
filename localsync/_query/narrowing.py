"""What a predicate says about single expressions, in a form that an index can answer.

A narrowing holds for every row that matches, and maybe for others; None says nothing. Indexes in
memory and SQL both work from it, and the predicate itself then decides.
"""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, TypeAlias

from localsync._query.indexes import END, Edge, after, before
from localsync._query.nodes import Node
from localsync._values.decimals import ComparableDecimal
from localsync._values.order import kinds_like


@dataclass(frozen=True, eq=False)
class Points:
    """The expression equals one of the values, where None stands for null."""

    node: Node
    values: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Span:
    """The expression is comparable with the bounds, and between them.

    A bound that is None is open. With both open, the expression is anything but null.
    """

    node: Node
    low: Any
    high: Any
    edges: tuple[Edge, Edge]


@dataclass(frozen=True, eq=False)
class Both:
    """Every part holds."""

    parts: list["Narrowing"]


@dataclass(frozen=True, eq=False)
class Either:
    """At least one part holds."""

    parts: list["Narrowing"]


Narrowing: TypeAlias = Points | Span | Both | Either
_Visited: TypeAlias = dict[tuple[Node, bool], Narrowing | None]

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def narrow(predicate: Node | None) -> Narrowing | None:
    return None if predicate is None else _narrow(predicate, False, {})


def _narrow(node: Node, negated: bool, visited: _Visited) -> Narrowing | None:
    """A part that is used twice is visited once."""
    if (node, negated) not in visited:
        if node.op == "~":
            narrowing = _narrow(node.args[0], not negated, visited)
        elif node.op in ("&", "|"):
            narrowing = _logic(node, negated, visited)
        else:
            narrowing = _comparison(node, negated)
        visited[node, negated] = narrowing
    return visited[node, negated]


def _logic(node: Node, negated: bool, visited: _Visited) -> Narrowing | None:
    parts = [_narrow(part, negated, visited) for part in node.operands]
    known = [part for part in parts if part is not None]
    all_must_hold = node.op == ("|" if negated else "&")  # ~(a | b) is ~a & ~b
    if all_must_hold:
        return _both(known) if known else None
    if len(known) < len(parts):  # any row may match by the part that says nothing
        return None
    return _either(known)


def conjuncts(narrowing: Narrowing | None) -> list[Narrowing]:
    """The parts of a narrowing that each hold for every match."""
    if narrowing is None:
        return []
    if isinstance(narrowing, Both):
        return narrowing.parts
    return [narrowing]


def is_not_null(part: Narrowing) -> bool:
    """Whether that is all that it says of its expression."""
    return isinstance(part, Span) and part.low is None and part.high is None


def successor(prefix: str) -> str | None:
    """The first string above all that start with `prefix`, if there is one."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    return stem[:-1] + chr(ord(stem[-1]) + 1)


def _comparison(node: Node, negated: bool) -> Narrowing | None:
    """What one test says, if it sets an expression against constants."""
    op = node.op
    if op == "is_null" and negated:
        return Span(node.args[0], None, None, (after(None), END))
    if op in ("is_in", "is_null", "is_missing"):
        return None if negated else _membership(node)
    if len(node.args) != 2:
        return None
    subject, constant = node.args
    if subject.op == "value" and op in _MIRRORED:
        subject, constant = constant, subject
        op = _MIRRORED[op]
    if constant.op != "value":
        return None
    value = _comparable(constant.value)
    if negated:
        if op not in _NEGATED:
            return None
        op = _NEGATED[op]  # where a comparison is null so is its opposite, and neither matches
    if op == "startswith" and isinstance(value, str):
        return _prefixed(subject, value)
    if op == "like" and isinstance(value, str):
        before_wildcards = re.split("[%_]", value)[0]
        return _prefixed(subject, before_wildcards)
    if op == "==":
        return _equal_to_any(subject, [value])
    if op in ("<", "<=", ">", ">="):
        return _span(subject, op, value)
    return None


def _comparable(value: Any) -> Any:
    """Those who read a narrowing compare its numbers with floats of their own."""
    return ComparableDecimal(value) if isinstance(value, Decimal) else value


def _membership(node: Node) -> Points:
    [subject] = node.args
    if node.op == "is_in":
        return _equal_to_any(subject, map(_comparable, node.value))
    return Points(subject, (None,))


def _equal_to_any(node: Node, values: Iterable[Any]) -> Points:
    """Nothing equals null, so a None among the values matches no row."""
    return Points(node, tuple(value for value in values if value is not None))


def _prefixed(node: Node, prefix: str) -> Narrowing:
    start = _span(node, ">=", prefix)
    end = successor(prefix)
    if end is None:
        return start
    return _both([start, _span(node, "<", end)])


def _span(node: Node, op: str, value: Any) -> Narrowing:
    """Its open end is that of the value's kind, since a comparison with another kind is null."""
    kinds = kinds_like(value)
    if not kinds:
        return Points(node, ())
    edge = after(value) if op in (">", "<=") else before(value)
    if op in (">", ">="):
        return Span(node, value, None, (edge, (kinds.stop,)))
    return Span(node, None, value, ((kinds.start,), edge))


def _both(parts: list[Narrowing]) -> Narrowing:
    """The spans on one expression become one."""
    merged: dict[object, Narrowing] = {}
    for part in chain.from_iterable(map(conjuncts, parts)):
        if not isinstance(part, Span):
            merged[part] = part
            continue
        earlier = merged.get(part.node.signature)
        span = _overlap(part, earlier) if isinstance(earlier, Span) else part
        if span.edges[0] >= span.edges[1]:
            return Points(part.node, ())
        merged[part.node.signature] = span
    found = list(merged.values())
    return Both(found) if len(found) > 1 else found[0]


def _overlap(a: Span, b: Span) -> Span:
    starts_last = max(a, b, key=lambda span: span.edges[0])
    ends_first = min(a, b, key=lambda span: span.edges[1])
    edges = starts_last.edges[0], ends_first.edges[1]
    return Span(a.node, starts_last.low, ends_first.high, edges)


def _either(parts: list[Narrowing]) -> Narrowing:
    """The points on one expression become one set."""
    points: dict[str, tuple[Node, list[Any]]] = {}
    others: list[Narrowing] = []
    for part in parts:
        if isinstance(part, Points):
            _, values = points.setdefault(part.node.signature, (part.node, []))
            values.extend(part.values)
        else:
            others.append(part)
    others += [Points(node, tuple(values)) for node, values in points.values()]
    return Either(others) if len(others) > 1 else others[0]
