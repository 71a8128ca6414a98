"""The exports that only asyncio programs need. `localsync` imports them as one, when they are."""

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
from localsync._state.changes import Change
from localsync._writes.proposal import Proposal

__all__ = [
    "Change",
    "Collection",
    "Database",
    "Index",
    "Live",
    "Proposal",
    "Query",
    "Sync",
    "Upgrade",
    "Write",
    "connect",
    "delete_database",
    "list_databases",
    "memory_collection",
    "restore_database",
]
