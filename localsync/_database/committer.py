"""Carries a connection's admitted writes to SQLite, a batch at a time.

All that was admitted while one commit was under way shares the next. A batch whose predictions
hold takes one trip to the thread. A stale one comes back with the news and the write lock, runs
again, and so cannot be stale twice. It is driven by callbacks and not by a task, so that no
cancellation can come between a commit and its report.
"""

from __future__ import annotations

import asyncio
import contextvars
from functools import partial
from typing import TYPE_CHECKING

from localsync._collection.replay import Batch
from localsync._errors import ConnectionClosedError, LockTimeoutError
from localsync._storage.commit import Commit, Result, StoreCommit

if TYPE_CHECKING:
    from localsync._database.replica import Replica


class Committer:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._context = contextvars.Context()  # listeners must not inherit some caller's context
        self._alone = 0
        """How many writes are to be tried one by one, after a commit that they shared failed."""
        self.idle = asyncio.Event()
        self.idle.set()

    def wake(self) -> None:
        if self.idle.is_set():
            self.idle.clear()
            self._next_soon()

    def _next_soon(self) -> None:
        self._replica.loop.call_soon(self._send, context=self._context)

    def _send(self, limit: int | None = None) -> None:
        replica = self._replica
        if replica.link.forked:
            return
        if not replica.admitted:
            self.idle.set()
            return
        batch = replica.next_batch(1 if self._alone else limit)
        job = replica.link.writer.run(replica.link.commit, self._describe(batch))
        job.add_done_callback(partial(self._landed, batch), context=self._context)
        if replica.changed:
            replica.publish()

    def _describe(self, batch: Batch) -> Commit:
        replica, first = self._replica, batch.ops[0]
        commit = Commit(replica.request(batch.needs()), sound=batch.sound)
        for rows, effect in batch.effects.items():
            commit.stores[rows.name] = StoreCommit(
                effect.reads,
                effect.scanned,
                effect.writes,
                None if first.attempt.error else first.replacement,
                replica.missing_definition(rows),
            )
        return commit

    def _landed(self, batch: Batch, job: asyncio.Future[Result]) -> None:
        if (error := job.exception()) is not None:
            self._failed(batch, error)
        elif (head := (result := job.result()).head) is None:
            self._replica.apply(result.news)
            self._send(len(batch.ops))
            return
        else:
            self._alone = max(0, self._alone - 1)
            self._replica.committed(batch, result.news, head)
        # Callers resume first, so that the writes they make next share one commit.
        if self._replica.admitted:
            self._next_soon()
        else:
            self.idle.set()
        self._replica.publish()

    def _failed(self, batch: Batch, error: BaseException) -> None:
        ops = batch.ops
        if len(ops) > 1 and not isinstance(error, LockTimeoutError | ConnectionClosedError):
            self._alone = len(ops)
            for op in ops:
                op.phase = "admitted"
            return
        self._alone = max(0, self._alone - 1)
        if isinstance(error, ConnectionClosedError):
            self._replica.shut(error.reason)
        self._replica.withdraw(ops, error)
