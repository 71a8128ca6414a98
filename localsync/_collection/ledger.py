"""The pending writes of one connection, in order, and the publishing of what they change.

Everything here is decided synchronously. A subclass does the storing: it is told when writes are
admitted, takes them with `next_batch`, and reports with `commit` or `withdraw`.
"""

import asyncio
import contextvars
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from localsync._collection.attempt import Needs, running
from localsync._collection.dispatch import dispatcher
from localsync._collection.handlers import Handler, decide
from localsync._collection.operations import Function
from localsync._collection.replay import Batch, combine, replay
from localsync._collection.rows import Rows
from localsync._collection.writes import Op, Write, handling
from localsync._errors import ConnectionClosedError, WrongContextError
from localsync._values.keys import Key
from localsync._values.records import Record

_KEPT_FAILURES = 100  # for a program that never flushes; the others are logged all the same


class Ledger(ABC):
    loop: asyncio.AbstractEventLoop
    commits = True
    """False where a source owns the rows, and a write only shows while its handler runs."""
    retries = True
    """Whether `preload` starts a failed load again."""

    def __init__(self) -> None:
        self.stores: dict[str, Rows] = {}
        self.changed: dict[Rows, None] = {}
        self.closed: Callable[[], ConnectionClosedError] | None = None
        self.admitted: deque[Op] = deque()
        self._waiting: dict[Op, None] = {}
        self._unsettled: dict[Op, None] = {}
        self._failures: dict[Op, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.reloads: set[asyncio.Task[None]] = set()
        """Live queries that are reading storage again, and lag until they have."""

    @abstractmethod
    def commit_soon(self) -> None:
        """Writes were admitted."""

    @abstractmethod
    async def load(self, rows: Rows) -> None:
        """Feed a collection, and make it ready."""

    @abstractmethod
    async def refresh(self, needs: Needs, then: Callable[[], object] | None = None) -> None:
        """Catch up, bring in what is needed, call `then` while it is all there, and publish."""

    @abstractmethod
    async def export(self, rows: Rows) -> Mapping[Key, Record | None]:
        """The committed rows."""

    def check_process(self) -> None:  # noqa: B027
        """Raise in a forked child, if a fork breaks this kind of ledger."""

    def check_open(self) -> None:
        self.check_context()
        if self.closed is not None:
            raise self.closed()

    def check_context(self) -> None:
        self.check_process()
        if asyncio._get_running_loop() is not self.loop:
            raise WrongContextError(
                "this belongs to another thread or event loop; open a connection in each loop, "
                "or hand the work over with asyncio.run_coroutine_threadsafe"
            )

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def reload(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(coroutine, context=contextvars.Context())
        self.reloads.add(task)
        task.add_done_callback(self.reloads.discard)
        return task

    async def until_reloaded(self) -> None:
        if self.reloads:
            await asyncio.wait(self.reloads)

    def publish(self) -> None:
        """Bring every live query up to date, and only then call the listeners."""
        if running.attempt is not None:
            return
        changed = list(self.changed)
        self.changed.clear()
        for rows in list(filter(Rows.announce, changed)):
            rows.view.settle()
        dispatcher.drain()

    # From the call to the commit queue

    def submit(
        self,
        function: Function,
        owner: Rows | None,
        handler: Handler | None,
        label: object = None,
        *,
        replacement: Mapping[Key, Record] | None = None,
        overtake: bool = False,
    ) -> Write[Any]:
        """Predict a write, show it, and set it on its way. Inside a transaction, just run it."""
        if running.attempt is not None:
            return self._join(function, owner, handler, label)
        self.check_open() if owner is None else owner.check_open()
        op = Op(self, function, owner, handler)
        op.replacement = replacement
        attempt = op.run()
        if attempt.error is not None and not isinstance(attempt.error, Exception):
            op.release()
            raise attempt.error
        attempt.cover()
        op.collections = tuple(attempt.touches)
        self._unsettled[op] = None
        behind = self._waiting and any(rows.waiting for rows in op.collections)
        if handler is None and (overtake or not behind):
            self._admit(op)
        else:
            self._waiting[op] = None
            for rows in op.collections:
                rows.waiting[op] = None
            if handler is None:
                op.phase = "approved"
            else:
                op.task = self.spawn(decide(op, handler))
        self.publish()
        return Write(op)

    def _join(
        self, function: Function, owner: Rows | None, handler: Handler | None, label: object
    ) -> Write[Any]:
        attempt = running.attempt
        assert attempt is not None
        if attempt.op.ledger is not self:
            raise ValueError(
                "a transaction cannot write to a memory collection or through another connection, "
                "since that could not be undone with it; make that write after the transaction"
            )
        if owner is not None:
            outcome = function(attempt)
        elif handler is None or handler == attempt.op.handler:
            with attempt.savepoint():
                outcome = function(attempt)
        else:
            raise ValueError("a nested transaction joins the outer one; give on_write to that one")
        label = owner, label
        attempt.inner.append((label, outcome))
        return Write(attempt.op, (attempt, len(attempt.inner) - 1, label))

    def approve(self, op: Op) -> None:
        if op.phase == "deciding" and self.commits:
            op.phase = "approved"
            self._admit_ready([op])

    def _admit_ready(self, candidates: Iterable[Op]) -> None:
        """Admit the approved writes that are first in line in all their collections."""
        line = deque(candidates)
        while line and self.closed is None:
            op = line.popleft()
            if op.phase == "approved" and all(next(iter(r.waiting)) is op for r in op.collections):
                line += self._stop_waiting(op)
                self._admit(op)

    def _stop_waiting(self, op: Op) -> list[Op]:
        """Take a write out of its lines, and give those that are first in them now."""
        del self._waiting[op]
        for rows in op.collections:
            del rows.waiting[op]
        return [next(iter(rows.waiting)) for rows in op.collections if rows.waiting]

    def _admit(self, op: Op) -> None:
        op.phase = "admitted"
        self.admitted.append(op)
        self.commit_soon()

    def ahead_of(self, op: Op) -> Op | None:
        """An undecided write that comes before this one in a collection that it uses."""
        for other in itertools.chain(self.admitted, self._waiting):
            if other is op:
                break
            if any(rows in op.attempt.touches for rows in other.attempt.touches):
                return other
        return None

    def revalidate(self, op: Op) -> None:
        if op.phase != "decided" and not combine([op]).sound:
            self._replay(check={op})

    # From the commit queue to the outcome

    def next_batch(self, limit: int | None = None) -> Batch:
        """The first admitted writes, run again where stale. A replacement commits alone."""
        ops = list(itertools.islice(self.admitted, limit))
        cut = next((i for i, op in enumerate(ops) if op.replacement is not None), len(ops))
        del ops[cut or 1 :]
        batch = combine(ops)
        if not batch.sound:
            self._replay(check=set(ops))
            batch = combine(ops)
        for op in ops:
            op.phase = "sent"
        return batch

    def commit(self, batch: Batch, *, seen: bool = False) -> None:
        """A batch is stored. It was `seen` if a catch-up has brought its rows in already."""
        for rows, effect in batch.effects.items():
            if effect.writes and not seen:
                undisturbed = rows.committed_state == effect.base
                rows.receive(effect.writes, own=True)
                rows.move_on(effect.state if undisturbed else None)
        for op in batch.ops:
            self.admitted.popleft()
            op.attempt.uncover()
            self._decide(op, op.attempt.error)

    def withdraw(self, ops: list[Op], error: BaseException | None) -> None:
        """These store nothing. Their effects leave the view, and the writes built on them."""
        freed = []
        for op in ops:
            if op in self._waiting:
                freed += self._stop_waiting(op)
            else:
                self.admitted.remove(op)
        attempts = [op.attempt for op in ops if op.attempt.changed]
        for op in ops:
            self._decide(op, error)
        if attempts:
            self._replay(withdrawn=attempts if error else ())
        self._admit_ready(freed)
        self.publish()

    def handler_ended(self, op: Op) -> None:
        if op.phase == "deciding":
            self.withdraw([op], None)
        elif op.phase == "decided":
            self._settle(op)

    def _replay(self, **what: Any) -> None:
        replay(list(self.stores.values()), [*self.admitted, *self._waiting], **what)

    def _decide(self, op: Op, error: BaseException | None) -> None:
        op.phase, op.error = "decided", error
        op.release()
        if op.handler_running:
            op.wake()
        else:
            self._settle(op)

    def _settle(self, op: Op) -> None:
        if op.settled:
            return
        op.settled = True
        del self._unsettled[op]
        if op.error is not None:
            if op.dropped:
                op.log_failure()
            if not op.dropped or len(self._failures) < _KEPT_FAILURES:
                self._failures[op] = None
        op.wake()

    # Waiting, and the end

    def hear_failure(self, op: Op) -> None:
        op.heard = True
        self._failures.pop(op, None)

    def check_wait(self, op: Op) -> None:
        """Refuse to let a handler wait for a write that waits for the handler."""
        self.check_context()
        mine = handling.get()
        if mine is not None and op in _held_up_by(mine):
            raise RuntimeError(
                "a handler cannot wait for its own write (as flush does), or for one behind "
                "it: they wait for the handler; use `await proposal.accept()`, or do not wait"
            )

    def behind(self, op: Op) -> list[Op]:
        """The writes that cannot be admitted until this one's handler has decided."""
        found = []
        if op.phase == "deciding":
            lines = set(op.collections)
            for other in itertools.dropwhile(lambda other: other is not op, self._waiting):
                if other is not op and not lines.isdisjoint(other.collections):
                    found.append(other)
                    lines.update(other.collections)
        return found

    async def until_settled(self, rows: Rows | None = None) -> None:
        """Wait for the writes made so far, or until none uses `rows`: a rerun may come to."""
        while ops := [op for op in self._unsettled if rows is None or op.uses(rows)]:
            if (mine := handling.get()) in ops:
                self.check_wait(mine)
            for op in ops:
                while not op.settled:
                    await op.progress()
            if rows is None:
                return

    async def flush(self) -> None:
        self.check_context()
        await self.until_settled()
        await self.until_reloaded()
        failed = [op for op in list(self._failures) if not op.awaited_by]
        for op in failed:
            op.log_failure()
            del self._failures[op]
        if failed and failed[0].error is not None:
            raise failed[0].error

    def close(self, closed: Callable[[], ConnectionClosedError]) -> None:
        """Stop admitting, before anyone hears of it. What is admitted goes on to its outcome."""
        self.closed = closed
        for rows in self.stores.values():
            rows.freeze()
            rows.happen("disconnect", closed())
        waiting = list(self._waiting)
        for op in waiting:
            op.handler_running = False  # its caller does not wait for a handler that lingers
            if op.task is not None:
                op.task.cancel()
        self.withdraw(waiting, closed())

    def stream_error(self) -> Exception | None:
        """What streams raise when they end: nothing, unless the closure came from outside."""
        error = self.closed and self.closed()
        return error if error and error.reason != "explicit" else None


def _held_up_by(first: Op) -> set[Op]:
    """The writes that wait for this one's handler, directly or through other handlers."""
    held: set[Op] = set()
    handlers = deque([first])
    while handlers:
        op = handlers.popleft()
        if op.handler_running and op not in held:
            for other in op, *op.ledger.behind(op):
                if other not in held:
                    held.add(other)
                    handlers += filter(None, other.awaited_by)
    return held
