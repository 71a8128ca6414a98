"""Where a write enters, and where its caller waits for it."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from localsync._errors import ConflictError
from localsync._operations import rows as operations
from localsync._operations.store import Operation, Outcome
from localsync._query.indexes import AT_ONCE
from localsync._state.backend import Backend
from localsync._state.closure import Closure
from localsync._state.collection import CollectionState, until_queries_are_current
from localsync._state.home import Home
from localsync._state.publisher import Publisher
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes.circles import Wait, handler_waiting, handling
from localsync._writes.handlers import Asking
from localsync._writes.pending import PendingWrite, running
from localsync._writes.prediction import Prediction, Work
from localsync._writes.proposal import Handler
from localsync._writes.queue import WriteQueue
from localsync._writes.touch import Touch


@dataclass(frozen=True, slots=True)
class InnerWrite:
    """A write that was made inside a transaction, and settles with it."""

    outer: PendingWrite
    made_in: Prediction
    position: int
    label: object

    def outcome(self) -> Outcome:
        """If the transaction ran again, the same write is the one with this label and ordinal."""
        ordinal = len(self._alike(self.made_in.inner[: self.position]))
        in_last_run = self._alike(self.outer.prediction.inner)
        if self.made_in.inner[self.position] is None or ordinal >= len(in_last_run):
            raise ConflictError("the transaction committed without this write: it was undone there")
        return in_last_run[ordinal]

    def _alike(self, inner: Iterable[tuple[object, Outcome] | None]) -> list[Outcome]:
        return [outcome for label, outcome in filter(None, inner) if label == self.label]


class Writer:
    def __init__(
        self,
        home: Home,
        closure: Closure,
        publisher: Publisher,
        queue: WriteQueue,
        backend: Backend,
    ) -> None:
        self._home = home
        self._closure = closure
        self._publisher = publisher
        self._queue = queue
        self._backend = backend
        self.failures = queue.failures

    # Starting a write. Inside a transaction, each of these just runs as a part of it.

    def write(
        self, state: CollectionState, operation: Callable[[Touch], Outcome], key: Key = None
    ) -> PendingWrite | InnerWrite:
        self._check_takes_writes(state)
        outer = running.write
        if outer is not None:
            self._check_may_join(outer)
            return _joined(outer, (state, key), operation(outer.prediction.touch(state)))
        state.check_open()
        return self._start(operation, state, state.on_write)

    def put(self, state: CollectionState, put: operations.Put) -> PendingWrite | InnerWrite:
        if state.on_write is None and running.write is None:
            state.check_open()
            with self._publisher:
                write = self._queue.add_put(state, put)
            if write is not None:
                return write
        return self.write(state, put, put.key)

    def replace(
        self, state: CollectionState, records: Mapping[Key, Record]
    ) -> PendingWrite | InnerWrite:
        if running.write is not None:
            return self.write(state, operations.replace_row_by_row(state.codec, records))
        if not self._queue.stores_writes:
            raise ValueError(f"the source of {state.name!r} owns its rows; truncate in a batch")
        state.check_open()
        work = operations.check_replacement(state.codec, records)
        return self._start(work, state, None, records, overtake=True)

    def transaction(
        self, body: Callable[[], Outcome], handler: Handler | None, meta: bytes | None = None
    ) -> PendingWrite | InnerWrite:
        outer = running.write
        if outer is None:
            self._home.check()
            self._closure.check_open()
            return self._start(body if meta is None else _with_meta(body, meta), None, handler)
        self._check_may_join(outer)
        if handler is not None and handler != outer.handler:
            raise ValueError("a nested transaction joins the outer one; give on_write to that one")
        if meta is not None and meta != outer.prediction.journal.meta:
            raise ValueError("a nested transaction joins the outer one; give meta to that one")
        with outer.prediction.savepoint():
            outcome = body()
        return _joined(outer, None, outcome)

    def transaction_on(
        self, state: CollectionState, operation: Operation
    ) -> PendingWrite | InnerWrite:
        """An operation that may read any of a collection's rows, with that collection's handler."""
        if running.write is not None:
            return self.write(state, operation)
        self._check_takes_writes(state)
        state.check_open()
        return self._start(partial(_on, state, operation), None, state.on_write)

    async def visit(self, state: CollectionState) -> None:
        """Commit an empty write to a collection, ahead of its undecided ones."""
        state.check_open()
        write = self._start(operations.visit, state, None, overtake=True)
        write.caller = "told"  # it is no user's write, so `flush` has nothing to say of it
        await write.until_decided()
        if write.error is not None:
            raise write.error

    def _start(
        self,
        work: Work,
        owner: CollectionState | None,
        handler: Handler | None,
        replacement: Mapping[Key, Record] | None = None,
        *,
        overtake: bool = False,
    ) -> PendingWrite:
        with self._publisher:
            write = self._queue.add(work, owner, handler, replacement, overtake=overtake)
            refusal = write.error
            if handler is not None and refusal is None:
                asking = Asking(write, self._queue, self._publisher, self._backend)
                asking.start(self._home, handler)
        if refusal is not None:
            raise refusal
        return write

    def _check_takes_writes(self, state: CollectionState) -> None:
        if state.on_write is None and not self._queue.stores_writes:
            raise ValueError(f"the source of {state.name!r} owns its rows; writes need on_write=")

    def _check_may_join(self, outer: PendingWrite) -> None:
        if outer.publisher is not self._publisher:
            raise ValueError(
                "a transaction cannot write to a memory collection or through another connection, "
                "since that could not be undone with it; make that write after the transaction"
            )

    # Waiting

    def outcome(
        self, write: PendingWrite, inner: InnerWrite | None, handle: object
    ) -> Generator[Any, None, Any]:
        """Once the write has settled, and the live queries on its collections show that.

        The caller's `handle` lives as long as this, so that the write does not count as dropped.
        """
        write.awaits += 1
        try:
            if write.phase != "settled" and handling.get() is None:  # so it is in no circle
                loop = self._home.check()
                yield from write.progress(loop)
            if write.phase != "settled":
                self._home.check()
                yield from self._until_settled([write]).__await__()
            for state, touch in write.prediction.touches.items():
                if len(touch.writes) > AT_ONCE or write.replacement or state.audience.lagging:
                    yield from self._until_shown(write).__await__()
                    break
        finally:
            write.awaits -= 1
        if write.error is not None:
            self.failures.hear(write)
            raise write.error
        result = write.outcome if inner is None else inner.outcome()
        return result()

    async def _until_shown(self, write: PendingWrite) -> None:
        touches = write.prediction.touches
        for state, touch in touches.items():
            # A small write leaves no index behind, and does not wait for what others left.
            if len(touch.writes) > AT_ONCE or write.replacement:
                await state.indexer.wait()
        if any(state.audience.lagging for state in touches):
            self._home.check()
            await until_queries_are_current(touches)

    async def until_all_settled(self) -> None:
        """The writes made so far."""
        await self._until_settled(list(self._queue.unsettled))

    async def until_unused(self, state: CollectionState) -> None:
        """Until no write uses a collection. Meanwhile, a rerun may come to."""
        while writes := [write for write in self._queue.unsettled if write.uses(state)]:
            await self._until_settled(writes)

    def describe_unsettled(self) -> str:
        """What the unsettled writes are waiting for."""
        reasons = Counter(map(_what_it_waits_for, self._queue.unsettled))
        return "; ".join(f"{count} for {reason}" for reason, count in reasons.items())

    async def _until_settled(self, writes: Sequence[PendingWrite]) -> None:
        mine = handling.get()
        wait = Wait(writes, self._queue.lines)
        with nullcontext() if mine is None else handler_waiting(mine, wait):
            for write in writes:
                while write.phase != "settled":
                    await write.progress(self._home.loop)


def _on(state: CollectionState, operation: Operation) -> Outcome:
    assert running.write is not None
    return operation(running.write.prediction.touch(state))


def _with_meta(body: Callable[[], Outcome], meta: bytes) -> Callable[[], Outcome]:
    def run() -> Outcome:
        assert running.write is not None
        running.write.prediction.keep_journal().meta = meta
        return body()

    return run


def _joined(outer: PendingWrite, label: object, outcome: Outcome) -> InnerWrite:
    prediction = outer.prediction
    prediction.inner.append((label, outcome))
    return InnerWrite(outer, prediction, len(prediction.inner) - 1, label)


def _what_it_waits_for(write: PendingWrite) -> str:
    if write.handler_task is not None:
        handler = getattr(write.handler, "__qualname__", write.handler)
        names = ", ".join(repr(state.name) for state in write.collections) or "no collection"
        return f"the on_write handler {handler} (on {names})"
    if write.phase == "approved":
        return "an earlier write's handler"
    return "a commit"
