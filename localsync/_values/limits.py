"""What a row may not exceed, and ways to find that out early, in a value or in its text."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels"
TOO_BIG = "is larger than the limit of 16 MiB a row; keep large data in a file, and its path here"

_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NO_BRACKET_OR_QUOTE = bytes(byte for byte in range(256) if byte not in b'[]{}"')

_MOST_STEPS_SHOWN = 8
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 100


def brief(value: object) -> str:
    """A `repr` that is short enough for a message."""
    try:
        return _short.repr(value)
    except ValueError:  # Python refuses to print thousands of digits
        return "<a huge number>"


def count_brackets(text: bytes) -> int:
    """No fewer than the lists and objects of JSON text: those in strings count too."""
    return text.count(b"[") + text.count(b"{")


def may_exceed_limits(text: bytes) -> bool:
    """Whether JSON text is longer or deeper than a row may be.

    Its value may still be within the limits: a tag adds levels, and another tool adds spaces.
    """
    if len(text) > MAX_BYTES:
        return True
    if count_brackets(text) <= MAX_DEPTH:
        return False
    # Walking the decoded value would cost several times as much as decoding it.
    brackets = _brackets(text)
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # the innermost level goes
        if not brackets:
            return False
    return True


def _brackets(text: bytes) -> bytes:
    """The brackets of JSON text that are outside its strings, all made square."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_SQUARE_BRACKETS, _NO_BRACKET_OR_QUOTE)
    # Dropping two quotes in a row moves nothing into a string or out of one, and few are left.
    pieces = marks.replace(b'""', b"").split(b'"')
    return b"".join(pieces[::2])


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
        field, *steps = map(brief, self.path[:_MOST_STEPS_SHOWN])
        inside = "".join(f"[{step}]" for step in steps)
        return f"field {field}{inside} {self.problem}"


def fault_at(error: Exception, *steps: object) -> Fault:
    """What a part of a value raised, as a fault of the container that has it at these steps.

    A user's subclass, property, serializer or time zone may raise anything. That is the cause.
    """
    if isinstance(error, Fault):
        fault = error
    else:
        fault = Fault(f"cannot be stored, as it raised {brief(error)}")
        fault.__cause__ = error
    fault.path[:0] = steps
    return fault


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

    def copy(self, value: Any) -> Any:
        """What becomes of a whole value. It raises nothing but `Fault`."""
        try:
            return self.convert(value, 1)
        except Exception as error:
            raise fault_at(error)  # noqa: B904

    def enter(self, container: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Fault(f"{TOO_DEEP}, or contains itself")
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
        self.spend(2 * len(container))  # an item takes at least a character and a comma
        steps: Iterable[tuple[Any, Any]]
        steps = container.items() if isinstance(container, dict) else enumerate(container)
        converted = []
        for step, item in steps:
            try:
                converted.append(self.convert(item, depth))
            except Exception as error:
                raise fault_at(error, step)  # noqa: B904
        return converted

    def spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Fault(TOO_BIG)
