"""Every error that localsync raises for something other than a misused argument."""

from typing import Any, Literal

CloseReason = Literal["explicit", "upgrade", "delete", "restore", "removed", "error"]


class LocalSyncError(Exception):
    """The base of all localsync errors. Each message says what happened, and what to do.

    A misused argument is a plain `TypeError` or `ValueError` instead, and what your own edit,
    transaction or handler raises reaches the caller as it is.
    """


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
        """Make one, as a test might.

        Args:
            *args: The message.
            store: The name of the collection.
            key: The key of the row.
            field: The top-level field at fault.
        """
        super().__init__(*args)
        self.store = store
        self.key = key
        self.field = field


class DuplicateKeyError(LocalSyncError):
    """A key is taken, and nothing was stored.

    `insert` raises it through the await if a stored row has the key; `put` overwrites instead.
    `replace` raises it at the call if two of its rows have one key.
    """


class UniqueError(DuplicateKeyError):
    """Two rows would have the same values in the fields of a unique rule, and nothing was stored.

    A write raises it through the await, and a transaction at its end. Naming a rule that the stored
    rows break raises it too. The message names the fields, and the other row's key.
    """


class KeyNotFoundError(LocalSyncError, KeyError):
    """No row has the key. It is a `KeyError`.

    `collection[key]` raises it, where `get` gives None. `update` and `delete` raise it through the
    await, unless they are given `default=` or `missing_ok=True`.
    """

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class ConflictError(LocalSyncError):
    """The rows changed so that an approved write no longer does what its handler saw.

    Nothing was stored. Make the write again, and the handler is asked about the newest rows. A
    write with no handler runs again by itself instead.

    Awaiting a write that was made inside a transaction also raises it, if the transaction
    committed without that write.
    """


class AlreadyCommittedError(LocalSyncError):
    """A handler raised after `Proposal.accept` had returned.

    The write is stored, so do not make it again. The handler's exception is the `__cause__`.
    """


class NotReadyError(LocalSyncError):
    """The collection cannot serve this.

    If it is not loaded yet, await it first. If it is on-demand, use `fetch` or `live` in place of a
    read with no await. If it is closed, ask the database for it again.
    """


class ConnectionClosedError(LocalSyncError):
    """The connection is closed, and never reopens: connect again.

    A write that raises it was not stored. The rows that were loaded stay readable.

    Attributes:
        reason: "explicit", "upgrade", "delete", "restore", "removed" or "error", as
            `Database.close_reason` explains them. With "error", the fault inside localsync is the
            `__cause__`.
    """

    def __init__(self, message: str, reason: CloseReason = "explicit") -> None:
        """Make one, as a test might.

        Args:
            message: What happened, and what to do.
            reason: Why the connection closed.
        """
        super().__init__(message)
        self.reason = reason


class VersionError(LocalSyncError):
    """The database is newer than this program, or than this release of localsync.

    `connect` raises it for a `version` below the stored one, and for a file in a later format. The
    data is untouched: run the newer program.
    """


class DatabaseNotFoundError(LocalSyncError):
    """No database has the name, and `create=False` forbids making one.

    `connect` raises it. The empty file that a delete leaves behind counts as no database.
    """


class LockTimeoutError(LocalSyncError, TimeoutError):
    """A wait for a lock passed its `timeout`. It is a `TimeoutError`.

    The write, open or delete that waited did not happen and never will, so it can be tried again.
    The message names the holder's process where that is known.
    """


class StorageError(LocalSyncError):
    """The disk or the file failed: it is full, unreadable, not permitted or another program's.

    A write that raises it was not stored. Where SQLite or the system raised an error, that is the
    `__cause__`.
    """


class CorruptDatabaseError(StorageError):
    """The file is damaged, or is not a SQLite database.

    `localsync check NAME` tells what is wrong, and `delete_database` works even on such a file.
    """


_CLOSURES: dict[CloseReason, str] = {
    "explicit": "was closed by this program; connect again to use it",
    "upgrade": "was closed for an upgrade; connect again, asking for the new version",
    "delete": "was closed because the database is being deleted; connect again to start a new one",
    "restore": "was closed for a restore from a backup; connect again to use the restored data",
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
    """A database was used from another thread, event loop or process than the one it is open in.

    Any thread may make the reads that have no await. Hand a write or an await to the connection's
    loop with `asyncio.run_coroutine_threadsafe`, or open a connection in each loop. A forked child
    cannot use a database that was open at the fork, so connect only after forking.

    A blocking database raises it only in a child that was forked while the database was in use, and
    for a call that could only wait for its own thread, such as a delete inside a transaction.
    """


class RejectedError(LocalSyncError):
    """The server refused a write, so its effect has left the replicated stores.

    `Replication.confirm` raises it. The write is kept in `Replication.rejections` until it is
    retried or dismissed.

    Attributes:
        rejection: The `Rejection`, with the mutation, the server's reason and the rows.
    """

    def __init__(self, message: str, rejection: Any = None) -> None:
        """Make one, as a test might.

        Args:
            message: What happened, and what to do.
            rejection: What was rejected, and why.
        """
        super().__init__(message)
        self.rejection = rejection


class RemoteBlockedError(LocalSyncError):
    """The server cannot be used until someone mends something: a password, a grant, a table.

    A remote raises it, and the replication's state is then "blocked", with this message as its
    `error`. No write is rejected or lost, and the remote is tried again for ever.
    """
