"""Waiting for news. One query at a time serves all who wait, however many they are.

NOTIFY would be sooner, but it makes the backend's commits take turns, and LISTEN is a session's
state. Where the watcher leaves a doubt, it wakes the waiter, which looks at the log for itself.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from localsync._postgres.access import PLANNING, Access, set_locally
from localsync._postgres.outlook import Outlook
from localsync._postgres.pool import Connection, Pool
from localsync._postgres.pull import has_news
from localsync._postgres.snapshots import Snapshot
from localsync._postgres.statements import statement
from localsync._replication.remote import Pull

_WATCH = statement("pull/watch")
_SETTINGS = set_locally(PLANNING)
_IDLE_TURNS = 10


class _Ends(NamedTuple):
    """Of some transactions, the lowest id and the highest."""

    oldest: int
    newest: int


Logged: TypeAlias = dict[int, dict[str | None, _Ends]]
"""The transactions of each source and scope. The scope None stands for all the rows."""


class _Waiter:
    """It hears what was logged from before it looks, so that nothing falls between the two."""

    def __init__(self) -> None:
        self.woken = asyncio.Event()
        self.has_news = False
        """Whether that is sure. If it is woken without, it looks for itself."""
        self._seen: Snapshot | None = None
        """The moment at which it last looked, and found nothing."""
        self._scopes: dict[int, Sequence[str | None]] = {}
        self._heard_early: list[Logged] = []
        """During its first look, which tells it its scopes. To look again for each of these would
        double the work of a server just when it is slow."""

    def found_nothing(self, outlook: Outlook) -> None:
        self._seen = outlook.now
        self._scopes = {store.entry.source: store.scopes_in_log() for store in outlook.followed()}
        while self._heard_early:
            self.hear(self._heard_early.pop())

    def hear(self, logged: Logged | None) -> None:
        """None says that anything may have happened."""
        if logged is None:
            self.woken.set()
        elif self._seen is None:
            self._heard_early.append(logged)
        else:
            for ends in self._concerning_it(logged):
                self._weigh(ends, self._seen)

    def _weigh(self, ends: _Ends, seen: Snapshot) -> None:
        """What its look saw is no news, as with its machine's own push just before the wait."""
        if not (seen.sees(ends.oldest) and seen.sees(ends.newest)):
            self.has_news = True
            self.woken.set()
        elif any(ends.oldest < xid < ends.newest for xid in seen.open):
            self.woken.set()  # one that was open then may be among them

    def _concerning_it(self, logged: Logged) -> Iterator[_Ends]:
        for source in logged.keys() & self._scopes.keys():
            theirs, ours = logged[source], self._scopes[source]
            if None in ours:
                yield from theirs.values()
            else:
                yield from (theirs[scope] for scope in (None, *ours) if scope in theirs)


class Watcher:
    def __init__(self, pool: Pool, interval: float) -> None:
        self._pool = pool
        self._interval = interval
        self._waiters: set[_Waiter] = set()
        self._task: asyncio.Task[None] | None = None

    async def wait(self, access: Access, request: Pull) -> None:
        waiter = _Waiter()
        self._waiters.add(waiter)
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
        while not waiter.has_news:
            waiter.woken.clear()
            is_news, outlook = await self._pool.run(partial(has_news, access, request))
            if is_news:
                return
            waiter.found_nothing(outlook)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._watch(), name="localsync watcher")
            await waiter.woken.wait()

    async def _watch(self) -> None:
        """With no earlier snapshot to compare, at the start or after a failure, it wakes all."""
        clock = asyncio.get_running_loop().time
        snapshot = shape = None
        while await self._is_wanted():
            began = clock()
            try:
                logged, snapshot, new_shape = await self._pool.run(partial(_logged, snapshot))
            except Exception:  # each waiter will meet it too, and raise it
                logged, snapshot, new_shape = None, None, None
            self._tell(logged if new_shape == shape else None)
            shape = new_shape
            await asyncio.sleep(began + self._interval - clock())

    async def _is_wanted(self) -> bool:
        """A machine stops waiting for as long as it pulls. That is no reason to start afresh."""
        for _ in range(_IDLE_TURNS):
            if self._waiters:
                break
            await asyncio.sleep(self._interval)
        return bool(self._waiters)

    def _tell(self, logged: Logged | None) -> None:
        for waiter in self._waiters:
            waiter.hear(logged)


async def _logged(since: str | None, connection: Connection) -> tuple[Logged, str, str]:
    results = await connection.execute(_WATCH.format(settings=_SETTINGS, since=since))
    results.nextset()  # past the BEGIN
    results.nextset()  # and the settings
    [(found, snapshot, shape)] = await results.fetchall()
    logged: Logged = {}
    for source, scope, oldest, newest in found:
        logged.setdefault(source, {})[scope] = _Ends(oldest, newest)
    return logged, snapshot, shape
