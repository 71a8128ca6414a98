"""The connections that read. They are apart from the writer's, so no read waits for its lock."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from localsync._backends.sqlite.worker import Worker
from localsync._errors import StorageError


class StoreLane(NamedTuple):
    """For the writes that search, count or load this store."""

    store: str


Lane: TypeAlias = Literal["ordinary", "urgent", "catch-up"] | StoreLane
"""A borrower waits only for those in its own lane. Queries and loads, which may take long, are
ordinary; what a write waits for is urgent; and the follower has the third to itself. What a write
waits for and may take long goes in its store's lane, so that it holds up no write to another."""

_MOST_LENT_IN_A_LANE = 4
_MOST_LENT_FOR_STORES = 12  # in all their lanes together, as each reader is a thread and two files


class Readers:
    """A pool that grows on need."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._lanes: defaultdict[Lane, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MOST_LENT_IN_A_LANE)
        )
        self._for_stores = asyncio.Semaphore(_MOST_LENT_FOR_STORES)
        self._returned = asyncio.Event()
        self._lending = True

    @asynccontextmanager
    async def lend(self, lane: Lane) -> AsyncIterator[Worker]:
        """A reader for several trips."""
        worker = await self.borrow(lane)
        try:
            yield worker
        finally:
            self.give_back(worker, lane)

    async def borrow(self, lane: Lane) -> Worker:
        taken: list[asyncio.Semaphore] = []
        try:
            for permit in self._permits(lane):
                await permit.acquire()
                taken.append(permit)
            if not self._lending:
                raise StorageError(f"this process no longer has {self._path} open")
            if not self._idle:
                self._workers.append(Worker(self._path))
                return self._workers[-1]
        except BaseException:
            for permit in taken:
                permit.release()
            raise
        return self._idle.pop()

    def give_back(self, worker: Worker, lane: Lane) -> None:
        self._idle.append(worker)
        self._returned.set()
        for permit in self._permits(lane):
            permit.release()

    def _permits(self, lane: Lane) -> tuple[asyncio.Semaphore, ...]:
        own = self._lanes[lane]
        return (own, self._for_stores) if isinstance(lane, StoreLane) else (own,)

    async def close(self) -> None:
        """Refuse new reads, and wait for those under way."""
        self._lending = False
        async with AsyncExitStack() as stack:
            for worker in self._workers:
                stack.push_async_callback(worker.finish)
            while len(self._idle) < len(self._workers):
                self._returned.clear()
                await self._returned.wait()
            self._idle.clear()
