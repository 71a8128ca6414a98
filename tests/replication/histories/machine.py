"""A machine: a folder with a database, the connections that are open on it, and its line."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import localsync
from tests.gates import PATIENCE, answered
from tests.replication.histories.connection import Connection
from tests.replication.histories.events import Copied, Ended
from tests.replication.histories.network import WaitingEnd, as_sent


class Machine:
    def __init__(self, history, directory, line, *, file=None):
        self.history, self.directory, self.line = history, directory, line
        self.file = file or history.now()
        self.connections = []

    @property
    def replicating(self):
        return [each for each in self.connections if each.replication is not None]

    async def connect(self, modes=("eager", "eager")):
        self.connections.append(connection := Connection(self.history, self.file))
        return await connection.open(self.directory, modes)

    async def replicate(self, connection, end=WaitingEnd):
        await connection.replicate(end(self))

    async def disconnect(self, connection):
        self.connections.remove(connection)
        await connection.close()

    async def stop(self):
        while self.connections:
            await self.disconnect(self.connections[-1])

    # Letting the leader work

    async def nudge(self, connection):
        """Ask for a sync, and wait until it ends or the line stops it. Gives whether it ended."""
        self.line.stalled.clear()
        syncing = connection.in_background(connection.sync)
        if not self.line.is_holding:
            stalled = asyncio.create_task(self.line.stalled.wait())
            try:
                either = asyncio.wait([syncing, stalled], return_when=asyncio.FIRST_COMPLETED)
                await answered(either, "sync()")
            finally:
                stalled.cancel()
        return syncing.done()

    async def settle(self):
        """A call that was under way may yet fail, and a new `sync` cuts the backoff short."""
        self.line.heal()
        while not await self.nudge(self.replicating[0]):
            self.line.heal()

    async def record_end(self):
        for connection in self.replicating:
            rows = await answered(connection.sync(), "sync()")
            kept = await connection.rejections()
            rejections = [(as_sent(each.mutation), each.refusal.code) for each in kept]
            status = connection.replication.status
            counts = {"unsent": status.unsent, "rejected": status.rejected}
            self.history.record(Ended(file=self.file, rows=rows, rejections=rejections, **counts))
        for connection in self.connections:
            await connection.refresh()

    # Files

    def _descend_from(self, source):
        return self.history.record(Copied(file=self.history.now(), source=source)).file

    async def back_up(self):
        """Gives the backup's file and its path."""
        file = self._descend_from(self.file)
        path = self.directory.with_name(f"backup-{file}")
        await self.connections[0].db.backup(path)
        return file, path

    async def restore(self, file, path):
        """It closes the connections, as a restore from another process would."""
        await self.replicating[0].unsent()  # the last chance to learn what these writes sent
        await answered(localsync.restore_database("app", path, directory=self.directory))
        await self.stop()
        self.file = self._descend_from(file)

    async def restore_with_a_plain_tool(self, file, path):
        """The connections stay open, and a call that is held goes on afterwards."""
        await self.replicating[0].unsent()
        was_down, self.line.down = self.line.down, True
        for connection in self.connections:
            await connection.look_away()
        await asyncio.to_thread(_overwrite, self.connections[0].db.path, path)
        self.file = self._descend_from(file)
        for connection in self.connections:
            await connection.look_again(self.file)
        await self.nudge(
            self.replicating[0]
        )  # a batch of the old file's must not pass as this one's
        self.line.down = was_down

    async def become_a_copy_of(self, other):
        """Both are left stopped."""
        await self.replicating[0].unsent()
        await self.stop()
        await other.stop()
        shutil.rmtree(self.directory)
        shutil.copytree(other.directory, self.directory, ignore=_all_but_the_database)
        self.file = self._descend_from(other.file)


def _overwrite(database, backup):
    source, target = sqlite3.connect(backup), sqlite3.connect(database, timeout=PATIENCE)
    with closing(source), closing(target):
        source.backup(target)


def _all_but_the_database(directory, names):
    return set(names) - {"app.sqlite3", "app.sqlite3-wal"}
