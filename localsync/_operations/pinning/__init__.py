"""Runs a function again with its variables bound as they were when it was handed over.

`[todos.update(i, lambda r: r.update(rank=i)) for i in ids]` makes lambdas that share one `i`.
Each is right when it first runs, and would see the last `i` if it ran again later.

The obvious cure is to set `i` back for the length of the run. But the variable is the program's:
other threads would see the old value, and what they assigned meanwhile would be lost. So no
variable is ever written here. The rules are:

1. At the call, note what each variable is bound to (`bindings.py`).
2. A variable that the function or one of its helpers assigns is not pinned, or a counter would
   hand out a number twice. Their code tells which those are (`usage.py`).
3. Nor is one that changes during a run. Code that cannot be found beforehand, such as a method,
   may have assigned it for the function, and nothing tells that apart from another thread.
4. While no pinned variable is rebound, run the function itself. Otherwise run a copy of it that
   has the old values in variables of its own (`copies.py`).
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from localsync._operations.pinning.bindings import Bindings
from localsync._operations.pinning.copies import copy_as_bound

T = TypeVar("T")


def pin(function: Callable[..., T]) -> Callable[..., T]:
    """Something to call in place of `function`, any number of times, with its variables as now."""
    bindings = Bindings(function)
    if not bindings.pinned:
        return function
    return _Pinned(function, bindings)


class _Pinned(Generic[T]):
    __slots__ = ("_bindings", "_function")

    def __init__(self, function: Callable[..., T], bindings: Bindings) -> None:
        self._function = function
        self._bindings = bindings

    def __call__(self, *args: object) -> T:
        bindings = self._bindings
        function = self._function
        rebound = bindings.rebound()
        if rebound:
            # Left until now, as most functions never get here.
            bindings.unpin_assigned()
            function = copy_as_bound(function, bindings, rebound)
        try:
            return function(*args)
        finally:
            bindings.unpin_changed_since(rebound)

    def __repr__(self) -> str:
        """Errors name the user's function."""
        return repr(self._function)
