"""Every error that localsync raises for something other than a misused argument."""

from typing import Any, Literal

CloseReason = Literal["explicit", "upgrade", "delete", "removed", "error"]


class LocalSyncError(Exception):
    """The base of all localsync errors."""


class InvalidRowError(LocalSyncError, ValueError):
    """A row cannot be stored, or a stored row cannot be read.

    A write raises it for a value of a type that cannot be stored, a missing or unusable key, a
    row past a limit (16 MiB, 100 levels of nesting, 1 KiB for the key), or one that fails the
    schema. Nothing is stored then.

    A read raises it when it would return a damaged row: one that fails the schema, or that another
    tool wrote and that does not decode or is past a limit. `put`, `delete` or `clear` mends it.

    Attributes:
        store: The name of the collection, or None where unknown.
        key: The key of the row, or None where unknown, as when the row lacks one.
        field: The top-level field that holds the fault, or None where unknown, as when the row as
            a whole is at fault. The message gives the path inside the field.

    Example:
        ```python
        try:
            rows = todos.query().all()
        except localsync.InvalidRowError as error:
            await todos.delete(error.key)
        ```
    """

    def __init__(
        self, *args: object, store: str | None = None, key: Any = None, field: str | None = None
    ) -> None:
        super().__init__(*args)
        self.store = store
        self.key = key
        self.field = field


class DuplicateKeyError(LocalSyncError):
    """The key is taken."""


class KeyNotFoundError(LocalSyncError, KeyError):
    """No row has the key."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class ConflictError(LocalSyncError):
    """The rows changed so that an approved write no longer does what its handler saw."""


class AlreadyCommittedError(LocalSyncError):
    """A handler raised after `accept()`. The write is stored; the handler's error is the cause."""


class NotReadyError(LocalSyncError):
    """The collection cannot serve this: it is not loaded, is on-demand, or is closed."""


class ConnectionClosedError(LocalSyncError):
    """The connection is closed, and `reason` says why."""

    def __init__(self, message: str, reason: CloseReason = "explicit") -> None:
        super().__init__(message)
        self.reason = reason


class VersionError(LocalSyncError):
    """The database is newer than this program, or than this release of localsync."""


class DatabaseNotFoundError(LocalSyncError):
    """No database has the name, and `create=False` forbids making one."""


class LockTimeoutError(LocalSyncError, TimeoutError):
    """A wait for a lock passed its timeout."""


class StorageError(LocalSyncError):
    """The disk or the file failed. The error from SQLite or the system is the cause."""


class CorruptDatabaseError(StorageError):
    """The file is damaged, or is not a SQLite database."""


_CLOSURES: dict[CloseReason, str] = {
    "explicit": "was closed by this program; connect again to use it",
    "upgrade": "was closed for an upgrade; connect again, asking for the new version",
    "delete": "was closed because the database is being deleted; connect again to start a new one",
    "removed": "was closed because its files were removed; connect again to start a new one",
    "error": "was closed by a fault inside localsync; connect again, and please report the fault",
}


def closed_error(
    database: str, reason: CloseReason, cause: BaseException | None = None
) -> ConnectionClosedError:
    error = ConnectionClosedError(f"the connection to {database!r} {_CLOSURES[reason]}", reason)
    if cause is not None:
        error.__cause__ = cause
    return error


class WrongContextError(LocalSyncError, RuntimeError):
    """A database was used from another thread, event loop or process than the one it is open in."""
