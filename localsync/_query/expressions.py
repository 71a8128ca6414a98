"""Expressions as users write them: `F.votes > 3`.

An attribute is always a field, and a call always a method. So an `Expr` has no ordinary attribute
of its own, and `F.text.lower` becomes a method only when it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from localsync._query.nodes import AGGREGATES, Node
from localsync._query.ranks import Term
from localsync._values.codec import Fault, decode, encode
from localsync._values.limits import brief
from localsync._values.missing import MISSING
from localsync._values.plain import Plain

Nulls = Literal["first", "last"]
_MAX_LEVELS = 100


def _operator(op: str, *, reflected: bool = False) -> Callable[[Expr, object], Expr]:
    def method(self: Expr, other: object) -> Expr:
        if op in ("&", "|") and not isinstance(other, Expr):
            raise TypeError(
                f"`{op}` joins expressions, and {other!r} is none; "
                f"put each comparison in parentheses: (F.a == 1) {op} (F.b == 2)"
            )
        if reflected:
            return _call(op, other, self)
        return _call(op, self, other)

    return method


class Expr:
    """A value computed from a row, for the steps of a query and for indexes.

    Start from `F` or `count()`; the class is exported for annotations. An expression never
    changes, and can be used in any number of queries.

    - Fields: `F.votes`, `F.meta.owner`, `F.tags[0]`, `F["odd.name"]`. An attribute is always a
      field and a call always a method, so `F.stats.count == 3` reads the field `count`.
    - Operators: `== != < <= > >=`, `+ - * /`, and `&`, `|`, `~` for and, or, not. Put each
      comparison in parentheses, since `&` and `|` bind more tightly.
    - Tests: `is_null`, `is_missing`, `is_in`, `contains`, `startswith`, `like`, `ilike`.
    - Functions: `lower`, `upper`, `length`, `coalesce`.
    - For `order_by`: `asc`, `desc`. For `agg`: `count`, `sum`, `avg`, `min`, `max`, `collect`.

    Null is `None` or a missing field, and acts as in SQL; `== None` means `is_null()`. Evaluating
    never raises: where Python would, the value is null. `Decimal` operators use 28 digits, rounded
    half to even, whatever the decimal context.

    Raises:
        TypeError: If it is used with `and`, `or`, `not`, `in` or `if`, or is given a constant that
            a row could not hold.
        ValueError: If it nests past 100 levels. A chain of `&` or of `|` counts as one.

    Example:
        ```python
        def urgent(days: int) -> localsync.Expr:
            return (F.done == False) & (F.due <= date.today() + timedelta(days))

        todos.where(urgent(2)).order_by(F.votes.desc()).all()
        ```
    """

    __slots__ = ("__node__",)

    def __init__(self, node: Node) -> None:
        """Not for users: build expressions from `F` and `count()`."""
        if node.levels > _MAX_LEVELS:
            raise ValueError(f"this expression nests past the limit of {_MAX_LEVELS} levels")
        self.__node__ = node

    def __repr__(self) -> str:
        return self.__node__.text

    def __getattr__(self, name: str) -> Expr:
        """The field of this name."""
        if name.startswith("__") and name.endswith("__"):  # `copy` and others probe for these
            raise AttributeError(name)
        node = self.__node__
        if node.op == "path" and not node.args and type(name) is str:
            return Expr(_field_of(node, name))
        return self[name]

    def __getitem__(self, step: str | int) -> Expr:
        """The field of any name, or by an int an item of a list, a tuple or a dict."""
        if isinstance(step, bool) or not isinstance(step, str | int):
            raise TypeError(f"a field is named by a str or an int, not by {step!r}")
        node = self.__node__
        step = constant(step)  # an enum member stands for its value
        if node.op == "path":
            return Expr(Node("path", node.args, (*node.value, step)))
        return Expr(Node("path", (node,), (step,)))

    def __dir__(self) -> list[str]:
        return sorted(_METHODS)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        if other is None:
            return _call("is_null", self)
        if other is MISSING:
            return _call("is_missing", self)
        return _call("==", self, other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        if other is None or other is MISSING:
            return ~(self == other)
        return _call("!=", self, other)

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

    if TYPE_CHECKING:
        # Each of these is a field too, until it is called. So they exist only for type checkers and
        # editors, as properties whose values can be called. `_METHODS` has the real ones.

        @property
        def is_null(self) -> _Plain:
            """`is_null()`: whether the value is `None` or the field is missing.

            Returns:
                A test, which is never null itself. `== None` means the same.
            """

        @property
        def is_missing(self) -> _Plain:
            """`is_missing()`: whether there is no such field. One that holds `None` is there.

            Returns:
                A test, which is never null itself. `== MISSING` means the same.
            """

        @property
        def is_in(self) -> _OfValues:
            """`is_in(values)`: whether the value equals one of these.

            Args:
                values: Any number of constants. They are copied at the call.

            Returns:
                A test. As in SQL, it is null if the value is null, or if it matches nothing and
                `values` holds a `None`. With no values it is false.

            Raises:
                TypeError: If `values` is a string or an expression (see `contains`), or holds
                    something that a row could not.

            Example:
                ```python
                todos.where(F.state.is_in(["new", "running"]))
                ```
            """

        @property
        def like(self) -> _OfOne:
            """`like(pattern)`: whether the whole string matches a SQL pattern, case and all.

            Args:
                pattern: A `str` or an expression. `%` stands for any text and `_` for any one
                    character; there is no escape.

            Returns:
                A test, which is null unless both are strings.

            Raises:
                TypeError: If `pattern` is neither a `str` nor an expression.

            Example:
                ```python
                files.where(F.name.like("report-____.%"))
                ```
            """

        @property
        def ilike(self) -> _OfOne:
            """`ilike(pattern)`: as `like`, but ignoring case, beyond ASCII too.

            Args:
                pattern: A `str` or an expression. `%` stands for any text and `_` for any one
                    character; there is no escape.

            Returns:
                A test, which is null unless both are strings.

            Raises:
                TypeError: If `pattern` is neither a `str` nor an expression.

            Example:
                ```python
                todos.where(F.text.ilike("%milk%"))
                ```
            """

        @property
        def startswith(self) -> _OfOne:
            """`startswith(prefix)`: whether a string or bytes begins so. An index can serve it.

            Args:
                prefix: A `str`, `bytes` or an expression. No character in it is special.

            Returns:
                A test, which is null unless both are strings or both are bytes.

            Raises:
                TypeError: If `prefix` is anything else.
            """

        @property
        def contains(self) -> _OfOne:
            """`contains(part)`: Python's `part in value`.

            It looks for an item of a list, tuple or set, a key of a dict, or a piece of a string or
            of bytes.

            Args:
                part: A constant or an expression.

            Returns:
                A test, which is null if either is null, or where Python would raise.

            Example:
                ```python
                todos.where(F.tags.contains("home"))
                ```
            """

        @property
        def lower(self) -> _Plain:
            """`lower()`: the string in lower case, beyond ASCII too. Null for any other value."""

        @property
        def upper(self) -> _Plain:
            """`upper()`: the string in upper case, beyond ASCII too. Null for any other value."""

        @property
        def length(self) -> _Plain:
            """`length()`: the `len` of a string, bytes or a container. Null for any other value."""

        @property
        def coalesce(self) -> _OfMany:
            """`coalesce(*others)`: the first of this value and the others that is not null.

            Args:
                *others: Constants or expressions.

            Returns:
                An expression, which is null only if they all are.

            Example:
                ```python
                users.select(name=F.nickname.coalesce(F.name, "anonymous"))
                ```
            """

        @property
        def asc(self) -> _Direction:
            """`asc(nulls="first")`: sort by this, smallest first, as a bare expression does.

            Args:
                nulls: Where rows with a null go: "first" or "last".

            Returns:
                A term for `order_by`.

            Raises:
                ValueError: If `nulls` is anything else.
            """

        @property
        def desc(self) -> _Direction:
            """`desc(nulls="last")`: sort by this, largest first.

            Args:
                nulls: Where rows with a null go: "first" or "last".

            Returns:
                A term for `order_by`.

            Raises:
                ValueError: If `nulls` is anything else.

            Example:
                ```python
                todos.order_by(F.votes.desc(), F.due.asc(nulls="last"))
                ```
            """

        @property
        def count(self) -> _Plain:
            """`count()`: for `agg`, the number of rows where this is not null.

            `localsync.count()` counts every row.
            """

        @property
        def sum(self) -> _Plain:
            """`sum()`: for `agg`, the total of the numbers or timedeltas, skipping nulls.

            A total of floats is correctly rounded, and never drifts in a live query.

            Returns:
                An aggregate, which is null if there are no values or Python could not add them.

            Example:
                ```python
                orders.group_by(user=F.user).agg(spent=(F.price * F.amount).sum())
                ```
            """

        @property
        def avg(self) -> _Plain:
            """`avg()`: for `agg`, `sum()` divided by `count()`. Null where the sum is."""

        @property
        def min(self) -> _Plain:
            """`min()`: for `agg`, the first value in the sort order, skipping nulls; else null."""

        @property
        def max(self) -> _Plain:
            """`max()`: for `agg`, the last value in the sort order, skipping nulls; else null."""

        @property
        def collect(self) -> _Plain:
            """`collect()`: for `agg`, a list of the values, skipping nulls.

            `F.collect()` gives the rows themselves. The list is in the order of its rows' keys,
            whatever `order_by` came before.

            Returns:
                An aggregate, which is an empty list if there are no values.

            Example:
                ```python
                todos.group_by(project=F.project).agg(texts=F.text.collect(), todos=F.collect())
                ```
            """

    else:

        def __call__(self, *args, **options):
            """The last step of the path was no field, but the name of a method."""
            node = self.__node__
            name = node.value[-1] if node.op == "path" and node.value else None
            if name not in _METHODS:
                raise TypeError(f"{self!r} is no method; the methods are {', '.join(dir(self))}")
            return _METHODS[name](Expr(_without_last_step(node)), *args, **options)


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
"""The row, from which every expression starts.

