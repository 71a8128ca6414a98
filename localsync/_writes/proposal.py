"""What an `on_write` handler is given."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from localsync._state.changes import Change


class Proposal:
    """A write for a handler to decide: returning approves it, and raising rejects it."""

    def __init__(self, changes: list[Change[Any]], accept: Callable[[], Awaitable[None]]) -> None:
        self.changes = changes
        self._accept = accept

    def __repr__(self) -> str:
        return f"<localsync.Proposal of {self.changes!r}>"

    async def accept(self) -> None:
        """Approve the write now, and return once it is committed, or raise its failure."""
        await self._accept()


Handler: TypeAlias = Callable[[Proposal], Awaitable[object]]


def check_handler(handler: object) -> None:
    if handler is not None and not callable(handler):
        raise TypeError(f"on_write must be an `async def` of one argument, not {handler!r}")
