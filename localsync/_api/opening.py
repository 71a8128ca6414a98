"""`connect`."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, TypeAlias

from localsync._api.connecting import Connecting
from localsync._api.database import Database
from localsync._api.upgrade import Upgrade
from localsync._backends.sqlite.backend import SqliteBackend
from localsync._backends.sqlite.opening import MigrationRunner, open_database
from localsync._names.migration import Migration
from localsync._names.options import OpenOptions, open_options
from localsync._names.paths import Directory

OnUpgrade: TypeAlias = Callable[[Upgrade], Awaitable[object]]


def connect(
    name: str,
    *,
    directory: Directory = None,
    version: int | None = None,
    on_upgrade: OnUpgrade | None = None,
    create: bool = True,
    durability: Literal["full", "normal"] = "full",
    timeout: float | None = 30.0,
) -> Connecting:
    """Open the database `<directory>/<name>.sqlite3`. Await the result, or use `async with`.

    Any number of processes can have a database open at once. A connection belongs to the event
    loop that opened it and does not survive a fork, so connect in each worker after it starts.

    Args:
        name: The database's name, which is not a path. ":memory:" names a file like any other,
            and logs a warning: `memory_collection` is what keeps rows in memory alone.
        directory: Its folder. The default is `$LOCALSYNC_DIR`, or else the user's data folder.
        version: The version of the data that this program expects. One above the stored version
            closes every other connection, and upgrades the database. None opens whatever is
            there, or makes version 0.
        on_upgrade: An `async def` that is given an `Upgrade` when `version` is above the stored
            one, which is 0 for a new database. It runs once, in one process, in one transaction.
            If it raises, so does connecting, and the old version stays whole.
        create: Whether to make the database if there is none.
        durability: "full" syncs each commit to disk. "normal" survives a killed process, but a
            power cut may lose the last commits.
        timeout: The seconds that each wait for a lock may take, in opening and in later writes.
            None means no limit.

    Returns:
        An awaitable of the `Database`. As an `async with`, it flushes and closes the database at
        the end; after an exception it only closes it.

    Raises:
        TypeError: An argument has the wrong type. This and `ValueError` are raised at the call,
            and the others by the await.
        ValueError: The name is a path, `on_upgrade` has no `version`, or a value is out of range.
        DatabaseNotFoundError: There is no such database, and `create` is False.
        VersionError: The stored version is above `version`, or a newer localsync wrote the file.
        LockTimeoutError: Another request or connection held the database past `timeout`.
        StorageError: The file cannot be used, or is another program's. If it is damaged, this is
            a `CorruptDatabaseError`. It is raised too if SQLite is older than 3.24.0.
        WrongContextError: The database was open when this process was forked.
        RuntimeError: It was called from `on_upgrade` or `on_blocked` of the same database.

    Example:
        ```python
        async with localsync.connect("app") as db:
            todos = await db.collection("todos")
            await todos.put({"id": 1, "text": "milk"})
        ```
    """
    options = open_options(name, directory, version, on_upgrade, create, durability, timeout)
    return Connecting(partial(_open, options, on_upgrade))


async def _open(options: OpenOptions, on_upgrade: OnUpgrade | None) -> Database:
    on_migration = None if on_upgrade is None else partial(_call_on_upgrade, on_upgrade)
    handles, version = await open_database(options, on_migration)
    return Database(SqliteBackend(handles), version)


async def _call_on_upgrade(
    on_upgrade: OnUpgrade, migration: Migration, runner: MigrationRunner
) -> None:
    upgrading = on_upgrade(Upgrade(migration, runner))
    if not inspect.isawaitable(upgrading):
        raise TypeError("on_upgrade must be an `async def`; nothing was upgraded")
    await upgrading
