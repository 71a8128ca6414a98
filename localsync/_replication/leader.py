"""The one process that talks to the remote.

A round pushes all that the outbox held when it began, and then pulls to the last page. A pull after
each batch would make a long outbox quadratic. Answers are kept in memory until that page's commit
applies them: if the process dies first, the next leader pushes again and gets the same answers.

A push and a pull never overlap. A page might or might not include a push that ran beside it.
"""

import asyncio
import math
from contextlib import suppress
from typing import Any

from localsync._backends.sqlite.backend import SqliteBackend
from localsync._errors import LockTimeoutError, StorageError
from localsync._log import log
from localsync._replication.line import Failure, Line
from localsync._replication.lookout import Lookout
from localsync._replication.pages import pack_page
from localsync._replication.redaction import describe_safely
from localsync._replication.remote import Page, Pull
from localsync._replication.schedule import Schedule, backoff
from localsync._replication.tasks import meanwhile
from localsync._state.backend import Needs
from localsync._storage.replicated import incoming, settling, summary, unsent
from localsync._storage.replicated.incoming import PackedPage
from localsync._storage.replicated.progress import Progress, Superseded, read_progress
from localsync._storage.replicated.rejections import pack_refusal
from localsync._storage.replicated.summary import Condition, Summary
from localsync._values.mutations import Mutation, Refusal

IDLE_COMMIT_SECONDS = 60.0
"""How long a cursor that brought nothing stays in memory alone."""

_MOST_ASKED_AGAIN = 3
_MOST_READS_OF_A_BATCH = 4


async def lead(backend: SqliteBackend, line: Line, version: int, poll: float) -> None:
    """Until it is cancelled, or the connection closes."""
    failures = 0
    while True:
        try:
            try:
                progress = await backend.reads.read(read_progress, lane="urgent")
            finally:
                await backend.refresh(Needs(), urgent=True)  # no summary may be older than that
            await Leader(backend, line, progress, version, poll).run()
        except Superseded:
            failures = 0
        except (StorageError, LockTimeoutError) as error:
            failures += 1
            log.warning("replication cannot use the database, and will try again: %s", error)
            with suppress(StorageError, LockTimeoutError):
                condition = Condition("offline", describe_safely(error, ()))
                await backend.carry_out(summary.report, condition)
            await _until_asked(backend, backoff(failures))


async def _until_asked(backend: SqliteBackend, seconds: float) -> None:
    """Or for so long."""
    then, asked = backend.replication.summary, asyncio.Event()

    def hear(now: Summary | None) -> None:
        if now is None or then is None or now.asked != then.asked:
            asked.set()

    unsubscribe = backend.replication.listeners.add(hear)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asked.wait()
    finally:
        unsubscribe()


