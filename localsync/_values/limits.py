"""What a row may not exceed, and a way to walk one that finds out early."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
TOO_BIG = "is larger than the limit of 16 MiB a row; keep large data in a file, and its path here"

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 100


def brief(value: object) -> str:
    """A `repr` that is short enough for a message."""
    try:
        return _short.repr(value)
    except ValueError:  # Python refuses to print thousands of digits
        return "<a huge number>"


class Fault(Exception):
    """A value cannot be stored or read. `path` leads to it from the row."""

    def __init__(self, problem: str, *path: object, field: str | None = None) -> None:
        """`field` is for a problem that spells out its own path, as a validator's message does."""
        self.problem = problem
        self.path = list(path)
        self._field = field

    @property
    def field(self) -> str | None:
        """The top-level field that holds the fault, if that is known."""
        if self.path and isinstance(self.path[0], str):
            return str.__str__(self.path[0])
        return self._field

    def __str__(self) -> str:
        if not self.path:
            return f"the row {self.problem}"
        field, *steps = map(brief, self.path[:8])
        return f"field {field}{''.join(f'[{step}]' for step in steps)} {self.problem}"


class Walk(ABC):
    """One conversion of a nested value. Subclasses say what becomes of each part.

    It counts a lower bound of the stored size as it goes. A container met again is counted again
    but not walked again, so a few lists that share each other cannot cost exponential time.
    """

    def __init__(self) -> None:
        self._room = MAX_BYTES
        self._done: dict[tuple[int, int], tuple[Any, int, Any]] = {}

    @abstractmethod
    def convert(self, value: Any, depth: int) -> Any:
        """What becomes of any value. For a container, that is `enter(value, depth)`."""

    @abstractmethod
    def rebuild(self, container: Any, depth: int) -> Any:
        """What becomes of a container whose items are at `depth`."""

    def enter(self, container: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Fault(f"is nested past the limit of {MAX_DEPTH} levels, or contains itself")
        place = id(container), depth
        if place in self._done:
            result, size, _ = self._done[place]
            self.spend(size)
        else:
            room = self._room
            result = self.rebuild(container, depth + 1)
            self._done[place] = result, room - self._room, container  # held, to keep its id
        return result

    def items(self, container: Any, depth: int) -> list[Any]:
        """The converted items of a sequence or set, or values of a dict."""
        self.spend(2 * len(container))
        steps: Iterable[tuple[Any, Any]]
        steps = container.items() if isinstance(container, dict) else enumerate(container)
        converted = []
        for step, item in steps:
            try:
                converted.append(self.convert(item, depth))
            except Fault as fault:
                fault.path.insert(0, step)
                raise
        return converted

    def spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Fault(TOO_BIG)
