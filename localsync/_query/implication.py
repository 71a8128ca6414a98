"""When the rows that one filter passes include those of another, and how to widen one so they do.

Both go by how the filters are written, and look only a few levels deep. So `implies` may say no
where the answer is yes, and never the other way.
"""

from collections.abc import Sequence
from datetime import date, datetime

from localsync._query.functions import FUNCTIONS
from localsync._query.nodes import Node
from localsync._query.ranks import Term
from localsync._values.order import identity

_DEEPEST = 4
_MOST_PAIRS = 1000  # of the parts of two filters, that are compared one by one
_LOOSER = {"<": "<=", "<=": "<=", ">": ">=", ">=": ">="}
"""For each bound, how a constant compares with one that passes more rows."""
_STEPS_AHEAD = 16


def implies(narrow: Node | None, wide: Node | None, depth: int = 0) -> bool:
    """Whether every row that passes `narrow` passes `wide`. None passes every row."""
    if wide is None or narrow is None:
        return wide is None
    if narrow.signature == wide.signature:
        return True
    if depth > _DEEPEST:
        return False
    if wide.op == "&" or narrow.op == "&":
        given, required = narrow.terms("&"), wide.terms("&")
        left = _not_among(required, given)
        if len(left) * len(given) > _MOST_PAIRS:
            return False
        return all(any(implies(part, goal, depth + 1) for part in given) for goal in left)
    if wide.op == "|":
        left = _not_among(narrow.terms("|"), wide.operands)
        if len(left) * len(wide.operands) > _MOST_PAIRS:
            return False
        return all(any(implies(part, goal, depth + 1) for goal in wide.operands) for part in left)
    if wide.op == "is_in" and _test_the_same(narrow, wide):
        return set(map(identity, narrow.value)) <= set(map(identity, wide.value))
    return _has_loosened(narrow, wide)


def is_same_order(one: Sequence[Term], other: Sequence[Term]) -> bool:
    return list(map(_spelling, one)) == list(map(_spelling, other))


def widened(old: Node | None, new: Node | None, *, drop: bool, depth: int = 0) -> Node | None:
    """A filter that `new` implies, and that the next in the series is likely to imply too.

    A bound that has moved outwards is moved far on. With `drop`, what differs is left out instead.
    """
    if old is None or new is None or old.signature == new.signature:
        return None if drop and old is None else new
    is_alike = old.op == new.op and len(old.operands) == len(new.operands)
    if not (is_alike and new.op in ("&", "|") and depth < _DEEPEST):
        return None if drop else _moved_on(old, new)
    pairs = zip(old.operands, new.operands, strict=True)
    parts = [widened(before, now, drop=drop, depth=depth + 1) for before, now in pairs]
    kept = tuple(part for part in parts if part is not None)
    if not kept or (new.op == "|" and len(kept) < len(parts)):
        return None
    return Node(new.op, kept) if len(kept) > 1 else kept[0]


def _moved_on(old: Node, new: Node) -> Node:
    if not _has_loosened(old, new):
        return new
    subject, constant = new.args
    try:
        ahead = constant.value + (constant.value - old.args[1].value) * _STEPS_AHEAD
    except (TypeError, OverflowError):  # as for text, or the end of the calendar
        return new
    moved = new.with_args((subject, Node("value", (), ahead)))
    return moved if _has_loosened(new, moved) else new


def _has_loosened(old: Node, new: Node) -> bool:
    """Whether both are one bound on one expression, and the new passes all that the old does."""
    if new.op not in _LOOSER or not _test_the_same(old, new):
        return False
    constants = old.args[1], new.args[1]
    for constant in constants:
        if constant.op != "value" or type(constant.value) not in (int, float, str, date, datetime):
            return False
    return FUNCTIONS[_LOOSER[new.op]](*(constant.value for constant in constants)) is True


def _test_the_same(one: Node, other: Node) -> bool:
    return one.op == other.op and one.args[0].signature == other.args[0].signature


def _not_among(parts: Sequence[Node], others: Sequence[Node]) -> list[Node]:
    signatures = {node.signature for node in others}
    return [node for node in parts if node.signature not in signatures]


def _spelling(term: Term) -> tuple[str, bool, bool]:
    return term.node.signature, term.descending, term.nulls_first
