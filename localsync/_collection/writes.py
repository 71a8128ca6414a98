"""A write from its call to its outcome, and the handle that its caller holds."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator, Mapping
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from localsync._collection.attempt import Attempt, Outcome
from localsync._errors import ConflictError
from localsync._log import log
from localsync._values.keys import Key
from localsync._values.records import Record

if TYPE_CHECKING:
    from localsync._collection.handlers import Handler, Proposed
    from localsync._collection.ledger import Ledger
    from localsync._collection.rows import Rows

T_co = TypeVar("T_co", covariant=True)

Phase = Literal["deciding", "approved", "admitted", "sent", "decided"]
"""With its handler; behind an undecided write; in the commit queue; in SQLite; stored or not."""

handling: ContextVar[Op | None] = ContextVar("localsync.handling", default=None)
"""The write whose handler this task is, or was started by."""


class Op:
    """A write's state. The ledger moves it through its phases."""

    phase: Phase = "deciding"
    attempt: Attempt
    runs = 0
    collections: tuple[Rows, ...] = ()
    """Those that its prediction read or wrote, which it keeps its order in."""
    replacement: Mapping[Key, Record] | None = None
    """The whole new content of its store, for a `clear` or a `replace`."""
    proposed: Proposed | None = None
    vetted = True
    """False while `attempt` is a rerun that was not compared with what the handler saw."""
    task: asyncio.Task[None] | None = None
    handler_running = False
    error: BaseException | None = None
    settled = False
    heard = False
    dropped = False
    logged = False

    def __init__(
        self,
        ledger: Ledger,
        function: Callable[[Attempt], Outcome],
        owner: Rows | None,
        handler: Handler | None,
    ) -> None:
        self.ledger = ledger
        self.function = function
        self.owner = owner
        """The collection that it was called on; None for a transaction."""
        self.handler = handler
        self.awaited_by: list[Op | None] = []
        """For each await under way, the write whose handler it is in, if any."""
        self._context = copy_context()
        self._held: list[tuple[Rows, list[Key]]] = []
        self._waiters: list[asyncio.Future[None]] = []

    def run(self) -> Attempt:
        """Run the function on the views as they stand, leaving its writes in them."""
        attempt = self.attempt = Attempt(self, self.runs)
        if self.runs:  # with the caller's context variables, such as its rounding of decimals
            self._context.copy().run(attempt.run, self.function)
        else:
            attempt.run(self.function)
        self.runs += 1
        if self.handler is not None:  # it is asked only about changes that it can see
            attempt.drop_reorderings()
        for rows, touch in attempt.touches.items():
            if rows.on_demand:
                rows.hold(touch.reads)
                self._held.append((rows, list(touch.reads)))
            if rows.on_write is not None and touch.writes and not self._answers_for(rows):
                problem = f"collection {rows.name!r} has an on_write handler, so a transaction "
                attempt.fail(ValueError(problem + "that changes it needs an on_write of its own"))
        return attempt

    def uses(self, rows: Rows) -> bool:
        return rows in self.collections or rows in self.attempt.touches

    def release(self) -> None:
        """Let on-demand collections drop the rows that only this write needed."""
        while self._held:
            rows, keys = self._held.pop()
            rows.release(keys)

    def progress(self) -> asyncio.Future[None]:
        """A future for the next time that this write is decided or settled."""
        waiter = self.ledger.loop.create_future()
        self._waiters.append(waiter)
        return waiter

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    async def until_decided(self) -> None:
        while self.phase != "decided":
            await self.progress()

    def log_failure(self) -> None:
        if self.settled and self.error is not None and not (self.heard or self.logged):
            self.logged = True
            log.error("a write failed, and nothing awaited it: %s", self.error, exc_info=self.error)

    def _answers_for(self, rows: Rows) -> bool:
        return self.handler is not None and (self.owner is None or self.owner is rows)


class Write(Generic[T_co]):
    """A write that is under way. Await it, any number of times, for its outcome.

    Success means that it is committed, and failure that nothing was stored. Cancelling an await
    does not cancel the write.
    """

    __slots__ = ("__weakref__", "_op", "_part")

    def __init__(self, op: Op, part: tuple[Attempt, int, object] | None = None) -> None:
        self._op = op
        self._part = part
        """For a write inside a transaction: the run that made it, its position and its label."""

    def __await__(self) -> Generator[Any, None, T_co]:
        op = self._op
        if not op.settled or op.ledger.reloads:
            op.ledger.check_wait(op)
            op.awaited_by.append(waiter := handling.get())
            try:
                while not op.settled:
                    yield from op.progress()
                if op.ledger.reloads:
                    yield from op.ledger.until_reloaded().__await__()
            finally:
                op.awaited_by.remove(waiter)
        if op.error is not None:
            op.ledger.hear_failure(op)
            raise op.error
        result: T_co = self._outcome()()
        return result

    def __del__(self) -> None:
        if self._part is None:
            self._op.dropped = True
            self._op.log_failure()

    def __repr__(self) -> str:
        op = self._op
        state = "pending" if not op.settled else "done" if op.error is None else "failed"
        return f"<Write {state} on {', '.join(repr(rows.name) for rows in op.collections)}>"

    def _outcome(self) -> Outcome:
        final = self._op.attempt
        if self._part is None:
            return final.outcome
        attempt, position, label = self._part
        # If the transaction ran again, the same write is the one with this label and ordinal.
        ordinal = sum(made is not None and made[0] == label for made in attempt.inner[:position])
        same = [made[1] for made in final.inner if made is not None and made[0] == label]
        if attempt.inner[position] is None or ordinal >= len(same):
            raise ConflictError("the transaction committed without this write: it was undone there")
        return same[ordinal]
