"""The pending writes of one connection, from their calls to their outcomes.

Every method runs inside an event and none awaits, so closure is a moment that no write slips past.
The queue stores nothing itself. It tells its backend when writes are admitted; the backend takes a
batch with `dispatch`, and reports with `commit`, `take_back` or `withdraw`.

Each undecided write has an *order*, by which its layers lie on its collections: the admitted ones
in the order of their admission, and above them the others in the order of their calls.
"""

import asyncio
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import copy_context

from localsync._errors import AlreadyCommittedError, LocalSyncError
from localsync._operations.rows import Put
from localsync._state.closure import Closure
from localsync._state.collection import AnyHandler, CollectionState
from localsync._state.overlay import TOP
from localsync._state.publisher import Publisher
from localsync._storage.replicated.outbox import NothingSent
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes import riders
from localsync._writes.batch import Batch, next_to_share_a_commit
from localsync._writes.failures import Failures
from localsync._writes.lines import Lines
from localsync._writes.pending import DECIDED, NOT_ADMITTED, NOT_RUN, PendingWrite, Phase
from localsync._writes.prediction import Work
from localsync._writes.rebase import Rebase, is_stale

_NOT_ADMITTED_FROM = TOP // 2


class WriteQueue:
    def __init__(
        self, publisher: Publisher, closure: Closure, commit_soon: Callable[[], None] | None
    ) -> None:
        """With no `commit_soon` nothing is stored, and a write shows until its handler ends."""
        self._publisher = publisher
        self._closure = closure
        self._commit_soon = commit_soon
        self.stores_writes = commit_soon is not None
        self._next_number = itertools.count(1).__next__
        self._by_order: dict[int, PendingWrite] = {}
        """The undecided writes."""
        self.admitted: deque[PendingWrite] = deque()
        """The commit queue. The writes that are sent stay at its front until they are decided."""
        self._leads: set[PendingWrite] = set()
        """The writes that have riders."""
        self.lines = Lines()
        self.unsettled: dict[PendingWrite, None] = {}
        self.failures = Failures()

    # From the call to the commit queue

    def add(
        self,
        work: Work,
        owner: CollectionState | None,
        handler: AnyHandler | None,
        replacement: Mapping[Key, Record] | None,
        *,
        overtake: bool,
    ) -> PendingWrite:
        """Predict a write, show it, and admit it or put it in line.

        One that is interrupted, as by Ctrl-C, or is too large ever to be sent to a server, is left
        out, and comes back with that as its error.
        """
        serial = self._next_number()
        order = _NOT_ADMITTED_FROM + serial
        phase: Phase = "approved" if handler is None else "deciding"
        write = PendingWrite(self._publisher, serial, order, work, owner, phase, NOT_RUN)
        write.handler, write.replacement, write.context = handler, replacement, copy_context()
        prediction = write.run()
        error = prediction.error
        is_interrupted = error is not None and not isinstance(error, Exception)
        if is_interrupted or prediction.fail_if_too_large_to_send():
            write.release()
            write.error = prediction.error
            write.move("decide")
            write.move("settle")  # for the writes that were made inside it
            return write
        write.collections = tuple(prediction.touches)
        self.unsettled[write] = None
        must_wait = not overtake and self.lines.would_wait(write)
        if handler is None and not must_wait:
            self._admit(write)
        else:
            self._by_order[write.order] = write
            self.lines.join(write)
        prediction.lay(write.order)
        return write

    def add_put(self, state: CollectionState, put: Put) -> PendingWrite | None:
        """The same at less cost, as a rider or a lead. None if it can be neither."""
        if self.lines.waiting or not self.stores_writes:
            return None
        old = state.rows.beneath(TOP, put.key)
        if not riders.is_simple(state, put, old):
            return None
        serial = self._next_number()
        if self.admitted:
            lead = self.admitted[-1]
            rider = riders.ride(lead, state, put, old, serial)
            if rider is not None:
                self.unsettled[rider] = None
                self._leads.add(lead)
                return rider
        lead = riders.new_lead(state, put, old, serial)
        self.unsettled[lead] = None
        self._admit(lead)
        lead.prediction.lay(lead.order)
        return lead

    def ahead_of(self, write: PendingWrite) -> PendingWrite | None:
        """An undecided write that comes just before this one in a collection that it uses."""
        for state in write.prediction.touches:
            layer = state.rows.overlay.last_before(write.order)
            if layer is not None:
                return self._by_order[layer.order]
        return None

    def revalidate(self, write: PendingWrite) -> None:
        """Run a write again if it is stale, before its handler is asked."""

        def fingerprint_beneath(state: CollectionState) -> int:
            return state.rows.fingerprint_beneath(write.prediction.touches[state])

        if write.phase == "deciding" and is_stale(write, fingerprint_beneath):
            rebase = self._rebase()
            rebase.rerun(write, vet=True)
            rebase.finish()

    def approve(self, write: PendingWrite) -> None:
        if write.phase == "deciding" and self.stores_writes:
            write.move("approve")
            self._admit_those_ready([write])

    def handler_ended(self, write: PendingWrite) -> None:
        """The handler returned or raised; or it was never asked, as the write changes nothing."""
        if write.phase not in NOT_ADMITTED:  # it finishes, whatever its handler does
            if write.phase == "decided":
                self._settle(write)
        elif write.handler_error is not None:
            self.withdraw([write], _as_failure(write.handler_error))
        elif write.review is None:
            write.ticket = _nothing_sent(write)
            self.withdraw([write], write.prediction.error)
        elif self.stores_writes:
            self.approve(write)
        else:
            self.withdraw([write], None)
            # What it approved is all that happened.
            write.prediction, write.outcome = write.review.proposed, write.review.outcome

    def _admit_those_ready(self, candidates: Iterable[PendingWrite]) -> None:
        """Admit the approved writes that are first in line in all their collections."""
        waiting = deque(candidates)
        while waiting and self._closure.reason is None:
            write = waiting.popleft()
            if write.phase == "approved" and self.lines.is_first(write):
                waiting += self.lines.leave(write)
                del self._by_order[write.order]
                self._admit(write)
                write.prediction.move(write.order)

    def _admit(self, write: PendingWrite) -> None:
        assert self._commit_soon is not None
        write.move("admit")
        write.order = self._next_number()
        self._by_order[write.order] = write
        self.admitted.append(write)
        self._commit_soon()

    # From the commit queue to the outcome

    def dispatch(
        self, store: Callable[[Batch], None], limit: int | None = None, deadline: float = math.inf
    ) -> None:
        """Hand the first admitted writes to `store`, having run the stale ones again.

        The batch ends early rather than rerun another after the deadline, a `time.monotonic()`.
        """
        if limit is not None:  # which counts each write, so none may be hidden in another
            self._have_riders_get_off()
        batch = Batch()
        rebase = None
        for write in next_to_share_a_commit(itertools.islice(self.admitted, limit)):
            if is_stale(write, batch.fingerprint):
                if self._leads:  # none has run again yet, since that has them get off
                    self.take_back(batch)
                    self.dispatch(store, limit, deadline)
                    return
                if batch.writes and time.monotonic() > deadline:
                    break
                rebase = rebase or self._rebase()
                rebase.rerun(write, vet=True)
            write.move("send")
            batch.add(write)
            if batch.is_full:
                break
        others_are_pending = len(self._by_order) > len(batch.writes)
        store(batch)
        # Only now, as storage may have been holding its lock for the batch.
        if rebase is not None and others_are_pending:
            rebase.finish(deadline)

    def take_back(self, batch: Batch) -> None:
        """It was not stored, and is to be tried again."""
        for write in batch.writes:
            write.move("take back")
        self._have_riders_get_off()

    def commit(self, batch: Batch, *, overtaken: bool = False) -> None:
        """It is stored. If it was `overtaken`, newer news has brought its rows in already."""
        for write in batch.writes:  # first, so that no fault below can make them seem failed
            self._decide(write, write.prediction.error)
            self.admitted.popleft()
        for state, effect in batch.effects.items():
            if overtaken:
                for layer in effect.layers:
                    state.rows.lift(layer)
            else:
                extents = state.rows.cache.extents
                count = extents.count
                state.rows.commit(effect.layers, effect.writes)
                if count is not None:
                    extents.note_count(count + effect.growth)
        for write in batch.writes:
            self._conclude(write)

    def withdraw(self, writes: Sequence[PendingWrite], error: BaseException | None) -> None:
        """These store nothing. Their effects leave the view, and the writes built on them."""
        now_first = []
        for write in writes:
            if write.phase in NOT_ADMITTED:
                now_first += self.lines.leave(write)
            else:
                self.admitted.remove(write)
            self._decide(write, error)
            write.prediction.lift()
        if error is not None:
            rebase = self._rebase()
            for write in writes:
                rebase.note_failure(write)
            rebase.finish()
        for write in writes:
            self._conclude(write)
        self._admit_those_ready(now_first)

    def _rebase(self) -> Rebase:
        self._have_riders_get_off()
        return Rebase(self._by_order)

    def _have_riders_get_off(self) -> None:
        """Those of a write that is sent stay with it, as it does not run again."""
        leads = {lead for lead in self._leads if lead.phase == "admitted"}
        self._leads -= leads
        tail = []  # of the queue, from the first of those on
        while leads:
            tail.append(self.admitted.pop())
            leads.discard(tail[-1])
        for write in reversed(tail):
            self.admitted.append(write)
            for rider in riders.get_off(write):
                rider.move("get off")
                self._by_order[rider.order] = rider
                self.admitted.append(rider)

    def _decide(self, write: PendingWrite, error: BaseException | None) -> None:
        write.error = error  # first, so that no fault can leave it decided as stored
        write.move("decide")
        del self._by_order[write.order]

    def _conclude(self, write: PendingWrite) -> None:
        """Its outcome shows in the rows now."""
        write.release()
        if write.handler_task is None:
            self._settle(write)
        else:
            write.wake()

    def _settle(self, write: PendingWrite) -> None:
        """It stays among the unsettled until it is woken, so `abandon` can make up for a fault."""
        if write.error is None and write.handler_error is not None:
            write.error = _as_late_failure(write.handler_error)
        write.move("settle")
        write.wake()
        if write.error is not None:
            self.failures.add(write)
        del self.unsettled[write]
        if write.riders:
            self._settle_riders(write)

    def _settle_riders(self, lead: PendingWrite) -> None:
        self._leads.discard(lead)
        for rider in lead.riders or ():
            rider.error = lead.error  # first, so that no fault can leave it settled as stored
            self._settle(rider)
            rider.lead = None  # last, as `abandon` would need it
        riders.let_go(lead)

    # The end

    def refuse_those_not_admitted(self, error: Exception) -> None:
        """The connection has closed. What is admitted goes on to its outcome."""
        writes = list(self.lines.waiting)
        for write in writes:
            _cancel_handler(write)
        self.withdraw(writes, error)

    def abandon(
        self,
        error: Exception,
        *,
        stored: Collection[PendingWrite] = (),
        in_storage: Collection[PendingWrite] = (),
    ) -> None:
        """After a fault: fail all that is not `stored`, or `in_storage` and yet to be reported.

        The fault may have come in the middle of any method here. So this runs nothing again, goes
        by each write's phase alone, and gives out the outcomes before it touches any row.
        """
        stored, spared = set(stored), set(in_storage)
        writes = [write for write in self.unsettled if (write.lead or write) not in spared]
        self.admitted = deque(in_storage)
        self._leads = set()
        self._by_order = {write.order: write for write in in_storage}
        for write in writes:
            if write.phase in NOT_ADMITTED:
                _cancel_handler(write)
            if write.phase not in DECIDED:
                write.move("decide")
                if write.lead is not None:  # which came before it, and has its outcome
                    write.error = write.lead.error
                else:
                    write.error = write.prediction.error if write in stored else error
            write.riders = None
            if write.handler_task is None:
                self._settle(write)
            write.wake()
        self.lines = Lines()
        for write in writes:
            for state, touch in write.prediction.touches.items():
                state.rows.salvage(touch, stored=write.error is None)


def _nothing_sent(write: PendingWrite) -> NothingSent | None:
    """For a write that changes nothing, and so never reaches storage, which gives other tickets."""
    for state in write.prediction.touches:
        if state.replication is not None:
            now = state.replication
            return NothingSent(now.origin, now.settled, now.last)
    return None


def _cancel_handler(write: PendingWrite) -> None:
    """Its caller does not wait for a handler that lingers after this."""
    if write.handler_task is not None:
        write.handler_task.cancel()
        write.handler_task = None


def _as_failure(error: BaseException) -> BaseException:
    """A `CancelledError` would end the caller's task as if that had been cancelled."""
    if not isinstance(error, asyncio.CancelledError):
        return error
    failure = LocalSyncError("the handler was cancelled; nothing was stored, so write again")
    failure.__cause__ = error
    return failure


def _as_late_failure(error: BaseException) -> AlreadyCommittedError | None:
    """What the caller of a stored write gets, when its handler ended in this."""
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | SystemExit):
        return None
    failure = AlreadyCommittedError(
        f"the handler raised {error!r} after accepting the write, which is stored"
    )
    failure.__cause__ = error
    return failure
