"""Durable, live collections that asyncio processes share on one machine."""

from localsync._api.admin import delete_database, list_databases
from localsync._api.opening import connect
from localsync._collection.collection import Collection
from localsync._collection.events import Change
from localsync._collection.memory import Sync, memory_collection
from localsync._collection.writes import Write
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
    StorageError,
    VersionError,
)
from localsync._names.blockers import Blockers
from localsync._names.info import DatabaseInfo
from localsync._query.expressions import F, count
from localsync._query.sources import Plan
from localsync._values.drafts import track_changes
from localsync._values.equality import deep_equals
from localsync._values.missing import MISSING

__all__ = [
    "MISSING",
    "AlreadyCommittedError",
    "Blockers",
    "Change",
    "Collection",
    "ConflictError",
    "ConnectionClosedError",
    "CorruptDatabaseError",
    "DatabaseInfo",
    "DatabaseNotFoundError",
    "DuplicateKeyError",
    "F",
    "InvalidRowError",
    "KeyNotFoundError",
    "LocalSyncError",
    "LockTimeoutError",
    "NotReadyError",
    "Plan",
    "StorageError",
    "Sync",
    "VersionError",
    "Write",
    "connect",
    "count",
    "deep_equals",
    "delete_database",
    "list_databases",
    "memory_collection",
    "track_changes",
]
