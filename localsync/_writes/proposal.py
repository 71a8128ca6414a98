"""What an `on_write` handler is given."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from localsync._state.changes import Change


class Proposal:
    """A write for an `on_write` handler to decide: returning approves it, and raising rejects it.

    The handler is given it; do not construct one. The write shows meanwhile, and no lock is held.
    If the handler raises, the write leaves the view and its caller gets that exception. An approved
    write still runs against the newest rows, and fails with `ConflictError` if it then no longer
    does what the handler saw.

    Attributes:
        changes: A `Change` for each row that the write would change. There is at least one.

    Example:
        ```python
        async def check(proposal: localsync.Proposal) -> None:
            if any(change.fields.get("price", 0) < 0 for change in proposal.changes):
                raise ValueError("a price cannot be negative")


        items = await db.collection("items", on_write=check)
        await items.put({"id": 1, "price": 5})
        ```
    """

    def __init__(self, changes: list[Change[Any]], accept: Callable[[], Awaitable[None]]) -> None:
        self.changes = changes
        self._accept = accept

    def __repr__(self) -> str:
        return f"<localsync.Proposal of {self.changes!r}>"

    async def accept(self) -> None:
        """Approve the write now, for a handler that wants it stored before going on.

        It returns once the write is committed, and the write's caller resumes when the handler
        ends. From here on closure does not cancel the handler, and if the handler raises, the
        caller gets `AlreadyCommittedError`. Where a source owns the rows there is nothing to
        commit, and it returns at once.

        Raises:
            ConflictError: The write no longer does what was proposed. Any other failure of the
                write, as `Write` lists them, is raised here too.
        """
        await self._accept()


Handler: TypeAlias = Callable[[Proposal], Awaitable[object]]


def check_handler(handler: object) -> None:
    if handler is not None and not callable(handler):
        raise TypeError(f"on_write must be an `async def` of one argument, not {handler!r}")
