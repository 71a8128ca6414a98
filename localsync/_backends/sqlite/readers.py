"""The connections that read. They are apart from the writer's, so no read waits for its lock."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from localsync._backends.sqlite.worker import Worker

_MOST_LENT = 4


class Readers:
    """A pool that grows on need. `verify` runs before each use, and raises once it is closed."""

    def __init__(self, path: Path, verify: Callable[[], None]) -> None:
        self._path = path
        self._verify = verify
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._slots = asyncio.Semaphore(_MOST_LENT)
        self._returned = asyncio.Event()

    @asynccontextmanager
    async def lend(self, *, urgent: bool = False) -> AsyncIterator[Worker]:
        """A reader for several trips. An `urgent` borrower never waits for long scans to end."""
        if not urgent:
            await self._slots.acquire()
        try:
            self._verify()
            if not self._idle:
                self._workers.append(Worker(self._path))
                self._idle.append(self._workers[-1])
            worker = self._idle.pop()
            try:
                yield worker
            finally:
                self._idle.append(worker)
                self._returned.set()
        finally:
            if not urgent:
                self._slots.release()

    async def close(self) -> None:
        """Wait for the reads under way. `verify` must be refusing new ones by now."""
        async with AsyncExitStack() as stack:
            for worker in self._workers:
                stack.push_async_callback(worker.finish)
            while len(self._idle) < len(self._workers):
                self._returned.clear()
                await self._returned.wait()
            self._idle.clear()
