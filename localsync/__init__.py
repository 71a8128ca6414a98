"""Durable, live collections that processes share, and offline machines keep in step."""

import sys as _sys
import typing as _typing
from importlib import import_module as _import_module

from localsync._errors import (
    AlreadyCommittedError,
    ConflictError,
    ConnectionClosedError,
    CorruptDatabaseError,
    DatabaseNotFoundError,
    DuplicateKeyError,
    InvalidRowError,
    KeyNotFoundError,
    LocalSyncError,
    LockTimeoutError,
    NotReadyError,
    RejectedError,
    RemoteBlockedError,
    StorageError,
    UniqueError,
    VersionError,
    WrongContextError,
)
from localsync._names.blockers import Blockers
from localsync._names.info import DatabaseInfo
from localsync._query.expressions import Expr, F, count
from localsync._query.plans import Plan
from localsync._values.drafts import track_changes
from localsync._values.equality import deep_equals
from localsync._values.missing import MISSING

if _typing.TYPE_CHECKING:
    from localsync._api.exports import (
        Change,
        Collection,
        Database,
        Index,
        Live,
        Proposal,
        Query,
        Sync,
        Upgrade,
        Write,
        connect,
        delete_database,
        list_databases,
        memory_collection,
        restore_database,
    )

__version__ = "0.2.0"

__all__ = [
    "MISSING",
    "AlreadyCommittedError",
    "Blockers",
    "Change",
    "Collection",
    "ConflictError",
    "ConnectionClosedError",
    "CorruptDatabaseError",
    "Database",
    "DatabaseInfo",
    "DatabaseNotFoundError",
    "DuplicateKeyError",
    "Expr",
    "F",
    "Index",
    "InvalidRowError",
    "KeyNotFoundError",
    "Live",
    "LocalSyncError",
    "LockTimeoutError",
    "NotReadyError",
    "Plan",
    "Proposal",
    "Query",
    "RejectedError",
    "RemoteBlockedError",
    "StorageError",
    "Sync",
    "UniqueError",
    "Upgrade",
    "VersionError",
    "Write",
    "WrongContextError",
    "connect",
    "count",
    "deep_equals",
    "delete_database",
    "list_databases",
    "memory_collection",
    "restore_database",
    "track_changes",
]


def _export(names: dict[str, object]) -> None:
    """Reprs and tracebacks show the name that users import, and not the private module's."""
    for name in names.keys() & __all__:
        member = names[name]
        globals().setdefault(name, member)  # a test may have put a stub there
        if isinstance(member, type):
            member.__module__ = __name__


def _export_asyncio_client() -> None:
    _export(vars(_import_module("localsync._api.exports")))


if not _typing.TYPE_CHECKING:  # or a checker would take any misspelt name for an export

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _export_asyncio_client()
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_export(globals().copy())
# A blocking script would spend most of its time importing the asyncio client. A program that has
# imported asyncio gets it now, since to import it at first use would block the event loop.
if "asyncio" in _sys.modules:
    _export_asyncio_client()
