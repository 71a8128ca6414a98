"""Durable, live collections that asyncio processes share on one machine."""

from localsync._api.admin import delete_database, list_databases, restore_database
from localsync._api.collection import Collection
from localsync._api.database import Database
from localsync._api.index import Index
from localsync._api.live import Live
from localsync._api.memory import Sync, memory_collection
from localsync._api.opening import connect
from localsync._api.query import Query
from localsync._api.upgrade import Upgrade
from localsync._api.write import Write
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
from localsync._query.sources import Plan
from localsync._state.changes import Change
from localsync._values.drafts import track_changes
from localsync._values.equality import deep_equals
from localsync._values.missing import MISSING
from localsync._writes.proposal import Proposal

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

# Reprs and tracebacks show the name that users import, and not the private module's.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
