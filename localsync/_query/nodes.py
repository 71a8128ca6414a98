"""The tree behind an expression, and its compilation to closures.

Whatever is derived from a node is cached on it, so a part that is used twice is visited once.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b
from operator import methodcaller
from typing import Any, TypeAlias

from localsync._query.functions import FUNCTIONS, walk
from localsync._query.lazy import lazy
from localsync._values.missing import MISSING
from localsync._values.order import identity
from localsync._values.records import Row as Row
from localsync._values.spelling import spell
from localsync._values.textual import HIDDEN

Evaluate: TypeAlias = Callable[[Row], Any]

AGGREGATES = frozenset({"count", "sum", "avg", "min", "max", "collect"})
_LOGIC = frozenset({"&", "|"})
_INFIX = frozenset({"==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "&", "|"})
_LONGEST_TEXT = 500


class Node:
    """An operation on `args`. A "path" has its steps as `value`, and no args if it starts at the
    row; a "value" is a constant; an "is_in" has its tuple of constants as `value`."""

    def __init__(
        self, op: str, args: tuple[Node, ...] = (), value: Any = None, *, is_secret: bool = False
    ) -> None:
        self.op = op
        self.args = args
        self.value = value
        self._is_secret = is_secret
        self.levels: int = 0
        """How deep it nests. A chain of `&` or of `|` is one level, as it is evaluated flat."""
        self.has_aggregate: bool = op in AGGREGATES
        for arg in args:
            self.has_aggregate |= arg.has_aggregate
            continues_chain = op in _LOGIC and arg.op == op
            levels = arg.levels if continues_chain else arg.levels + 1
            self.levels = max(self.levels, levels)

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return Node(self.op, args, self.value, is_secret=self._is_secret)

    @lazy
    def operands(self) -> list[Node]:
        """The args, with a chain of `&` or of `|` made flat."""
        return self.terms(self.op) if self.op in _LOGIC else list(self.args)

    def terms(self, op: str) -> list[Node]:
        """The parts that `op` joins here; just this node, if it is another operation."""
        if self.op != op:
            return [self]
        return self._outermost(lambda node: node.op != op)

    def leaves(self) -> list[Node]:
        """The aggregates, and the reads of the row outside them."""
        return self._outermost(_is_leaf)

    def _outermost(self, is_wanted: Callable[[Node], bool]) -> list[Node]:
        """From left to right, each once. It does not recurse, as a chain may be thousands long."""
        found = []
        seen = set()
        waiting = [self]
        while waiting:
            node = waiting.pop()
            if node in seen:
                continue
            seen.add(node)
            if is_wanted(node):
                found.append(node)
            else:
                waiting.extend(reversed(node.args))
        return found

    @lazy
    def signature(self) -> str:
        """Equal for expressions that are written alike."""
        operands = [node.signature for node in self.operands]
        description = f"{self.op} {operands} {spell(self.value)}"
        return blake2b(description.encode(), digest_size=16).hexdigest()

    @lazy
    def text(self) -> str:
        """As a user would write it, cut short where it is long."""
        text = self._spell()
        return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."

    @lazy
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
        if op in _LOGIC:
            return _logic(parts, decisive=op == "|")
        function, first = FUNCTIONS[op], parts[0]
        if op == "is_in":
            identities = frozenset(map(identity, value))
            return lambda row: function(first(row), identities)
        # The usual shapes get closures of their own, which spare each row a list and a call.
        if len(parts) == 1:
            return lambda row: function(first(row))
        if len(parts) == 2 and self.args[1].op == "value":
            constant = self.args[1].value
            return lambda row: function(first(row), constant)
        return lambda row: function(*[part(row) for part in parts])

    def _spell(self) -> str:
        if self.op == "value":
            return self._spell_constant(self.value)
        parts = [_as_operand(node) for node in self.operands]
        if self.op == "path":
            base = parts[0] if parts else "F"
            return base + "".join(map(_spell_step, self.value))
        if self.op in _INFIX:
            return f" {self.op} ".join(parts)
        if self.op == "~":
            return "~" + parts[0]
        if not parts:
            return "count()"
        subject, *arguments = parts
        if self.op == "is_in":
            arguments = [self._spell_constant(list(self.value[:_LONGEST_TEXT]))]
        return f"{subject}.{self.op}({', '.join(arguments)})"

    def _spell_constant(self, value: Any) -> str:
        return HIDDEN if self._is_secret else spell(value)


def _is_leaf(node: Node) -> bool:
    reads_the_row = node.op == "path" and not node.args
    return reads_the_row or node.op in AGGREGATES


def _as_operand(node: Node) -> str:
    if node.op in _INFIX or node.op == "~":
        return f"({node.text})"
    return node.text


def _spell_step(step: str | int) -> str:
    if isinstance(step, str) and step.isidentifier():
        return f".{step}"
    return f"[{spell(step)}]"


def _path(base: Evaluate | None, steps: tuple[str | int, ...]) -> Evaluate:
    """Reads `steps` from the value of `base`, or from the row. Short paths get shortcuts."""
    if base is not None:
        return lambda row: walk(base(row), steps)
    if len(steps) == 1 and type(steps[0]) is str:
        return methodcaller("get", steps[0], MISSING)
    if len(steps) == 2 and all(type(step) is str for step in steps):
        outer_name, inner_name = map(str, steps)

        def two_steps(row: Row) -> Any:  # as every field of a joined row is
            outer = row.get(outer_name)
            if isinstance(outer, dict):
                return outer.get(inner_name, MISSING)
            return MISSING

        return two_steps
    return lambda row: walk(row, steps)


def _logic(parts: list[Evaluate], *, decisive: bool) -> Evaluate:
    """SQL's AND or OR. One `decisive` part settles it; failing that, a null part makes it null."""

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
