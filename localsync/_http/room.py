"""How much of large pushes a worker holds at once, since a few kilobytes of gzip can stand for a
gigabyte of objects."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from localsync._http.protocol import LARGEST_PUSH, ORDINARY_REQUEST
from localsync._replication.loops import PerLoop


class _Turns:
    def __init__(self) -> None:
        self.queue = asyncio.Lock()
        self.shares = asyncio.Semaphore(LARGEST_PUSH // ORDINARY_REQUEST)


class Room:
    """For one of the largest, or for as many smaller ones as add up to that. They take turns."""

    def __init__(self) -> None:
        self._turns = PerLoop(_Turns)

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """An ordinary push needs none, and so waits for no one."""
        async with AsyncExitStack() as held:
            if size > ORDINARY_REQUEST:
                turns = self._turns.get()
                async with turns.queue:
                    for _ in range(math.ceil(size / ORDINARY_REQUEST)):
                        await held.enter_async_context(turns.shares)
            yield
