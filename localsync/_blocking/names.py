"""Opening, deleting, restoring and listing databases by name, with no event loop."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from localsync._blocking.database import Database
from localsync._blocking.driver import check_plain, run_request, run_steps
from localsync._blocking.link import Link
from localsync._blocking.upgrade import Upgrade
from localsync._names.blockers import Blockers
from localsync._names.deleting import delete_request
from localsync._names.info import DatabaseInfo, describe_folder
from localsync._names.migration import Migration
from localsync._names.name_lock import check_waiting
from localsync._names.options import open_options
from localsync._names.paths import Directory, locate, resolve_directory, resolve_file
from localsync._names.restoring import restore_request


def connect(
    name: str,
    *,
    directory: Directory = None,
    version: int | None = None,
    on_upgrade: Callable[[Upgrade], object] | None = None,
    create: bool = True,
    durability: Literal["full", "normal"] = "full",
    timeout: float | None = 30.0,
) -> Database:
    """Open the database `<directory>/<name>.sqlite3`. At import, or before a fork, is fine.

    The arguments apply again each time that the database has to be reopened, as after a delete.

    Args:
        name: The database's name, which is not a path.
        directory: Its folder. The default is `$LOCALSYNC_DIR`, or else the user's data folder.
        version: The version of the data that this program expects. One above the stored version
            closes every other connection, and upgrades the database. None opens whatever is
            there, or makes version 0.
        on_upgrade: A plain function that is given an `Upgrade` when `version` is above the stored
            one. It runs once, in one transaction. If it raises, the old version stays whole.
        create: Whether to make the database if there is none.
        durability: "full" syncs each commit to disk. "normal" survives a killed process, but a
            power cut may lose the last commits.
        timeout: The seconds that each wait for a lock may take. None means no limit.

    Returns:
        The `Database`. As a `with`, it is closed at the end.

    Raises:
        TypeError: An argument has the wrong type, or `on_upgrade` is an `async def`.
        ValueError: The name is a path, `on_upgrade` has no `version`, or a value is out of range.
        DatabaseNotFoundError: There is no such database, and `create` is False.
        VersionError: The stored version is above `version`, or a newer localsync wrote the file.
        LockTimeoutError: Another request or connection held the database past `timeout`.
        StorageError: The file cannot be used, is damaged, or is another program's.
        WrongContextError: The database was in use when this process was forked, or opening it would
            wait for this thread.

    Example:
        ```python
        db = blocking.connect("app")
        db.collection("todos").put({"id": 1, "text": "milk"})
        ```
    """
    options = open_options(name, directory, version, on_upgrade, create, durability, timeout)
    check_plain(on_upgrade, "on_upgrade")
    migrate = None if on_upgrade is None else partial(_migrate, on_upgrade, options.paths.path)
    link = Link(options, migrate)
    link.open()
    return Database(link)


def delete_database(
    name: str,
    *,
    directory: Directory = None,
    timeout: float | None = None,
    on_blocked: Callable[[Blockers], object] | None = None,
) -> bool:
    """Delete a database, as `localsync.delete_database` does, and wait until it is gone.

    Args:
        name: The database's name, which is not a path.
        directory: Its folder. The default is `$LOCALSYNC_DIR`, or else the user's data folder.
        timeout: The seconds to wait for whatever blocks it. By default it waits for ever.
        on_blocked: A plain function, called once with `Blockers` after a second of waiting.

    Returns:
        Whether there was a database.

    Raises:
        LockTimeoutError: It was still blocked after `timeout`. The data is intact.
        StorageError: The files cannot be changed, as without permission.
        WrongContextError: This thread has a transaction or an asyncio connection open on it.
    """
    paths = locate(name, directory)
    check_waiting(timeout, on_blocked)
    check_plain(on_blocked, "on_blocked")
    return run_request(delete_request(paths, timeout, on_blocked))


def restore_database(
    name: str,
    path: str | os.PathLike[str],
    *,
    directory: Directory = None,
    timeout: float | None = None,
    on_blocked: Callable[[Blockers], object] | None = None,
) -> None:
    """Replace a database with a backup, as `localsync.restore_database` does.

    Args:
        name: The database's name, which need not be the one that was backed up.
        path: The backup, which is checked first and is left as it is.
        directory: The database's folder. The default is `$LOCALSYNC_DIR`, or else the user's data
            folder.
        timeout: The seconds to wait for whatever blocks it. By default it waits for ever.
        on_blocked: A plain function, called once with `Blockers` after a second of waiting.

    Raises:
        StorageError: The backup is missing, damaged or another program's. The data is intact.
        VersionError: The backup is in the format of a newer localsync.
        LockTimeoutError: It was still blocked after `timeout`. The data is intact.
        WrongContextError: This thread has a transaction or an asyncio connection open on it.
    """
    paths = locate(name, directory)
    backup = resolve_file(path)
    check_waiting(timeout, on_blocked)
    check_plain(on_blocked, "on_blocked")
    run_request(restore_request(paths, backup, timeout, on_blocked))


def list_databases(*, directory: Directory = None) -> list[DatabaseInfo]:
    """Describe the databases in a folder, as `localsync.list_databases` does.

    Args:
        directory: The folder. The default is `$LOCALSYNC_DIR`, or else the user's data folder.

    Returns:
        A `DatabaseInfo` for each database, sorted by name. A missing folder has none.

    Raises:
        StorageError: The folder cannot be read, or this user may open none of its databases.
    """
    folder = resolve_directory(directory)
    return run_steps(describe_folder(folder), folder)


def _migrate(on_upgrade: Callable[[Upgrade], object], path: Path, migration: Migration) -> object:
    upgrade = Upgrade(migration, path)
    try:
        return on_upgrade(upgrade)
    finally:
        upgrade._end()
