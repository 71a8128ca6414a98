"""Keeps a connection current, and notices when it must close."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from localsync._backends.engine import Engine
from localsync._backends.sqlite.committer import Committer
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.reads import Reads
from localsync._errors import ConnectionClosedError, LocalSyncError, LockTimeoutError, StorageError
from localsync._log import log
from localsync._platform.doorbell import ATTENTION, Doorbell
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState

# A regular look covers lost rings and callbacks, plain SQLite tools and removed files. With no
# doorbell it is all there is.
_LOOK_EVERY = 1.0
_LOOK_EVERY_WITHOUT_BELL = 0.05
_PATIENCE_WHILE_WRITING = 0.02


class Follower:
    def __init__(
        self, handles: Handles, engine: Engine, reads: Reads, committer: Committer
    ) -> None:
        self._handles = handles
        self._engine = engine
        self._reads = reads
        self._committer = committer
        self._no_commit = committer.idle
        self._behind = asyncio.Event()
        self._summoned = asyncio.Event()
        self._stalled: list[CollectionState] = []
        """The collections that are in error only because a catch-up failed."""

    async def run(self) -> None:
        """Follow until the connection closes."""
        loop = self._engine.home.loop
        bell = self._handles.bell
        if bell is None or not self._listen_to(bell):
            await self._follow(_LOOK_EVERY_WITHOUT_BELL)
            return
        descriptor = bell.fileno()
        try:
            await self._follow(_LOOK_EVERY)
        finally:
            if not self._handles.forks.forked:  # a child shares its parent's selector
                loop.remove_reader(descriptor)

    def _listen_to(self, bell: Doorbell) -> bool:
        """False on a loop that refuses to watch a named pipe."""
        try:
            self._engine.home.loop.add_reader(bell.fileno(), self._rung, bell)
        except (OSError, NotImplementedError):
            return False
        return True

    async def _follow(self, interval: float) -> None:
        async with asyncio.TaskGroup() as group:
            catching_up = group.create_task(self._repeat(self._catch_up))
            looking = group.create_task(self._repeat(lambda: self._look(interval)))
            await self._engine.closure.begun.wait()
            catching_up.cancel()
            looking.cancel()

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            while self._engine.closure.reason is None:
                await step()
        except ConnectionClosedError:
            pass
        except Exception as fault:
            self._report(fault)

    def _rung(self, bell: Doorbell) -> None:
        if self._handles.forks.forked:
            return
        self._behind.set()
        try:
            if ATTENTION in bell.answer():
                self._summoned.set()
        except Exception as fault:
            self._report(fault)

    def _report(self, fault: Exception) -> None:
        if not self._handles.forks.forked:
            self._engine.publisher.report_fault(fault)

    async def _look(self, interval: float) -> None:
        # A timer costs less than a cancellation, and this is most of what an idle connection does.
        timer = self._engine.home.loop.call_later(interval, self._summoned.set)
        try:
            await self._summoned.wait()
        finally:
            timer.cancel()
        self._summoned.clear()
        self._committer.resume()
        try:
            await self._reads.close_if_due()
        except StorageError as error:
            log.warning("cannot check on %s: %s", self._handles.paths.path, error)
        self._behind.set()

    async def _catch_up(self) -> None:
        await self._behind.wait()
        await self._let_commits_pass()
        self._behind.clear()
        try:
            await self._reads.refresh(Needs(), "catch-up", then=self._resume)
        except StorageError as error:
            self._stall(self._engine.collections.values(), error)
        except LockTimeoutError as error:  # in putting back a trigger
            self._stall(self._reads.cut_off(), error)

    async def _let_commits_pass(self) -> None:
        """Each commit brings the news too, so a connection that is busy writing reads seldom."""
        if self._no_commit.is_set():
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_WHILE_WRITING):
                while not self._no_commit.is_set():
                    await self._no_commit.wait()

    def _stall(self, states: Iterable[CollectionState], error: LocalSyncError) -> None:
        """The collections are no longer current, and say so until a catch-up succeeds."""
        with self._engine.publisher:
            for state in states:
                if state.status.phase == "ready" and state.happen("fail", error):
                    self._stalled.append(state)

    def _resume(self) -> None:
        while self._stalled:
            self._stalled.pop().happen("ready")
