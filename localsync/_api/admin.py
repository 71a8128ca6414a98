"""Deleting and listing databases by name."""

from collections.abc import Callable

from localsync._backends.sqlite import admin
from localsync._names.blockers import Blockers
from localsync._names.info import DatabaseInfo
from localsync._names.name_lock import check_timeout
from localsync._names.paths import Directory, locate, resolve_directory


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
    check_timeout(timeout)
    if on_blocked is not None and not callable(on_blocked):
        raise TypeError(f"on_blocked must be a function of one argument, not {on_blocked!r}")
    return await admin.delete(paths, timeout, on_blocked)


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
        StorageError: The folder cannot be read.
        WrongContextError: One of the databases was open when this process was forked.
    """
    return await admin.list_folder(resolve_directory(directory))
