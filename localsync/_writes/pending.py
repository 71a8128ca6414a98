"""A write from its call to its outcome, and every way in which it can move on.

    deciding   its handler has not approved it, or has yet to be asked
    approved   it waits behind an undecided write to one of its collections
    admitted   it is in the commit queue, and will finish even if the connection closes
    sent       it is in storage's hands
    decided    it is stored or has failed, but its caller waits for its handler to end
    settled    its caller can have the outcome

A write with no handler starts as approved. Only the `WriteQueue` moves a write, and a move that the
table lacks is a fault.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextvars import Context, copy_context
from typing import Literal, TypeAlias

from localsync._operations.running import Running
from localsync._operations.running import running as running_here
from localsync._state.collection import AnyHandler, CollectionState
from localsync._state.publisher import Publisher
from localsync._storage.replicated.outbox import Ticket
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes.inquiry import Inquiry
from localsync._writes.prediction import Prediction, Work
from localsync._writes.review import Review

Phase: TypeAlias = Literal["deciding", "approved", "admitted", "sent", "decided", "settled"]
Move: TypeAlias = Literal["approve", "admit", "send", "take back", "decide", "settle"]

TRANSITIONS: dict[Phase, dict[Move, Phase]] = {
    "deciding": {"approve": "approved", "decide": "decided"},
    "approved": {"admit": "admitted", "decide": "decided"},
    "admitted": {"send": "sent", "decide": "decided"},
    "sent": {"take back": "admitted", "decide": "decided"},
    "decided": {"settle": "settled"},
    "settled": {},
}

NOT_ADMITTED: tuple[Phase, ...] = ("deciding", "approved")
DECIDED: tuple[Phase, ...] = ("decided", "settled")

_NO_CONTEXT = Context()


running: Running[PendingWrite] = running_here


class PendingWrite:
    prediction: Prediction
    """Its latest run."""
    ticket: Ticket | None = None
    """Once it is stored, if it wrote to a replicated store."""
    inquiry: Inquiry | None = None
    """Once it has queried an on-demand collection."""

    def __init__(
        self,
        publisher: Publisher,
        serial: int,
        order: int,
        work: Work,
        owner: CollectionState | None,
        handler: AnyHandler | None,
        replacement: Mapping[Key, Record] | None,
    ) -> None:
        self.publisher = publisher
        """Which stands for its connection."""
        self.serial = serial
        """Its place in call order."""
        self.order = order
        """Its place in commit order, as far as that is known."""
        self.owner = owner
        """The collection that it was called on; None for a transaction."""
        self.handler = handler
        self.replacement = replacement
        """The whole new content of its store, for a `clear` or a `replace`."""

        # What the queue sets, as the write moves
        self.phase: Phase = "approved" if handler is None else "deciding"
        self.collections: tuple[CollectionState, ...] = ()
        """Those that its first run read or wrote, which it keeps its order in."""
        self.error: BaseException | None = None
        """Why it failed, once it is decided."""

        # Where it has a handler
        self.review: Review | None = None
        """From when the handler is asked."""
        self.handler_task: asyncio.Task[None] | None = None
        """Until the handler ends, or no one is to wait for it any more."""
        self.handler_error: BaseException | None = None
        """What the handler raised when the write was admitted already."""

        # Its caller
        self.awaits = 0
        """How many are under way."""
        self.caller: Literal["holding", "gone", "told"] = "holding"
        """Whether a failure can still reach the caller, cannot, or has been reported."""

        self._work = work
        self._runs = 0
        self._context = copy_context()
        self._held: tuple[tuple[CollectionState, list[Key]], ...] = ()
        self._waiters: list[asyncio.Future[None]] = []

    def is_settled(self) -> bool:
        return self.phase == "settled"

    def move(self, move: Move) -> None:
        self.phase = TRANSITIONS[self.phase][move]

    def run(self) -> Prediction:
        """Run its function on what lies beneath its order. The result is yet to be laid."""
        prediction = self.prediction = Prediction(self.order, self._runs)
        outer = running.write
        running.write = self
        try:
            if self._runs == 0:
                prediction.run(self._work, self.owner)
            else:  # with the caller's context variables, such as its rounding of decimals
                self._context.copy().run(prediction.run, self._work, self.owner)
        finally:
            running.write = outer
        self._runs += 1
        if self.handler is not None:  # it is asked only about changes that it can see
            prediction.drop_reorderings()
        for state, touch in prediction.touches.items():
            if state.on_demand:
                state.rows.hold(touch.reads)
                self._held += ((state, list(touch.reads)),)
            if state.on_write is not None and touch.writes and not self._answers_for(state):
                prediction.fail(_lacks_a_handler(state))
        return prediction

    def uses(self, state: CollectionState) -> bool:
        if self.review is not None and state in self.review.proposed.touches:
            return True
        return state in self.collections or state in self.prediction.touches

    def release(self) -> None:
        """It will not run again, so let go of the rows and the context that its runs needed.

        The context of a write made by a handler names the handler's write, and so on without end.
        """
        self._context = _NO_CONTEXT
        held, self._held = self._held, ()
        for state, keys in held:
            state.rows.release(keys)
        if self.inquiry is not None:
            self.inquiry.release()

    def progress(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """A future for the next time that it is decided or settled."""
        waiter = loop.create_future()
        self._waiters.append(waiter)
        return waiter

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    async def until_decided(self) -> None:
        while self.phase not in DECIDED:
            await self.progress(asyncio.get_running_loop())

    def _answers_for(self, state: CollectionState) -> bool:
        """Whether its handler may stand in for this collection's."""
        if self.prediction.journal.resend is not None:
            return True  # that had its say when the write was first made
        return self.handler is not None and (self.owner is None or self.owner is state)


def _lacks_a_handler(state: CollectionState) -> ValueError:
    return ValueError(
        f"collection {state.name!r} has an on_write handler, so a transaction that changes it "
        "needs an on_write of its own"
    )
