"""Both clients behind the blocking one's interface, so that one test can run on either.

The asyncio client runs on a loop in another thread, where it also serves as a second program.
"""

import asyncio
import inspect
import threading
from functools import partial

import localsync
from localsync import blocking
from tests.blocking.support import PATIENCE

_WRAPPED = (localsync.Database, localsync.Collection, localsync.Query, localsync.Upgrade)


class BlockingClient:
    connect = staticmethod(blocking.connect)
    delete_database = staticmethod(blocking.delete_database)
    list_databases = staticmethod(blocking.list_databases)
    restore_database = staticmethod(blocking.restore_database)

    @staticmethod
    def transact(db, function, **options):
        with db.transaction(**options):
            return function()


class AsyncioClient:
    def __init__(self, new_loop):
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[new_loop], daemon=True)
        self._thread.start()
        self._started.wait()
        self._opened = []
        for name in ("delete_database", "list_databases", "restore_database"):
            setattr(self, name, partial(self.call, getattr(localsync, name)))

    def connect(self, name, *, on_upgrade=None, **options):
        async def upgrade(given):
            await asyncio.to_thread(on_upgrade, Awaiting(self, given))

        db = self.call(localsync.connect, name, on_upgrade=on_upgrade and upgrade, **options)
        self._opened.append(db)
        return db

    @staticmethod
    def transact(db, function, **options):
        return db.transaction(function, **options)

    def call(self, function, *args, **options):
        """On the loop, awaiting what it gives. Inside a transaction or an edit, just call it."""
        args = [each.real if isinstance(each, Awaiting) else each for each in args]

        async def run():
            result = function(*args, **options)
            return await result if inspect.isawaitable(result) else result

        if threading.current_thread() is self._thread:
            result = function(*args, **options)
        else:
            result = asyncio.run_coroutine_threadsafe(run(), self._loop).result(3 * PATIENCE)
        return Awaiting(self, result) if isinstance(result, _WRAPPED) else result

    def stop(self):
        for db in self._opened:
            db.close()
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self, new_loop):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            self._loop, self._stopping = runner.get_loop(), asyncio.Event()
            self._started.set()
            runner.run(self._stopping.wait())


class Awaiting:
    """An object of the asyncio client, whose methods block."""

    def __init__(self, client, real):
        self._client, self.real = client, real

    def __getattr__(self, name):
        member = getattr(self.real, name)
        return partial(self._client.call, member) if callable(member) else member

    def __getitem__(self, key):
        return self._client.call(self.real.__getitem__, key)

    def __contains__(self, key):
        return self._client.call(self.real.__contains__, key)

    def __len__(self):
        return self._client.call(len, self.real)

    def __iter__(self):
        return iter(self._client.call(list, self.real))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
