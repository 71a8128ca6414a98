"""Copies of functions that see old values of some variables, and share all others.

A copy is made for one run. As little as possible is copied: the functions that read a rebound
variable, and those that lead to them. Every other helper stays the object that the program knows.
"""

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from localsync._operations.pinning.bindings import (
    UNBOUND,
    Bindings,
    Variable,
    functions_in,
    functions_in_defaults,
    variables_of,
)
from localsync._operations.pinning.namespace import StandInGlobals
from localsync._operations.pinning.usage import usage_of

T = TypeVar("T")


def copy_as_bound(
    function: Callable[..., T], bindings: Bindings, rebound: dict[Variable, object]
) -> Callable[..., T]:
    """`function`, as it would be if its pinned variables had not been `rebound`."""
    replaced = rebound.keys() & bindings.pinned.keys()
    if not replaced:
        return function
    originals = _spread(replaced, bindings)

    # Functions may refer to each other in a circle, so all are made before any is filled in.
    copies = {original: _blank_copy(original, replaced) for original in originals}
    for original, copy in copies.items():
        _copy_defaults(original, copy, copies)
        _fill_variables(original, copy, replaced, bindings, rebound, copies)
    copied: Callable[..., T] = _with_copies(function, copies)
    return copied


def _spread(replaced: set[Variable], bindings: Bindings) -> set[FunctionType]:
    """Give the functions to copy, and add to `replaced` the variables that hold one of them."""
    to_copy: set[FunctionType] = set()
    while True:
        more = [
            function
            for function in bindings.functions - to_copy
            if not replaced.isdisjoint(variables_of(function))
            or not to_copy.isdisjoint(functions_in_defaults(function))
        ]
        if not more:
            return to_copy
        to_copy.update(more)
        for variable, (_, _, noted) in bindings.pinned.items():
            if callable(noted) and not to_copy.isdisjoint(functions_in(noted)):
                replaced.add(variable)


def _blank_copy(original: FunctionType, replaced: set[Variable]) -> FunctionType:
    """A copy whose replaced variables are its own, and have no values yet."""
    code = original.__code__
    usage = usage_of(code)
    namespace = original.__globals__
    if any((id(namespace), name) in replaced for name in usage.reads_globals):
        namespace = StandInGlobals(namespace, usage.assigns_globals)
    cells = [CellType() if id(cell) in replaced else cell for cell in original.__closure__ or ()]

    copy = FunctionType(code, namespace, original.__name__, None, tuple(cells))
    copy.__qualname__ = original.__qualname__
    copy.__dict__ = original.__dict__  # shared, so that `helper.calls += 1` is not lost
    return copy


def _copy_defaults(
    original: FunctionType, copy: FunctionType, copies: dict[FunctionType, FunctionType]
) -> None:
    if original.__defaults__:
        copy.__defaults__ = tuple(_with_copies(value, copies) for value in original.__defaults__)
    if original.__kwdefaults__:
        defaults = original.__kwdefaults__.items()
        copy.__kwdefaults__ = {name: _with_copies(value, copies) for name, value in defaults}


def _fill_variables(
    original: FunctionType,
    copy: FunctionType,
    replaced: set[Variable],
    bindings: Bindings,
    rebound: dict[Variable, object],
    copies: dict[FunctionType, FunctionType],
) -> None:
    for cell, own_cell in zip(original.__closure__ or (), copy.__closure__ or (), strict=True):
        if own_cell is not cell:
            _, _, noted = bindings.pinned[id(cell)]
            if noted is not UNBOUND:
                own_cell.cell_contents = _with_copies(noted, copies)

    stand_in = copy.__globals__
    if stand_in is original.__globals__:
        return
    assert isinstance(stand_in, StandInGlobals)
    for name in usage_of(original.__code__).reads_globals:
        variable = (id(original.__globals__), name)
        if variable in replaced:
            _, _, noted = bindings.pinned[variable]
            current = rebound.get(variable, noted)
            stand_in.show(name, _with_copies(noted, copies), in_place_of=current)


def _with_copies(value: Any, copies: dict[FunctionType, FunctionType]) -> Any:
    """The value, with a copy in the place of each copied function that it is or wraps."""
    if copies.keys().isdisjoint(functions_in(value)):
        return value
    if type(value) is FunctionType:
        return copies[value]
    if type(value) is MethodType:
        return MethodType(_with_copies(value.__func__, copies), value.__self__)

    function = _with_copies(value.func, copies)
    args = [_with_copies(arg, copies) for arg in value.args]
    keywords = {name: _with_copies(arg, copies) for name, arg in value.keywords.items()}
    # A subclass keeps its class, and its constructor may take other arguments.
    wrapper = partial.__new__(type(value), function, *args, **keywords)
    wrapper.__dict__ = value.__dict__
    return wrapper