`F.votes`, `F.meta.owner`, `F.tags[0]` and `F["odd.name"]` are its fields. After a join they begin
with the name of a side, as in `F.todos.votes`. `Expr` lists the operators and methods.

Example:
    ```python
    todos.where((F.done == False) & F.tags.contains("home")).order_by(F.votes.desc()).all()
    ```
"""


def count() -> Expr:
    """The number of rows in a group, for `agg`.

    `F.field.count()` counts only the rows where that field is not null. For the number of rows in
    a whole result, call the query's own `count()`.

    Returns:
        An aggregate, which is 0 for no rows.

    Example:
        ```python
        todos.group_by(project=F.project).agg(todos=localsync.count()).all()
        ```
    """
    return Expr(Node("count"))


def node_of(expr: object, step: str, *, aggregate: bool = False) -> Node:
    """Check what a step of a query was given."""
    if not isinstance(expr, Expr):
        hint = f"F[{expr!r}]" if isinstance(expr, str) else "F.votes > 3 or F.owner.is_null()"
        raise TypeError(f"{step} takes an expression, such as {hint}, not {expr!r}")
    if not aggregate and not expr.__node__.has_aggregate:
        return expr.__node__
    for leaf in expr.__node__.leaves():
        if aggregate and leaf.op not in AGGREGATES:
            raise TypeError(
                f"{step} takes aggregates, such as {leaf.text}.max(); to keep a field, group by it"
            )
        if not aggregate and leaf.op in AGGREGATES:
            raise TypeError(
                f"{step} cannot take the aggregate {leaf.text}; name it in agg(), and use the name"
            )
    return expr.__node__


@lru_cache(maxsize=1024)
def _field_of(path: Node, name: str) -> Node:
    """A program names the same few fields again and again, so each is compiled only once."""
    return Node("path", (), (*path.value, name))


def _without_last_step(path: Node) -> Node:
    steps = path.value[:-1]
    if path.args and not steps:  # the path starts at a computed value, as in `(F.a + F.b).sum`
        return path.args[0]
    return Node("path", path.args, steps)


def _call(op: str, *operands: object) -> Expr:
    return Expr(Node(op, tuple(map(_operand, operands))))


def _operand(value: object) -> Node:
    if isinstance(value, Expr):
        return value.__node__
    copy, is_secret = _constant(value)
    return Node("value", (), copy, is_secret=is_secret)


def constant(value: object) -> Any:
    """A private copy, as it would be after storing: an enum is its value, and a path its text."""
    copy, _ = _constant(value)
    return copy


def _constant(value: object) -> tuple[Any, bool]:
    """The copy, and whether it holds a secret."""
    if value is None or value is MISSING:
        return None, False
    if type(value) in (int, str, bool, float):
        return value, False
    walk = Plain(as_text=True)
    try:
        return decode(encode(walk.copy(value))), walk.met_secret
    except Fault as fault:
        raise TypeError(f"an expression cannot hold {brief(value)}: {fault}") from None


def _is_in(expr: Expr, values: Iterable[object]) -> Expr:
    if isinstance(values, str | bytes | Expr):
        raise TypeError(f"is_in takes a list of values, not {values!r}; see also .contains()")
    constants = list(map(_constant, values))
    copies = tuple([copy for copy, _ in constants])
    is_secret = any(is_secret for _, is_secret in constants)
    return Expr(Node("is_in", (expr.__node__,), copies, is_secret=is_secret))


def _with_text(op: str, expr: Expr, text: object, /) -> Expr:
    is_prefix_of_bytes = op == "startswith" and isinstance(text, bytes)
    if not isinstance(text, str | Expr) and not is_prefix_of_bytes:
        raise TypeError(f"{op} takes a str, not {text!r}")
    return _call(op, expr, text)


def _alone(op: str, expr: Expr) -> Expr:
    if op in AGGREGATES:
        node_of(expr, f"{op}()")  # refuses an aggregate of an aggregate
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
