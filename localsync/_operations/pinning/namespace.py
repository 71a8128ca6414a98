"""The globals of a function's copy: the module's real ones, but for a few old values."""

import weakref
from collections.abc import Iterable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from localsync._operations.pinning.bindings import UNBOUND

if TYPE_CHECKING:  # mypy refuses this order of the bases
    _Dict = dict[str, Any]
else:

    class _Dict(MutableMapping, dict):
        """A dict whose `get`, `update` and the rest use the methods that a subclass overrides."""


class StandInGlobals(_Dict):
    """Reads and writes go to the real namespace, as they happen.

    A function's globals must be a dict, and the interpreter honours only some of a subclass's
    methods. It reads a function's global through `__getitem__`. But imports, warnings and the
    bodies of classes look straight into the dict, which therefore starts as a copy of the real
    one. An assignment to a `global` also goes straight into the dict: see `_Tripwire`.
    """

    def __init__(self, real: dict[str, Any], assigned: Iterable[str]) -> None:
        dict.update(self, real)
        self._real = real
        self._shown: dict[str, tuple[object, object]] = {}
        for name in assigned:
            self._set_tripwire(name)

    def show(self, name: str, value: object, *, in_place_of: object) -> None:
        """Give `value` for this name, for as long as the real variable holds `in_place_of`.

        If that changes during the run, something that the function called may have assigned it,
        and the function must then see the new value.
        """
        self._shown[name] = (value, in_place_of)
        dict.__setitem__(self, name, value)

    def __getitem__(self, name: str) -> Any:
        if name in self._shown:
            value, in_place_of = self._shown[name]
            if self._real.get(name, UNBOUND) is in_place_of:
                return value
        return self._real[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._real[name] = value

    def __delitem__(self, name: str) -> None:
        del self._real[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._real)

    def __len__(self) -> int:
        return len(self._real)

    def carry_over(self, name: str) -> None:
        """Do to the real variable what the function just did to the one in this dict."""
        value = dict.get(self, name, UNBOUND)
        if value is UNBOUND:
            self._real.pop(name, None)
        else:
            self._real[name] = value
        self._set_tripwire(name)

    def _set_tripwire(self, name: str) -> None:
        dict.__setitem__(self, name, _Tripwire(self, name))


class _Tripwire:
    """Lies in the dict under a name that the code assigns, and so is freed by the assignment.

    That carries the value over before the function's next instruction. The end of the run would
    be too late: after `with lock: total += 1`, another thread or a helper would count on from the
    old total, and one of the two would be lost.
    """

    def __init__(self, namespace: StandInGlobals, name: str) -> None:
        self._namespace = weakref.ref(namespace)
        self._name = name

    def __del__(self) -> None:
        namespace = self._namespace()
        if namespace is not None:  # or else it is the whole dict that is being freed
            namespace.carry_over(self._name)