class Leader:
    """All that it keeps in memory follows from one `Progress`, and is dropped if that is superseded
    or a commit fails."""

    def __init__(
        self, backend: SqliteBackend, line: Line, start: Progress, version: int, poll: float
    ) -> None:
        self._backend = backend
        self._loop = backend.engine.home.loop
        self._line = line
        self._start = start
        self._version = version
        self._schedule = Schedule(math.inf if line.can_wait else poll, start.summary.condition)
        self._woken = asyncio.Event()
        self._lookout = Lookout(line, self._hear_of_news)

        self._asked = start.summary.asked
        """The last request for a round that it heard before its present step began."""
        self._answered = start.summary.settled
        self._refusals: dict[int, bytes] = {}
        self._warnings: list[str] = []
        """One for each of those, to be logged once it is a fact here."""

        self._cursor = start.cursor
        self._covered = start.covered
        self._is_partial = start.is_partial
        self._settled_at = -math.inf
        self._asked_again = 0

    async def run(self) -> None:
        """It ends only by raising."""
        unsubscribe = self._backend.replication.listeners.add(lambda _: self._woken.set())
        try:
            while True:
                self._woken.clear()
                await self._step()
        finally:
            unsubscribe()
            await self._lookout.stop()

    async def _step(self) -> None:
        now = self._summary()
        if now.asked != self._asked:
            self._asked = now.asked
            self._schedule.asked()
        step = self._schedule.next_step(self._loop.time(), has_unsent=now.last > self._answered)
        if step == "push":
            await self._push_until(now.last)
        elif step == "pull":
            await self._pull()
        else:
            await self._rest_until(step)
            return
        await self._report()

    def _summary(self) -> Summary:
        return self._start.check(self._backend.replication.summary)

    async def _report(self) -> None:
        condition = self._schedule.condition
        if condition != self._summary().condition:
            if condition.error is not None:
                log.warning("replication is %s: %s", condition.state, condition.error)
            await self._backend.carry_out(summary.report, condition)

    # Pushing

    async def _push_until(self, last: int) -> None:
        while self._answered < last:
            batch = await self._next_batch()
            try:
                answers = await self._line.push(batch)
            except Failure as failure:
                self._schedule.push_failed(self._loop.time(), failure.condition, len(batch))
                return
            self._schedule.pushed()
            self._note(batch, answers)

    async def _next_batch(self) -> list[Mutation]:
        """It is read again if a round was asked for meanwhile, which may be for a withdrawal that
        the read missed. A stream of such requests must not put the push off for long, though."""
        for _ in range(_MOST_READS_OF_A_BATCH):
            asked = self._summary().asked
            batch = await self._backend.reads.read(
                unsent.to_send, self._start, self._answered, self._schedule.batch, lane="urgent"
            )
            if self._summary().asked == asked:
                break
        return batch

    def _note(self, batch: list[Mutation], answers: list[Refusal | None]) -> None:
        for mutation, refusal in zip(batch, answers, strict=False):
            if refusal is not None:
                self._refusals[mutation.number] = pack_refusal(refusal)
                self._warnings.append(
                    f"the server rejected the write {mutation.id}, which is undone and kept in "
                    f"rejections(): {refusal.code!r:.100}, {refusal.message!r:.1000}"
                )
            self._answered = mutation.number

    # Pulling

    async def _pull(self) -> None:
        """To the last page, unless something is to be pushed first."""
        await self._lookout.stop()
        try:
            await self._pull_pages()
        except Failure as failure:
            self._schedule.pull_failed(self._loop.time(), failure.condition)

    async def _pull_pages(self) -> None:
        request = self._request(self._cursor, await self._writers())
        page = await self._line.pull(request)
        while page.more or await self._must_ask_again(request, page):
            self._schedule.pulled(self._loop.time(), more=True)
            has_unsent = self._summary().last > self._answered
            if self._schedule.next_step(self._loop.time(), has_unsent=has_unsent) == "push":
                await self._set_aside(request, page)
                return
            following = self._request(page.cursor, await self._writers())
            async with meanwhile(self._line.pull(following)) as fetching:
                await self._set_aside(request, page)
                await self._report()
                request, page = following, await fetching
        self._asked_again = 0
        await self._finish(request, page)

    async def _writers(self) -> tuple[str, ...]:
        now = self._summary()
        if now.last == now.settled:
            return ()
        return await self._backend.reads.read(unsent.writers, lane="urgent")

    async def _must_ask_again(self, request: Pull, page: Page) -> bool:
        """Whether a writer began during the request, so that the page tells nothing of its writes.

        A copy of the file may have pushed them meanwhile, and they would then show twice. That is
        so rare that a stream of new writers must not put the pull off for long.
        """
        if not page.rows or self._asked_again >= _MOST_ASKED_AGAIN:
            return False
        if self._summary().last == self._answered or {*await self._writers()} <= {*request.writers}:
            return False
        self._asked_again += 1
        return True

    async def _set_aside(self, request: Pull, page: Page) -> None:
        packed = await self._pack(request, page)
        await self._backend.carry_out(incoming.add_page, self._start, packed)
        self._cursor = page.cursor
        self._is_partial = True

    async def _finish(self, request: Pull, page: Page) -> None:
        packed = await self._pack(request, page)
        self._schedule.pulled(self._loop.time(), more=False)
        outcomes = settling.Outcomes(self._answered, self._refusals, self._asked)
        is_due = self._is_partial or self._loop.time() - self._settled_at >= IDLE_COMMIT_SECONDS
        must_commit = is_due or await self._moves_the_summary(packed, outcomes)
        pulled_nothing = True
        if must_commit or packed.values or packed.reset:
            with suppress(settling.NothingNew):
                await self._settle(packed, outcomes, must_commit)
                pulled_nothing = False
        self._cursor = page.cursor
        self._lookout.start(self._request(page.cursor), pulled_nothing=pulled_nothing)

    async def _settle(self, page: PackedPage, outcomes: settling.Outcomes, always: bool) -> None:
        self._covered = await self._backend.carry_out(
            settling.settle, self._start, page, outcomes, self._schedule.condition, always
        )
        self._settled_at = self._loop.time()
        self._is_partial = False
        for warning in self._warnings:
            log.warning("%s", warning)
        self._refusals, self._warnings = {}, []

    async def _moves_the_summary(self, page: PackedPage, outcomes: settling.Outcomes) -> bool:
        now = self._summary()
        if self._schedule.condition != now.condition:
            return True
        if (outcomes.answered, outcomes.served) != (now.settled, now.served):
            return True
        if not page.decided:  # the outbox was empty
            return False
        covered = await self._backend.reads.read(
            settling.covered_by, outcomes.answered, page.decided, lane="urgent"
        )
        return covered != self._covered

    def _request(self, cursor: Any, writers: tuple[str, ...] = ()) -> Pull:
        stores = dict(self._start.stores)
        return Pull(stores=stores, cursor=cursor, writers=writers, version=self._version)

    async def _pack(self, request: Pull, page: Page) -> PackedPage:
        return await self._backend.compute(pack_page, request, page)

    # Waiting

    async def _rest_until(self, when: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(None if when == math.inf else when):
                await self._woken.wait()

    def _hear_of_news(self) -> None:
        self._schedule.news_may_wait()
        self._woken.set()
