"""Every error that localsync raises for something other than a misused argument."""

from typing import Literal

CloseReason = Literal["explicit", "upgrade", "delete", "removed"]


class LocalSyncError(Exception):
    """The base of all localsync errors."""


class InvalidRowError(LocalSyncError, ValueError):
    """A value, key, size or schema fault, in a row being written or in one already stored."""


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
}


def closed_error(database: str, reason: CloseReason) -> ConnectionClosedError:
    return ConnectionClosedError(f"the connection to {database!r} {_CLOSURES[reason]}", reason)


class WrongContextError(LocalSyncError, RuntimeError):
    """A database was used from another thread, event loop or process than the one it is open in."""
