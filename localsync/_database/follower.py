"""Keeps a connection current, and notices when it must close."""

import asyncio

import anyio

from localsync._collection.attempt import Needs
from localsync._collection.rows import Rows
from localsync._database.replica import Replica
from localsync._errors import ConnectionClosedError, StorageError
from localsync._log import log
from localsync._platform.doorbell import ATTENTION, Doorbell

# A regular look covers lost rings, plain SQLite tools and removed files. With no doorbell it is
# all there is.
_LOOK_EVERY = 1.0
_LOOK_EVERY_WITHOUT_BELL = 0.05
_PATIENCE_WHILE_WRITING = 0.02


class Follower:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._behind = asyncio.Event()
        self._summoned = asyncio.Event()

    async def run(self) -> None:
        """Follow until the connection closes."""
        replica, bell = self._replica, self._replica.link.bell
        if bell is not None:
            replica.loop.add_reader(fd := bell.fileno(), self._rung, bell)
        try:
            # Not anyio's group, whose tasks warn if the loop ends before they start.
            async with asyncio.TaskGroup() as group:
                interval = _LOOK_EVERY if bell else _LOOK_EVERY_WITHOUT_BELL
                catching_up = group.create_task(self._catch_up(), name="localsync Follower")
                looking = group.create_task(self._look(interval))
                await replica.closing.wait()
                catching_up.cancel()
                looking.cancel()
        finally:
            if bell is not None and not replica.link.forked:
                replica.loop.remove_reader(fd)

    def _rung(self, bell: Doorbell) -> None:
        self._behind.set()
        if not self._replica.link.forked and ATTENTION in bell.answer():
            self._summoned.set()

    async def _look(self, interval: float) -> None:
        replica = self._replica
        while replica.reason is None:
            with anyio.move_on_after(interval):
                await self._summoned.wait()
            self._summoned.clear()
            try:
                await replica.close_if_due()
            except StorageError as error:
                log.warning("cannot check on %s: %s", replica.link.place.path, error)
            self._behind.set()

    async def _let_commits_pass(self) -> None:
        """Each commit brings the news too, so a connection that is busy writing reads seldom."""
        if not (idle := self._replica.committer.idle).is_set():
            with anyio.move_on_after(_PATIENCE_WHILE_WRITING):
                while not idle.is_set():
                    await idle.wait()

    async def _catch_up(self) -> None:
        replica = self._replica
        stalled: list[Rows] = []
        while replica.reason is None:
            await self._behind.wait()
            await self._let_commits_pass()
            self._behind.clear()
            try:
                await replica.refresh(Needs(), urgent=True)
            except ConnectionClosedError:
                return
            except StorageError as error:
                # The collections are no longer current, and say so until a catch-up succeeds.
                ready = [rows for rows in replica.stores.values() if rows.phase == "ready"]
                stalled += [rows for rows in ready if rows.happen("fail", error)]
            else:
                while stalled:
                    stalled.pop().happen("ready")
            replica.publish()
