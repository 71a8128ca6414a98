"""Runs a function again with its captured variables bound as they were when it was handed over.

`[todos.update(i, lambda r: r.update(rank=i)) for i in ids]` makes lambdas that share one `i`.
Each is right when it first runs, and would see the last `i` if it ran again later.
"""

import functools
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

T = TypeVar("T")
_UNBOUND = object()


class _Global:
    """A module's variable, with the interface of a closure's cell."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self._namespace, self._name = namespace, name

    @property
    def cell_contents(self) -> Any:
        return self._namespace.get(self._name, _UNBOUND)

    @cell_contents.setter
    def cell_contents(self, value: Any) -> None:
        self._namespace[self._name] = value

    @cell_contents.deleter
    def cell_contents(self) -> None:
        del self._namespace[self._name]


def pin(run: Callable[..., T]) -> Callable[..., T]:
    """`run`, with its variables pinned as they are now."""
    bindings: list[tuple[CellType | _Global, Any]] = []
    _collect(run, bindings, set())

    def call(*args: Any) -> T:
        nonlocal bindings
        swapped = [(cell, now) for cell, then in bindings if (now := _swap(cell, then)) is not then]
        try:
            return run(*args)
        finally:
            # A variable that the function assigns is its own to keep, and is not pinned.
            assigned = {id(cell) for cell, then in bindings if _get(cell) is not then}
            bindings = [binding for binding in bindings if id(binding[0]) not in assigned]
            for cell, now in swapped:
                if id(cell) not in assigned:
                    _swap(cell, now)

    return call if bindings else run


def _collect(function: object, found: list[tuple[CellType | _Global, Any]], seen: set[int]) -> None:
    if isinstance(function, functools.partial):
        for part in (function.func, *function.args, *function.keywords.values()):
            _collect(part, found, seen)
    elif isinstance(function, MethodType):
        _collect(function.__func__, found, seen)
    elif isinstance(function, FunctionType) and id(function) not in seen:
        seen.add(id(function))
        namespace = function.__globals__
        for cell in function.__closure__ or ():
            found.append((cell, value := _get(cell)))
            _collect(value, found, seen)
        for name in _names(function.__code__):
            if (value := namespace.get(name, _UNBOUND)) is not _UNBOUND:
                found.append((_Global(namespace, name), value))
                if isinstance(value, FunctionType) and value.__globals__ is namespace:
                    _collect(value, found, seen)


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> set[str]:
    nested = [_names(constant) for constant in code.co_consts if type(constant) is CodeType]
    return set(code.co_names).union(*nested)


def _get(cell: CellType | _Global) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _swap(cell: CellType | _Global, value: Any) -> Any:
    now = _get(cell)
    if now is not value:
        if value is _UNBOUND:
            del cell.cell_contents
        else:
            cell.cell_contents = value
    return now
