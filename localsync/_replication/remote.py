"""What a remote is asked, and what it answers."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from localsync._errors import RemoteBlockedError
from localsync._values.mutations import Mutation, Refusal

Review: TypeAlias = Callable[[Mutation], Awaitable[Mutation | Refusal | None]]
"""The backend's say: None lets a mutation pass, and another mutation takes its place."""


@dataclass(frozen=True, kw_only=True)
class Pull:
    """A request for what has changed.

    Attributes:
        stores: The key field of each store that is wanted, or the tuple of its key fields.
        cursor: That of the page before. None asks for all the rows.
        writers: Those with unsent mutations. They are secrets, and left out of the `repr`.
        version: `db.version`.
    """

    stores: Mapping[str, str | tuple[str, ...]]
    cursor: Any = None
    writers: Collection[str] = field(default=(), repr=False)
    version: int = 0


@dataclass(frozen=True, kw_only=True)
class Page:
    """Part of the answer to a pull. All pages up to the first with no more are applied as one.

    Attributes:
        rows: For each store, whole rows that are new or have changed.
        removed: For each store, the keys that have no row now. They are applied before `rows`.
        cursor: For the next pull: any value that a row could hold, but None.
        more: Whether another page must follow before the rows are those of one moment.
        reset: The stores that keep only the rows sent from this page on.
        decided: In the last page: for each of the pull's writers, the highest number whose outcome
            the rows include. It is left out of the `repr`.
    """

    rows: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    removed: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    cursor: Any
    more: bool = False
    reset: Collection[str] = ()
    decided: Mapping[str, int] = field(default_factory=dict, repr=False)


class Remote(Protocol):
    """A server, as a machine sees it. Any object with these two methods is one.

    It may also have `async def wait(self, request: Pull) -> None`, which returns when a pull may
    bring news. Each call must bound its own time. Raising `RemoteBlockedError` says that someone
    has to mend something, and any other exception that the server is out of reach. Both are tried
    again for ever, and neither rejects a write.
    """

    async def push(self, mutations: Sequence[Mutation]) -> Sequence[Refusal | None]:
        """Decide mutations, in order. One that is sent again gets its first answer.

        Args:
            mutations: In the machine's commit order. One with no patches was withdrawn, and is
                refused unless it has been decided already.

        Returns:
            The answers for the first of them, at least one: None for accepted.
        """
        ...

    async def pull(self, request: Pull) -> Page:
        """Give the changes since a cursor, with the effect of every earlier push.

        Args:
            request: The stores and the cursor. A cursor that cannot be read resets every store.

        Returns:
            The next page.
        """
        ...


class TurnedAway(RemoteBlockedError):
    """A server would not let a remote connect. The message names its address and the role, so a
    gateway does not pass it on."""


def checked_review(review: Review | None) -> Review | None:
    if review is not None and not callable(review):
        raise TypeError(f"review must be an async function or None, not {review!r}")
    return review


async def verdict_of(review: Review | None, mutation: Mutation) -> Mutation | Refusal:
    """The mutation whose patches are to be tried, or why none is."""
    verdict = None if review is None else await review(mutation)
    if verdict is None:
        return mutation
    if not isinstance(verdict, Mutation | Refusal):
        raise TypeError(
            f"review must return None, a Refusal or a Mutation, not {type(verdict).__name__}"
        )
    return verdict


def checked_seconds(value: object, name: str) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive, finite number of seconds, not {value!r}")
    return float(value)
