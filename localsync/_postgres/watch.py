"""Waiting for news. One query at a time serves all who wait, however many they are.

NOTIFY would be sooner, but it makes the backend's commits take turns, and LISTEN is a session's
state. The watcher only gives hints: a waiter that is woken looks at the log for itself.
"""

import asyncio
from contextlib import suppress
from functools import partial

from localsync._postgres.access import PLANNING, Access, set_locally
from localsync._postgres.outlook import Outlook
from localsync._postgres.pool import Connection, Pool
from localsync._postgres.pull import has_news
from localsync._postgres.statements import statement
from localsync._replication.remote import Pull

_WATCH = statement("pull/watch")
_SETTINGS = set_locally(PLANNING)


class _Waiter:
    def __init__(self) -> None:
        self.woken = asyncio.Event()
        self._scopes: dict[int, set[str | None]] | None = None
        """Those that concern it, by source. Until that is known, all do."""

    def focus(self, outlook: Outlook) -> None:
        stores = outlook.stores.values()
        self._scopes = {store.entry.source: set(store.scopes_in_log()) for store in stores}

    def hear(self, logged: dict[int, set[str | None]] | None) -> None:
        """None, for the whole or among a source's scopes, stands for any."""
        if logged is None or self._scopes is None:
            self.woken.set()
            return
        for source in logged.keys() & self._scopes.keys():
            theirs, ours = logged[source], self._scopes[source]
            if None in theirs or None in ours or not ours.isdisjoint(theirs):
                self.woken.set()


class Watcher:
    def __init__(self, pool: Pool, interval: float) -> None:
        self._pool = pool
        self._interval = interval
        self._waiters: set[_Waiter] = set()
        self._task: asyncio.Task[None] | None = None

    async def wait(self, access: Access, request: Pull) -> None:
        waiter = _Waiter()
        self._waiters.add(waiter)  # before it looks, so that nothing falls between the two
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pool.timeout):
                    await self._wait(waiter, access, request)
        finally:
            self._waiters.remove(waiter)

    async def close(self) -> None:
        """Once the pool is closed, which is what those who wake will find."""
        self._tell(None)
        if self._task is not None:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _wait(self, waiter: _Waiter, access: Access, request: Pull) -> None:
        while True:
            waiter.woken.clear()
            is_news, outlook = await self._pool.run(partial(has_news, access, request))
            if is_news:
                return
            waiter.focus(outlook)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._watch(), name="localsync watcher")
            await waiter.woken.wait()

    async def _watch(self) -> None:
        """With no earlier snapshot to compare, at the start or after a failure, it wakes all."""
        clock = asyncio.get_running_loop().time
        snapshot = shape = None
        while self._waiters:
            began = clock()
            try:
                logged, snapshot, new_shape = await self._pool.run(partial(_logged, snapshot))
            except Exception:  # each waiter will meet it too, and raise it
                logged, snapshot, new_shape = None, None, None
            self._tell(logged if new_shape == shape else None)
            shape = new_shape
            await asyncio.sleep(began + self._interval - clock())

    def _tell(self, logged: dict[int, set[str | None]] | None) -> None:
        for waiter in self._waiters:
            waiter.hear(logged)


async def _logged(
    since: str | None, connection: Connection
) -> tuple[dict[int, set[str | None]], str, str]:
    results = await connection.execute(_WATCH.format(settings=_SETTINGS, since=since))
    results.nextset()
    [(pairs, snapshot, shape)] = await results.fetchall()
    logged: dict[int, set[str | None]] = {}
    for source, scope in pairs:
        logged.setdefault(source, set()).add(scope)
    return logged, snapshot, shape
