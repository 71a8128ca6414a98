"""What a predicate says about single expressions, in a form that an index can answer.

A narrowing holds for every row that matches, and maybe for others; None says nothing. Indexes in
memory and SQL both work from it, and the predicate itself then decides.
"""

import re
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from localsync._query.indexes import Edge, after, before
from localsync._query.nodes import Node
from localsync._values.order import kinds_like


@dataclass(frozen=True, eq=False)
class Points:
    """The expression equals one of the values, where None stands for null."""

    node: Node
    values: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Span:
    """The expression is comparable with the bounds, and between them. One may be open: None."""

    node: Node
    low: Any
    high: Any
    edges: tuple[Edge, Edge]


@dataclass(frozen=True, eq=False)
class Both:
    parts: list["Narrowing"]


@dataclass(frozen=True, eq=False)
class Either:
    parts: list["Narrowing"]


Narrowing: TypeAlias = Points | Span | Both | Either

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def narrow(predicate: Node | None) -> Narrowing | None:
    @cache
    def visit(node: Node, negated: bool) -> Narrowing | None:
        if node.op == "~":
            return visit(node.args[0], not negated)
        if node.op not in ("&", "|"):
            return _comparison(node, negated)
        parts = [visit(part, negated) for part in node.operands]
        known = [part for part in parts if part is not None]
        if (node.op == "&") != negated:
            return _both(known) if known else None
        return _either(known) if len(known) == len(parts) else None

    return None if predicate is None else visit(predicate, False)


def conjuncts(narrowing: Narrowing | None) -> list[Narrowing]:
    return narrowing.parts if isinstance(narrowing, Both) else [narrowing] if narrowing else []


def successor(prefix: str) -> str | None:
    """The first string above all that start with `prefix`, if there is one."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    return stem[:-1] + chr(ord(stem[-1]) + 1) if stem else None


def _comparison(node: Node, negated: bool) -> Narrowing | None:
    op = node.op
    if op in ("is_in", "is_null", "is_missing"):
        values = tuple(v for v in node.value if v is not None) if op == "is_in" else (None,)
        return None if negated else Points(node.args[0], values)
    if len(node.args) != 2:
        return None
    subject, constant = node.args
    if subject.op == "value" and op in _MIRRORED:
        subject, constant, op = constant, subject, _MIRRORED[op]
    if constant.op != "value":
        return None
    value = constant.value
    if op in ("startswith", "like") and isinstance(value, str) and not negated:
        prefix = re.split("[%_]", value)[0] if op == "like" else value
        start, end = _span(subject, ">=", prefix), successor(prefix)
        return start if end is None else _both([start, _span(subject, "<", end)])
    op = _NEGATED.get(op, "") if negated else op
    if op == "==":
        return Points(subject, () if value is None else (value,))
    return _span(subject, op, value) if op in ("<", "<=", ">", ">=") else None


def _span(node: Node, op: str, value: Any) -> Narrowing:
    if not (kinds := kinds_like(value)):
        return Points(node, ())
    edge = after(value) if op in (">", "<=") else before(value)
    if op in (">", ">="):
        return Span(node, value, None, (edge, (kinds.stop,)))
    return Span(node, None, value, ((kinds.start,), edge))


def _both(parts: list[Narrowing]) -> Narrowing:
    """The spans on one expression become one."""
    merged: dict[object, Narrowing] = {}
    for part in (inner for outer in parts for inner in conjuncts(outer)):
        if not isinstance(part, Span):
            merged[part] = part
        elif isinstance(other := merged.setdefault(part.node.signature, part), Span):
            low = max(part, other, key=lambda span: span.edges[0])
            high = min(part, other, key=lambda span: span.edges[1])
            edges = low.edges[0], high.edges[1]
            if edges[0] >= edges[1]:
                return Points(part.node, ())
            merged[part.node.signature] = Span(part.node, low.low, high.high, edges)
    return Both(list(merged.values())) if len(merged) > 1 else merged.popitem()[1]


def _either(parts: list[Narrowing]) -> Narrowing:
    """The points on one expression become one set."""
    points: dict[str, tuple[Node, list[Any]]] = {}
    others: list[Narrowing] = []
    for part in parts:
        if isinstance(part, Points):
            points.setdefault(part.node.signature, (part.node, []))[1].extend(part.values)
        else:
            others.append(part)
    others += [Points(node, tuple(values)) for node, values in points.values()]
    return Either(others) if len(others) > 1 else others[0]
