"""What an operation may do with the rows of its store. Each client provides this in its own way."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from localsync._values.journal import Verb
from localsync._values.keys import Key
from localsync._values.records import Record


class Store(Protocol):
    def read(self, key: Key, *, guess: bool = False) -> Record | None:
        """A row, with the writes so far. A client that does not have it at hand gives None.

        With `guess`, the operation is worth carrying out on that assumption.
        """

    def is_missing_from_memory(self, key: Key) -> bool:
        """Whether `read` gave None only for want of the row. This run then counts for nothing."""

    def write(self, verb: Verb, changes: Mapping[Key, Record | None]) -> None:
        """Set rows, or with None remove them. The verb tells a replicated store what to send."""


class Scannable(Store, Protocol):
    def scan_keys(self) -> Iterable[Key]: ...


Outcome: TypeAlias = Callable[[], Any]
"""Makes a write's result, so that each await gets its own copy of a row."""

Operation: TypeAlias = Callable[[Store], Outcome]
"""A write with its arguments bound. It may run any number of times."""


def no_result() -> None:
    """The outcome of a write that gives nothing."""
