"""The tree behind an expression, and its compilation to closures.

Whatever is derived from a node is cached on it, so a part that is used twice is visited once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from hashlib import blake2b
from operator import methodcaller
from typing import Any, TypeAlias

from localsync._query.functions import FUNCTIONS, walk
from localsync._values.codec import encode
from localsync._values.missing import MISSING
from localsync._values.order import identity
from localsync._values.records import Row as Row

Evaluate: TypeAlias = Callable[[Row], Any]

AGGREGATES = frozenset({"count", "sum", "avg", "min", "max"})
_INFIX = frozenset({"==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "&", "|"})
_LONGEST_TEXT = 500


class Node:
    """An operation on `args`. A "path" has its steps as `value`, and no args if it starts at the
    row; a "value" is a constant; an "is_in" has its tuple of constants as `value`."""

    def __init__(self, op: str, args: tuple[Node, ...] = (), value: Any = None) -> None:
        self.op, self.args, self.value = op, args, value
        chained = op in ("&", "|")
        self.levels: int = max((a.levels + (not chained or a.op != op) for a in args), default=0)

    @cached_property
    def operands(self) -> list[Node]:
        """The args, with a chain of `&` or of `|` made flat."""
        return self.terms(self.op) if self.op in ("&", "|") else list(self.args)

    def terms(self, op: str) -> list[Node]:
        """The parts that `op` joins here; just this node, if it is another operation."""
        return self._outermost(lambda node: node.op != op)

    def leaves(self) -> list[Node]:
        """The aggregates, and the reads of the row outside them."""
        return self._outermost(lambda n: n.op in AGGREGATES or (n.op == "path" and not n.args))

    def _outermost(self, is_wanted: Callable[[Node], bool]) -> list[Node]:
        found, waiting, seen = [], [self], set()
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                found.append(node) if is_wanted(node) else waiting.extend(reversed(node.args))
        return found

    @cached_property
    def signature(self) -> str:
        """Equal for expressions that are written alike."""
        value = self.value
        own = b",".join(map(encode, value)) if self.op == "is_in" else encode(value)
        parts = [self.op, len(own), *(node.signature for node in self.operands)]
        return blake2b(repr(parts).encode() + own, digest_size=16).hexdigest()

    @cached_property
    def text(self) -> str:
        """As a user would write it, cut short where it is long."""
        text = self._spell()
        return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."

    @cached_property
    def evaluate(self) -> Evaluate:
        """An aggregate reads its result, by its signature, from the row that its group makes."""
        op, value = self.op, self.value
        if op == "value":
            return lambda row: value
        if op in AGGREGATES:
            signature = self.signature
            return lambda row: row[signature]
        parts = [node.evaluate for node in self.operands]
        if op == "path":
            return _path(parts[0] if parts else None, value)
        if op in ("&", "|"):
            return _logic(parts, decisive=op == "|")
        function, first = FUNCTIONS[op], parts[0]
        if op == "is_in":
            identities = frozenset(map(identity, value))
            return lambda row: function(first(row), identities)
        if len(parts) == 1:
            return lambda row: function(first(row))
        if len(parts) == 2 and self.args[1].op == "value":
            constant = self.args[1].value
            return lambda row: function(first(row), constant)
        return lambda row: function(*[part(row) for part in parts])

    def _spell(self) -> str:
        parts = [f"({n.text})" if n.op in _INFIX or n.op == "~" else n.text for n in self.operands]
        if self.op == "value":
            return repr(self.value)
        if self.op == "path":
            steps = (f".{s}" if str(s).isidentifier() else f"[{s!r}]" for s in self.value)
            return (parts[0] if parts else "F") + "".join(steps)
        if self.op in _INFIX:
            return f" {self.op} ".join(parts)
        if self.op == "~":
            return "~" + parts[0]
        if self.op == "is_in":
            parts.append(repr(list(self.value[:_LONGEST_TEXT])))
        return f"{parts[0]}.{self.op}({', '.join(parts[1:])})" if parts else "count()"


def _path(base: Evaluate | None, steps: tuple[str | int, ...]) -> Evaluate:
    if base is not None:
        return lambda row: walk(base(row), steps)
    if len(steps) == 1 and type(steps[0]) is str:
        return methodcaller("get", steps[0], MISSING)
    if len(steps) == 2 and all(type(step) is str for step in steps):
        name, inner = map(str, steps)
        return lambda row: (  # every field of a joined row is two steps away
            outer.get(inner, MISSING) if isinstance(outer := row.get(name), dict) else MISSING
        )
    return lambda row: walk(row, steps)


def _logic(parts: list[Evaluate], *, decisive: bool) -> Evaluate:
    def evaluate(row: Row) -> bool | None:
        result: bool | None = not decisive
        for part in parts:
            value = part(row)
            if value is None or value is MISSING:
                result = None
            elif bool(value) is decisive:
                return decisive
        return result

    return evaluate
