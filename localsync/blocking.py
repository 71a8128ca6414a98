"""localsync for code with no event loop: Flask, Django, scripts and cron jobs.

It uses the same databases as asyncio programs do, at the same time. Errors, `F` and the records
come from `localsync` itself.
"""

from localsync._blocking.collection import Collection
from localsync._blocking.database import Database
from localsync._blocking.names import connect, delete_database, list_databases, restore_database
from localsync._blocking.query import Query
from localsync._blocking.upgrade import Upgrade

__all__ = [
    "Collection",
    "Database",
    "Query",
    "Upgrade",
    "connect",
    "delete_database",
    "list_databases",
    "restore_database",
]

# Reprs and tracebacks show the name that users import, and not the private module's.
for _class in (Collection, Database, Query, Upgrade):
    _class.__module__ = __name__
