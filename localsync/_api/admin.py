"""Deleting, restoring and listing databases by name."""

import os
from collections.abc import Callable

from localsync._backends.sqlite import admin
from localsync._names.blockers import Blockers
from localsync._names.deleting import delete_request
from localsync._names.info import DatabaseInfo
from localsync._names.name_lock import check_waiting
from localsync._names.paths import Directory, locate, resolve_directory, resolve_file
from localsync._names.restoring import restore_request


async def delete_database(
    name: str,
    *,
    directory: Directory = None,
    timeout: float | None = None,
    on_blocked: Callable[[Blockers], object] | None = None,
) -> bool:
    """Delete a database, closing its connections in every process.

    Opens, upgrades and deletes of a name take turns, and this removes whatever has the name at its
    turn, even a damaged file. The connections close with the reason "delete", and their admitted
    writes finish first. A plain SQLite connection that has read the file blocks the delete until
    it closes. An empty file stays behind, which means no database.

    A delete that timed out or was cancelled never takes effect later, though the connections that
    it closed stay closed.

    Args:
        name: The database's name, which is not a path.
        directory: Its folder. The default is `$LOCALSYNC_DIR`, or else the user's data folder.
        timeout: The seconds to wait for whatever blocks it. By default it waits for ever.
        on_blocked: Called once with `Blockers`, after a second of waiting, in place of a logged
            warning. It may be an `async def`. If it raises, the delete is given up with its error.

    Returns:
        Whether there was a database.

    Raises:
        LockTimeoutError: It was still blocked after `timeout`. The data is intact.
        StorageError: The files cannot be changed, as without permission.
        WrongContextError: The database was open when this process was forked.
        RuntimeError: It was called from `on_upgrade` or `on_blocked` of the same database.
        TypeError: An argument has the wrong type.
        ValueError: The name is a path or is not valid, or the timeout is negative.

    Example:
        ```python
        await localsync.delete_database(
            "app", timeout=10, on_blocked=lambda blockers: print("waiting for", blockers)
        )
        ```
    """
    paths = locate(name, directory)
    check_waiting(timeout, on_blocked)
    return await admin.carry_out(delete_request(paths, timeout, on_blocked))


async def restore_database(
    name: str,
    path: str | os.PathLike[str],
    *,
    directory: Directory = None,
    timeout: float | None = None,
    on_blocked: Callable[[Blockers], object] | None = None,
) -> None:
    """Replace a database with a backup, closing its connections in every process.

    It takes its turn as `delete_database` does, and the same things block it. The backup is checked
    before any connection is closed, and is left as it is. The connections close with the reason
    "restore". A kill leaves the old data or the new, whole. There need be no database yet, and a
    damaged one is replaced too.

    Args:
        name: The database's name, which need not be the one that was backed up.
        path: A file from `Database.backup` or from a SQLite tool's backup, or one that was rebuilt
            from the sqlite3 shell's `.dump`.
        directory: The database's folder. The default is `$LOCALSYNC_DIR`, or else the user's data
            folder.
        timeout: The seconds to wait for whatever blocks it. By default it waits for ever.
        on_blocked: Called once with `Blockers`, after a second of waiting, in place of a logged
            warning. It may be an `async def`. If it raises, the restore is given up with its error.

    Raises:
        StorageError: The backup is missing, damaged or another program's, or the files cannot be
            changed. The data is intact.
        VersionError: The backup is in the format of a newer localsync.
        LockTimeoutError: It was still blocked after `timeout`. The data is intact.
        WrongContextError: The database was open when this process was forked.
        RuntimeError: It was called from `on_upgrade` or `on_blocked` of the same database.
        TypeError: An argument has the wrong type.
        ValueError: The name or the path is not valid, or the timeout is negative.

    Example:
        ```python
        await db.backup("app.backup")
        await localsync.restore_database(db.name, "app.backup")
        assert db.close_reason == "restore"
        ```
    """
    paths = locate(name, directory)
    backup = resolve_file(path)
    check_waiting(timeout, on_blocked)
    await admin.carry_out(restore_request(paths, backup, timeout, on_blocked))


async def list_databases(*, directory: Directory = None) -> list[DatabaseInfo]:
    """Describe the databases in a folder.

    It closes no connection, and does not wait for an upgrade: it shows what is committed. A file
    that cannot be read (damaged, another program's, or from a newer localsync) is left out, with a
    logged warning.

    Args:
        directory: The folder. The default is `$LOCALSYNC_DIR`, or else the user's data folder.

    Returns:
        A `DatabaseInfo` for each database, sorted by name. A missing folder has none.

    Raises:
        StorageError: The folder cannot be read, or this user may open none of its databases.
        WrongContextError: One of the databases was open when this process was forked.
    """
    return await admin.list_folder(resolve_directory(directory))
