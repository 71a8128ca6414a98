"""Expressions as users write them: `F.votes > 3`.

An attribute is always a field, and a call always a method. So an `Expr` has no ordinary attribute
of its own, and `F.text.lower` becomes a method only when it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from localsync._query.nodes import AGGREGATES, Node
from localsync._query.ranks import Term
from localsync._values.codec import Fault, decode, encode
from localsync._values.missing import MISSING
from localsync._values.plain import plain

Nulls = Literal["first", "last"]
_MAX_LEVELS = 100


def _operator(op: str, *, reflected: bool = False) -> Callable[[Expr, object], Expr]:
    def method(self: Expr, other: object) -> Expr:
        if op in ("&", "|") and not isinstance(other, Expr):
            raise TypeError(
                f"`{op}` joins expressions, and {other!r} is none; "
                f"put each comparison in parentheses: (F.a == 1) {op} (F.b == 2)"
            )
        return _call(op, other, self) if reflected else _call(op, self, other)

    return method


class Expr:
    """A value computed from a row. Compare it, combine it with `& | ~`, or call its methods."""

    __slots__ = ("__node__",)

    def __init__(self, node: Node) -> None:
        if node.levels > _MAX_LEVELS:
            raise ValueError(f"this expression nests past the limit of {_MAX_LEVELS} levels")
        self.__node__ = node

    def __repr__(self) -> str:
        return self.__node__.text

    def __getattr__(self, name: str) -> Expr:
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, step: str | int) -> Expr:
        if isinstance(step, bool) or not isinstance(step, str | int):
            raise TypeError(f"a field is named by a str or an int, not by {step!r}")
        node, step = self.__node__, constant(step)
        if node.op == "path":
            return Expr(Node("path", node.args, (*node.value, step)))
        return Expr(Node("path", (node,), (step,)))

    def __dir__(self) -> list[str]:
        return sorted(_METHODS)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        if other is None or other is MISSING:
            return _call("is_null" if other is None else "is_missing", self)
        return _call("==", self, other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return ~(self == other) if other is None or other is MISSING else _call("!=", self, other)

    def __invert__(self) -> Expr:
        return _call("~", self)

    __hash__ = object.__hash__
    __lt__ = _operator("<")
    __le__ = _operator("<=")
    __gt__ = _operator(">")
    __ge__ = _operator(">=")
    __and__ = _operator("&")
    __or__ = _operator("|")
    __add__ = _operator("+")
    __sub__ = _operator("-")
    __mul__ = _operator("*")
    __truediv__ = _operator("/")
    __rand__ = _operator("&", reflected=True)
    __ror__ = _operator("|", reflected=True)
    __radd__ = _operator("+", reflected=True)
    __rsub__ = _operator("-", reflected=True)
    __rmul__ = _operator("*", reflected=True)
    __rtruediv__ = _operator("/", reflected=True)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value until it meets a row; write `&` for `and`, `|` for `or`, "
            "`~` for `not`, `.is_in(values)` for `in`, and `(a < F.x) & (F.x < b)` for a range"
        )

    def __contains__(self, item: object) -> NoReturn:
        raise TypeError(f"`in` cannot make an expression; write {self!r}.contains(...)")

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self!r} is one expression; where several are wanted, put it in a list")

    if TYPE_CHECKING:  # Each of these is a field too, until it is called.
        is_null: _Plain
        is_missing: _Plain
        is_in: _OfValues
        like: _OfOne
        ilike: _OfOne
        startswith: _OfOne
        contains: _OfOne
        lower: _Plain
        upper: _Plain
        length: _Plain
        coalesce: _OfMany
        asc: _Direction
        desc: _Direction
        count: _Plain
        sum: _Plain
        avg: _Plain
        min: _Plain
        max: _Plain
    else:

        def __call__(self, *args, **options):
            node = self.__node__
            *steps, name = node.value if node.op == "path" and node.value else [None]
            if name not in _METHODS:
                raise TypeError(f"{self!r} is no method; the methods are {', '.join(dir(self))}")
            on_base = node.args and not steps
            target = node.args[0] if on_base else Node("path", node.args, tuple(steps))
            return _METHODS[name](Expr(target), *args, **options)


if TYPE_CHECKING:

    class _Plain(Expr):
        def __call__(self) -> Expr: ...

    class _OfOne(Expr):
        def __call__(self, value: object, /) -> Expr: ...

    class _OfMany(Expr):
        def __call__(self, *others: object) -> Expr: ...

    class _OfValues(Expr):
        def __call__(self, values: Iterable[object]) -> Expr: ...

    class _Direction(Expr):
        def __call__(self, nulls: Nulls = ...) -> Term: ...


F = Expr(Node("path", (), ()))
"""The row. `F.votes`, `F.meta.owner`, `F.tags[0]` and `F["odd.name"]` are its fields."""


def count() -> Expr:
    """The number of rows in a group, for `agg`."""
    return Expr(Node("count"))


def node_of(expr: object, step: str, *, aggregate: bool = False) -> Node:
    """Check what a step of a query was given."""
    if not isinstance(expr, Expr):
        hint = f"F[{expr!r}]" if isinstance(expr, str) else "F.votes > 3 or F.owner.is_null()"
        raise TypeError(f"{step} takes an expression, such as {hint}, not {expr!r}")
    leaves = expr.__node__.leaves()
    for leaf in leaves:
        if aggregate and leaf.op not in AGGREGATES:
            raise TypeError(
                f"{step} takes aggregates, such as {leaf.text}.max(); to keep a field, group by it"
            )
        if not aggregate and leaf.op in AGGREGATES:
            raise TypeError(
                f"{step} cannot take the aggregate {leaf.text}; name it in agg(), and use the name"
            )
    return expr.__node__


def index_nodes(indexes: Iterable[object]) -> list[Node]:
    """Check an `indexes=` argument."""
    listed = [indexes] if isinstance(indexes, str) else indexes
    return [node_of(expr, "indexes=") for expr in listed]


def _call(op: str, *operands: object) -> Expr:
    return Expr(Node(op, tuple(map(_operand, operands))))


def _operand(value: object) -> Node:
    return value.__node__ if isinstance(value, Expr) else Node("value", (), constant(value))


def constant(value: object) -> Any:
    """A private copy, as it would be after storing: so an enum is its value."""
    if type(value) in (int, str, bool, float) or value is None or value is MISSING:
        return None if value is MISSING else value
    try:
        return decode(encode(plain(value)))
    except Fault as fault:
        raise TypeError(f"an expression cannot hold {value!r}: {fault}") from None


def _is_in(expr: Expr, values: Iterable[object]) -> Expr:
    if isinstance(values, str | bytes | Expr):
        raise TypeError(f"is_in takes a list of values, not {values!r}; see also .contains()")
    return Expr(Node("is_in", (expr.__node__,), tuple(map(constant, values))))


def _with_text(op: str, expr: Expr, text: object, /) -> Expr:
    if not isinstance(text, str | Expr) and not (op == "startswith" and isinstance(text, bytes)):
        raise TypeError(f"{op} takes a str, not {text!r}")
    return _call(op, expr, text)


def _alone(op: str, expr: Expr) -> Expr:
    if op in AGGREGATES:
        node_of(expr, f"{op}()")
    return _call(op, expr)


def _direction(expr: Expr, nulls: object, *, descending: bool) -> Term:
    if nulls not in ("first", "last"):
        raise ValueError(f'nulls must be "first" or "last", not {nulls!r}')
    return Term(node_of(expr, "order_by"), descending, nulls == "first")


_METHODS: dict[str, Callable[..., object]] = {
    **{
        op: partial(_alone, op)
        for op in ("is_null", "is_missing", "lower", "upper", "length", *AGGREGATES)
    },
    **{op: partial(_with_text, op) for op in ("like", "ilike", "startswith")},
    "is_in": _is_in,
    "contains": lambda expr, value: _call("contains", expr, value),
    "coalesce": partial(_call, "coalesce"),
    "asc": lambda expr, nulls="first": _direction(expr, nulls, descending=False),
    "desc": lambda expr, nulls="last": _direction(expr, nulls, descending=True),
}
