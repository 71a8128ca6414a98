"""What an expression can give for rows of a known outline, and the mistakes that this shows.

Whether an operator takes two types is found by trying it on a sample of each, so its rules are not
written down a second time. What is unknown, or a mistake already, is taken to suit anything.
"""

from datetime import datetime, time
from functools import lru_cache

from localsync._query.functions import FUNCTIONS
from localsync._query.mistakes import Mismatch, Mistake, NoSuchField, spell_step
from localsync._query.nodes import Node
from localsync._values.order import sort_key
from localsync._values.outlines import UNKNOWN, Form, Outline, any_of, of_types, types_in, within
from localsync._values.value_types import (
    ANY_TYPE,
    SAMPLES,
    ValueType,
    ValueTypes,
    types_of_value,
    types_of_values,
)

_EQUALITIES = frozenset({"==", "!=", "is_in", "after"})
_TESTS = frozenset({"==", "!=", "<", "<=", ">", ">=", "like", "ilike", "startswith", "after"})
_ARITHMETIC = frozenset({"+", "-", "*", "/"})
_HOLDERS = (ValueType.LIST, ValueType.TUPLE, ValueType.SET)
_BOOL = of_types((ValueType.BOOL,))
_INT = of_types((ValueType.INT,))
_STR = of_types((ValueType.STR,))
_MOST_LEVELS_SHOWN = 3


class Inference:
    def __init__(self, rows: Outline) -> None:
        self._rows = rows
        self._done: dict[Node, Outline] = {}
        """So that a part which is used twice is visited once."""
        self.mistakes: list[Mistake] = []

    def outline(self, node: Node) -> Outline:
        outline = self._done.get(node)
        if outline is None:
            try:
                outline = self._infer(node)
            except RecursionError:  # the caller was near the limit already
                outline = UNKNOWN
            self._done[node] = outline
        return outline

    def _infer(self, node: Node) -> Outline:
        op = node.op
        if op == "path":
            return self._follow(node)
        if op == "value":
            return of_types(types_of_value(node.value))
        operands = list(map(self.outline, node.operands))
        if op in _TESTS or op in _ARITHMETIC:
            first, second = types_in(operands[0]), types_in(operands[1])
            results = _results(op, first, second)
            if not results:
                self._note_mismatch(node, first, second)
                return UNKNOWN
            return _BOOL if op in _TESTS else of_types(results)
        if op == "is_in":
            self._check_is_in(node, types_in(operands[0]))
        elif op == "contains":
            self._check_contains(node, operands[0], types_in(operands[1]))
        return _result_of(op, operands)

    def _follow(self, path: Node) -> Outline:
        outline = self._start_of(path)
        for place, step in enumerate(path.value):
            inner = within(outline, step)
            if inner is None:
                self.mistakes.append(NoSuchField(self._spell_path(path, place), outline, step))
                return UNKNOWN
            outline = inner
        return outline

    def _start_of(self, path: Node) -> Outline:
        return self.outline(path.args[0]) if path.args else self._rows

    def _check_is_in(self, node: Node, types: ValueTypes) -> None:
        # One value stands for its class, unless they may differ in having a time zone.
        by_class = dict(zip(map(type, node.value), node.value, strict=True))
        values = node.value if datetime in by_class or time in by_class else by_class.values()
        strays = [each for each in types_of_values(values) if not _results("==", types, (each,))]
        if strays:
            self._note_mismatch(node, types, tuple(strays))

    def _check_contains(self, node: Node, whole: Outline, part: ValueTypes) -> None:
        if whole and not any(_may_contain(form, part) for form in whole):
            items = any_of(form.others or () for form in whole if form.type in _HOLDERS)
            types = types_in(whole)
            if items:
                types = (f"{' or '.join(types)}, whose items are {' or '.join(types_in(items))}",)
            self._note_mismatch(node, types, part)

    def _note_mismatch(self, node: Node, first: ValueTypes, second: ValueTypes) -> None:
        texts = [None if arg.op == "value" else self._spell(arg) for arg in node.args]
        operands = texts[0], None if node.op == "is_in" else texts[1]
        self.mistakes.append(Mismatch(node.op, operands, (first, second)))

    def _spell(self, node: Node, levels: int = _MOST_LEVELS_SHOWN) -> str:
        """As it was written, less its constants."""
        if node.op == "value" or not levels:
            return "..."
        if node.op == "path":
            return self._spell_path(node, len(node.value), levels)
        if not node.args:
            return f"{node.op}()"
        if node.op in _ARITHMETIC:
            first, second = (self._spell(arg, levels - 1) for arg in node.args)
            return f"({first} {node.op} {second})"
        if node.op.isidentifier():
            return f"{self._spell(node.args[0], levels - 1)}.{node.op}()"
        return "(...)"

    def _spell_path(self, path: Node, length: int, levels: int = _MOST_LEVELS_SHOWN) -> str:
        text = self._spell(path.args[0], levels - 1) if path.args else "F"
        outline = self._start_of(path)
        for step in path.value[:length]:
            text += spell_step(step, is_field=any(step in form.fields for form in outline))
            outline = within(outline, step) or ()
        return text


@lru_cache(maxsize=1024)
def _results(op: str, first: ValueTypes, second: ValueTypes) -> ValueTypes:
    """What an operator can give. Nothing, if it is certain to be of no use on these types."""
    if not first or not second or ValueType.UNKNOWN in first + second:
        return ANY_TYPE
    pairs = [(SAMPLES[mine], SAMPLES[theirs]) for mine in first for theirs in second]
    if op in _EQUALITIES:
        return types_of_values(True for a, b in pairs if sort_key(a)[0] == sort_key(b)[0])
    return types_of_values(FUNCTIONS[op](a, b) for a, b in pairs)


def _may_contain(form: Form, part: ValueTypes) -> bool:
    if form.type in _HOLDERS:
        return bool(_results("==", types_in(form.others or ()), part))
    return bool(_results("contains", (form.type,), part))


def _result_of(op: str, operands: list[Outline]) -> Outline:
    """Of the operations that are never mistakes in themselves."""
    match op:
        case "count" | "length":
            return _INT
        case "lower" | "upper":
            return _STR
        case "coalesce" | "min" | "max":
            return any_of(operands)
        case "collect":
            return (Form(ValueType.LIST, others=operands[0]),)
        case "sum" | "avg":
            types = types_in(operands[0])
            totals = _results("+", types, types)
            return of_types(totals if op == "sum" else _results("/", totals, (ValueType.INT,)))
        case "&" | "|" | "~" | "is_null" | "is_missing" | "is_in" | "contains":
            return _BOOL
    return UNKNOWN
