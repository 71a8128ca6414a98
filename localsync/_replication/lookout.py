"""Waiting, between pulls, for a remote to say that it may have news."""

import asyncio
from collections.abc import Callable

from localsync._replication.line import Failure, Line
from localsync._replication.remote import Pull
from localsync._replication.schedule import backoff
from localsync._replication.tasks import cancel

_SHORTEST_FRUITLESS_WAIT = 0.02  # seconds; or a `wait` that never waits would take a whole CPU


class Lookout:
    def __init__(self, line: Line, on_news: Callable[[], None]) -> None:
        self._line = line
        self._on_news = on_news
        self._task: asyncio.Task[None] | None = None
        self._failures = 0

    def start(self, request: Pull, *, pulled_nothing: bool) -> None:
        if self._line.can_wait:
            shortest = _SHORTEST_FRUITLESS_WAIT if pulled_nothing else 0
            self._task = asyncio.Task(self._wait(request, shortest))

    async def stop(self) -> None:
        if self._task is not None:
            await cancel(self._task)
            self._task = None

    async def _wait(self, request: Pull, shortest: float) -> None:
        """A wait that fails says nothing of the state. The pull that follows it does."""
        clock = asyncio.get_running_loop().time
        began = clock()
        try:
            await self._line.wait(request)
        except Failure:
            self._failures += 1
            await asyncio.sleep(backoff(self._failures))
        else:
            self._failures = 0
            await asyncio.sleep(began + shortest - clock())
        self._on_news()
