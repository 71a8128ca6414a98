"""What an open connection must look at again whenever the file's schema has changed under it."""

import sqlite3
from pathlib import Path

from localsync._errors import StorageError, VersionError, closed_error
from localsync._log import log
from localsync._storage import layout, repair
from localsync._storage.history import current_origin, schema_version
from localsync._storage.replicated import summary
from localsync._storage.replicated.outbox import Author


class Upkeep:
    """Its methods run in the caller's transaction, and cost one statement if all is as it was."""

    def __init__(self, name: str, path: Path, version: int | None) -> None:
        self.name = name
        self._path = path
        self._version = version
        self._version_held_at: int | None = None
        self.whole_at: int | None = None
        """The latest schema versions at which each was found to be so."""
        self.origin = 0
        """Of the file's history. `mend` sets it."""
        self.author: Author | None = None
        """Whose mutations the connection makes; None if no store is replicated. `mend` sets it."""

    def check_version(self, sql: sqlite3.Connection) -> None:
        """Raise if a tool has restored something that is not this version of this database."""
        schema = schema_version(sql)
        if schema == self._version_held_at:
            return
        try:
            version = layout.stored_version(sql, self._path)
        except (StorageError, VersionError):  # another program's file, or a newer format
            version = None
        if version != self._version:
            raise closed_error(self.name, "restore")
        self._version_held_at = schema

    def mend(self, sql: sqlite3.Connection) -> bool:
        """Before writing: check the version, and add what the file lacks. True if it lacked any.

        With a trigger missing, a write would be unheard, and a stale one would pass for current.
        """
        schema = schema_version(sql)
        if schema == self.whole_at:
            return False
        self.check_version(sql)
        for store in repair.add_missing_parts(sql):
            log.warning("putting back the triggers of the store %r in %r", store, self.name)
        if schema_version(sql) != schema:
            return True
        self.origin = current_origin(sql)
        self.author = self._author_now(sql)
        self.whole_at = schema
        return False

    def _author_now(self, sql: sqlite3.Connection) -> Author | None:
        """A store gains triggers as it becomes replicated, so that is a change of the schema."""
        if not summary.replicated_stores(sql):
            return None
        if self.author is not None and self.author.origin == self.origin:
            return self.author
        return Author(self.origin, self._version or 0)
