"""Looking at a database from outside, and holding its commits."""

import asyncio
import os
import sqlite3
import threading
from contextlib import closing, contextmanager

import localsync
from localsync._backends.sqlite.worker import Worker


def raw(path, statement, *values):
    """Run one statement as a plain SQLite tool would."""
    with closing(sqlite3.connect(path, isolation_level=None)) as sql:
        return sql.execute(statement, values).fetchall()


def plain_copy(source, target):
    """What a SQLite tool's backup does, and its restore."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def behind_the_indexes(path, statement):
    """Change rows and leave their indexes stale, as another version of SQLite can."""
    with closing(sqlite3.connect(path, isolation_level=None)) as sql:
        ours = "type = 'index' AND name GLOB '_localsync_*'"
        indexes = sql.execute(f"SELECT * FROM sqlite_master WHERE {ours}").fetchall()
        assert indexes

        def edit_schema(edit, rows):
            [(version,)] = sql.execute("PRAGMA schema_version")
            sql.execute("PRAGMA writable_schema = ON")
            sql.executemany(edit, rows)
            sql.execute(f"PRAGMA schema_version = {version + 1}")

        edit_schema(f"DELETE FROM sqlite_master WHERE {ours}", [()])
        raw(path, statement)
        edit_schema("INSERT INTO sqlite_master VALUES (?, ?, ?, ?, ?)", indexes)


def stored_keys(path, store="todos"):
    return [key for (key,) in raw(path, f"SELECT key FROM {store} ORDER BY key")]


def foreign_handle(path):
    """A plain connection that has read the file, and so holds it."""
    sql = sqlite3.connect(path, isolation_level=None)
    sql.execute("SELECT * FROM sqlite_master").fetchall()
    return sql


async def seed(rows=({"id": 1},), name="app", **options):
    """Leave a closed database with these rows in "todos", and give its path."""
    async with localsync.connect(name, **options) as db:
        await db.collection("todos").put_many(rows)
    return db.path


async def contents(name="app", **options):
    """The version and all the rows, as a new connection finds them."""
    async with localsync.connect(name, create=False, **options) as db:
        stores = (await db.info()).stores
        return db.version, {store: await db.collection(store).export() for store in stores}


async def eventually(condition):
    """For what has no event to wait on, such as another process's files."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def lock_files(folder, prefix="", name="app"):
    """The lock files that belong to a request or a connection, not to the name."""
    locks = folder / ".locks" / name
    names = set(os.listdir(locks) if locks.exists() else ()) - {"mutex", "gate", "write", "leader"}
    return sorted(name for name in names if name.startswith(prefix))


async def until_queued(folder, count):
    await eventually(lambda: len(lock_files(folder, "ticket-")) == count)


def resources(folder):
    """The threads, descriptors and lock files that exist now."""
    threads = [
        each for each in threading.enumerate() if not each.name.startswith(("asyncio", "uvloop"))
    ]
    return threads, sorted(os.listdir("/dev/fd")), lock_files(folder)


class HeldCommits:
    """While in use, commits wait on their thread until `release`."""

    def __init__(self):
        self.reached = asyncio.Event()
        self._released = threading.Event()
        self.release = self._released.set

    def __enter__(self):
        loop, start = asyncio.get_running_loop(), Worker.start

        def held(worker, on_result, on_error, function, *args, **options):
            def step():
                loop.call_soon_threadsafe(self.reached.set)
                self._released.wait()
                return function(*args)

            if options.get("step") == "commit":
                start(worker, on_result, on_error, step, **options)
            else:
                start(worker, on_result, on_error, function, *args, **options)

        self._start, Worker.start = start, held
        return self

    def __exit__(self, *error):
        self.release()
        Worker.start = self._start


@contextmanager
def foreign_writer(path):
    """A plain connection that holds SQLite's write lock."""
    with closing(foreign_handle(path)) as sql:
        sql.execute("BEGIN IMMEDIATE")
        yield sql
