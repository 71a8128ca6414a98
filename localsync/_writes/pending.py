"""A write from its call to its outcome, and every way in which it can move on.

    deciding   its handler has not approved it, or has yet to be asked
    approved   it waits behind an undecided write to one of its collections
    admitted   it is in the commit queue, and will finish even if the connection closes
    riding     it is admitted as a part of an earlier write, which moves for it (`riders.py`)
    sent       it is in storage's hands
    decided    it is stored or has failed, but its caller waits for its handler to end
    settled    its caller can have the outcome

A write with no handler starts as approved, or as riding. Only the `WriteQueue` moves a write, and a
move that the table lacks is a fault.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextvars import Context
from typing import Literal, TypeAlias

import msgspec

from localsync._operations.running import Running
from localsync._operations.running import running as running_here
from localsync._operations.store import Outcome, no_result
from localsync._state.collection import AnyHandler, CollectionState
from localsync._state.publisher import Publisher
from localsync._storage.replicated.outbox import Ticket
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes.inquiry import Inquiry
from localsync._writes.prediction import Prediction, Work
from localsync._writes.review import Review

Phase: TypeAlias = Literal[
    "deciding", "approved", "admitted", "riding", "sent", "decided", "settled"
]
Move: TypeAlias = Literal["approve", "admit", "get off", "send", "take back", "decide", "settle"]

TRANSITIONS: dict[Phase, dict[Move, Phase]] = {
    "deciding": {"approve": "approved", "decide": "decided"},
    "approved": {"admit": "admitted", "decide": "decided"},
    "admitted": {"send": "sent", "decide": "decided"},
    "riding": {"get off": "admitted", "decide": "decided", "settle": "settled"},
    "sent": {"take back": "admitted", "decide": "decided"},
    "decided": {"settle": "settled"},
    "settled": {"settle": "settled"},  # again, after a fault in the middle of settling
}

NOT_ADMITTED: tuple[Phase, ...] = ("deciding", "approved")
DECIDED: tuple[Phase, ...] = ("decided", "settled")

_NO_CONTEXT = Context()
NOT_RUN = Prediction(0, run_number=-1)


running: Running[PendingWrite] = running_here


class PendingWrite(msgspec.Struct, eq=False, weakref=True):
    """A `Struct`, since that fills in its defaults several times as fast as an `__init__` would."""

    publisher: Publisher
    """Which stands for its connection."""
    serial: int
    """Its place in call order."""
    order: int
    """Its place in commit order, as far as that is known."""
    work: Work
    owner: CollectionState | None
    """The collection that it was called on; None for a transaction."""

    # What changes as it moves
    phase: Phase
    prediction: Prediction
    """Its latest run."""
    outcome: Outcome = no_result
    """What that run gave."""
    collections: tuple[CollectionState, ...] = ()
    """Those that its first run read or wrote, which it keeps its order in."""
    lead: PendingWrite | None = None
    """The write that it is riding with."""
    riders: list[PendingWrite] | None = None
    """Those that ride with it. None if none may."""
    error: BaseException | None = None
    """Why it failed, once it is decided."""
    ticket: Ticket | None = None
    """Once it is stored, if it wrote to a replicated store."""
    inquiry: Inquiry | None = None
    """Once it has queried an on-demand collection."""

    replacement: Mapping[Key, Record] | None = None
    """The whole new content of its store, for a `clear` or a `replace`."""
    context: Context = _NO_CONTEXT
    """Its caller's, for a rerun, which must have the same rounding of decimals and the like."""

    # Where it has a handler
    handler: AnyHandler | None = None
    review: Review | None = None
    """From when the handler is asked."""
    handler_task: asyncio.Task[None] | None = None
    """Until the handler ends, or no one is to wait for it any more."""
    handler_error: BaseException | None = None
    """What the handler raised when the write was admitted already."""

    # Its caller
    awaits: int = 0
    """How many are under way."""
    caller: Literal["holding", "gone", "told"] = "holding"
    """Whether a failure can still reach the caller, cannot, or has been reported."""

    _held: tuple[tuple[CollectionState, list[Key]], ...] = ()
    _waiters: list[asyncio.Future[None]] = []

    def __repr__(self) -> str:
        return f"<write {self.serial}, {self.phase}>"

    def move(self, move: Move) -> None:
        self.phase = TRANSITIONS[self.phase][move]

    def run(self) -> Prediction:
        """Run its function on what lies beneath its order. The result is yet to be laid."""
        is_first = self.prediction is NOT_RUN
        prediction = self.prediction = Prediction(self.order, self.prediction.run_number + 1)
        self.riders = None  # any have got off, and no more may join
        outer = running.write
        running.write = self
        try:
            if is_first:
                self.outcome = prediction.run(self.work, self.owner)
            else:
                self.outcome = self.context.copy().run(prediction.run, self.work, self.owner)
        finally:
            running.write = outer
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
        self.context = _NO_CONTEXT
        held, self._held = self._held, ()
        for state, keys in held:
            state.rows.release(keys)
        if self.inquiry is not None:
            self.inquiry.release()

    def progress(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """A future for the next time that it is decided or settled."""
        waiter: asyncio.Future[None] = asyncio.Future(loop=loop)
        self._waiters.append(waiter)
        return waiter

    def wake(self) -> None:
        for waiter in self._waiters:
            try:  # noqa: SIM105, as `suppress` would add three calls to each write
                waiter.set_result(None)
            except (asyncio.InvalidStateError, RuntimeError):
                pass  # its await was cancelled, or was on a loop that has been closed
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
