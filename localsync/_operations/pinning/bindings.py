"""The variables of a function and of its helpers, and what they were bound to at one moment."""

from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeAlias

from localsync._operations.pinning.usage import usage_of

UNBOUND: Any = object()
"""The value of a variable that was deleted, or is not assigned yet."""

Variable: TypeAlias = int | tuple[int, str]
"""The id of a closure's cell, or the id of a module's namespace with a name. Neither hashes."""

Binding: TypeAlias = tuple[Any, str | None, object]
"""A cell and `None`, or a namespace and a name; then the value. Every write makes a few of
these, so they are plain tuples."""


class Bindings:
    """Noted when it is made, and afterwards only unpinned.

    A helper is a function that another one holds in its closure or its defaults, or names as a
    global of their common module. The globals that lead to other modules are not followed, or
    every write would walk through the libraries that it uses.
    """

    __slots__ = ("functions", "pinned")

    def __init__(self, function: object) -> None:
        self.functions: set[FunctionType] = set()
        """The function and its helpers."""
        self.pinned: dict[Variable, Binding] = {}
        if type(function) is FunctionType:  # nearly always, and every write pays for this
            self._note(function)
        else:
            self._note_helpers(functions_in(function))

    def rebound(self) -> dict[Variable, object]:
        """The pinned variables that have another value by now, with that value."""
        found = {}
        for variable, (holder, name, noted) in self.pinned.items():
            value = _contents(holder) if name is None else holder.get(name, UNBOUND)
            if value is not noted:
                found[variable] = value
        return found

    def unpin_changed_since(self, earlier: dict[Variable, object]) -> None:
        """Let go of the variables that were assigned after `rebound()` gave `earlier`."""
        later = self.rebound()
        if not earlier and not later:
            return
        for variable, (_, _, noted) in list(self.pinned.items()):
            if earlier.get(variable, noted) is not later.get(variable, noted):
                del self.pinned[variable]

    def unpin_assigned(self) -> None:
        """Let go of the variables that the code of any of the functions can assign."""
        for function in self.functions:
            code = function.__code__
            usage = usage_of(code)
            for name in usage.assigns_globals:
                self.pinned.pop((id(function.__globals__), name), None)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                if name in usage.assigns_nonlocals:
                    self.pinned.pop(id(cell), None)

    def _note(self, function: FunctionType) -> None:
        self.functions.add(function)

        for cell in function.__closure__ or ():
            value = _contents(cell)
            self.pinned[id(cell)] = (cell, None, value)
            if callable(value):
                self._note_helpers(functions_in(value))

        namespace = function.__globals__
        for name in usage_of(function.__code__).reads_globals:
            value = namespace.get(name, UNBOUND)
            if value is UNBOUND:  # a builtin, as a rule
                continue
            self.pinned[id(namespace), name] = (namespace, name, value)
            if callable(value):
                self._note_helpers(functions_in(value), only_of_module=namespace)

        if function.__defaults__ or function.__kwdefaults__:
            self._note_helpers(functions_in_defaults(function))

    def _note_helpers(self, helpers: list[FunctionType], only_of_module: object = None) -> None:
        for helper in helpers:
            foreign = only_of_module is not None and helper.__globals__ is not only_of_module
            if not foreign and helper not in self.functions:
                self._note(helper)


def variables_of(function: FunctionType) -> list[Variable]:
    """The variables that the function's own code reads."""
    namespace = id(function.__globals__)
    variables: list[Variable] = [id(cell) for cell in function.__closure__ or ()]
    variables += [(namespace, name) for name in usage_of(function.__code__).reads_globals]
    return variables


def functions_in(value: Any) -> list[FunctionType]:
    """The Python functions that a value is, or wraps as a bound method or a `partial` does."""
    # Not `isinstance`, which a proxy can answer for the function behind it. A copy of that
    # function would run without the proxy.
    kind = type(value)
    if kind is FunctionType:
        return [value]
    if kind is MethodType:
        return functions_in(value.__func__)
    if issubclass(kind, partial):
        parts = (value.func, *value.args, *value.keywords.values())
        return [function for part in parts for function in functions_in(part)]
    return []


def functions_in_defaults(function: FunctionType) -> list[FunctionType]:
    defaults = function.__defaults__ or ()
    if function.__kwdefaults__:
        defaults += tuple(function.__kwdefaults__.values())
    found: list[FunctionType] = []
    for default in defaults:
        if callable(default):
            found += functions_in(default)
    return found


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND
