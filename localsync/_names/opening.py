"""Opening a database at its turn, and making or upgrading it where that is due."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from localsync._errors import DatabaseNotFoundError, VersionError
from localsync._names.making import make_file
from localsync._names.migration import Migration
from localsync._names.name_lock import NameLock, Request
from localsync._names.options import OpenOptions
from localsync._names.paths import DatabasePaths
from localsync._names.steps import Callback, Steps, blocking
from localsync._storage import files, layout
from localsync._storage.connection import Connection

Migrate: TypeAlias = Callable[[Migration], object]
"""Runs the program's `on_upgrade`, and ends only when no step of the migration is under way."""


class Writer(Protocol):
    """The owner of the SQLite connection that writes. Its methods block."""

    def open(self) -> Connection: ...

    def disconnect(self) -> None:
        """Close the connection, if it is open, which rolls back what is not committed."""


class ClientHandles(Protocol):
    """The owner of all that opening acquires. If the request fails, the client closes it."""

    @property
    def writer(self) -> Writer: ...

    def watch_forks(self) -> None:
        """Keep the children that are forked from now on away from the file."""

    def attach(self, paths: DatabasePaths) -> None:
        """Take a lease, and so become one of the database's connections. It may be retried.

        The `paths` are those that were asked for, with any link followed.
        """


def open_request(
    options: OpenOptions, handles: ClientHandles, migrate: Migrate | None
) -> Request[int]:
    """The request ends with the version of the database, to which `handles` are then attached."""
    lock = NameLock(options.paths, "open", only_if_used=not options.create, timeout=options.timeout)
    return Request(lock, _Opening(options, lock, handles, migrate).steps())


@dataclass(frozen=True)
class _Opening:
    options: OpenOptions
    lock: NameLock
    handles: ClientHandles
    migrate: Migrate | None

    def steps(self) -> Steps[int]:
        is_used = yield from self.lock.reach_head()
        if not is_used:
            raise self._not_found()
        try:
            sql = yield from self._connect()
            version = yield from self._bring_to_version(sql)
            yield from self.lock.retry(partial(self.handles.attach, self.lock.paths))
        except BaseException:
            # Now, while at the head: the next request would take it for a plain tool's connection.
            yield from blocking(self.handles.writer.disconnect)
            raise
        return version

    def _connect(self) -> Steps[Connection]:
        path = self.options.paths.path
        if not self.options.create:
            size = yield from blocking(files.size, path)
            if size == 0:
                raise self._not_found()
        could_be_open = yield from blocking(files.could_be_open, path)
        if not could_be_open:
            yield from self.lock.evict("removed")  # any connection left is to files that are gone
            yield from blocking(files.remove_orphans, path)
        return (yield from blocking(self._open_file))

    def _open_file(self) -> Connection:
        self.handles.watch_forks()
        make_file(self.options.paths.path)
        return self.handles.writer.open()

    def _configure(self, sql: Connection) -> None:
        path = self.options.paths.path
        layout.configure(sql, self.options.durability)
        sql.raise_shield(path, files.companions(path).shm)

    def _bring_to_version(self, sql: Connection) -> Steps[int]:
        read_version = partial(layout.stored_version, sql, self.options.paths.path)
        stored: int | None = yield from self.lock.retry(read_version)
        wanted = self._wanted_version(stored)
        # Only now, since it changes the file, and a file that is refused is left as it is.
        yield from self.lock.retry(partial(self._configure, sql))
        if wanted != stored:
            yield from self._upgrade(sql, stored, wanted)
        return wanted

    def _wanted_version(self, stored: int | None) -> int:
        """The version to open at, given the stored one, which is None if there is no database."""
        asked = self.options.version
        if stored is None:
            if not self.options.create:
                raise self._not_found()
            return 0 if asked is None else asked
        if asked is None:
            return stored
        if asked < stored:
            raise VersionError(
                f"database {self.options.paths.name!r} is at version {stored}, and this program "
                f"asks for version {asked}; update the program, or delete the database"
            )
        return asked

    def _upgrade(self, sql: sqlite3.Connection, stored: int | None, wanted: int) -> Steps[None]:
        """Make or upgrade the database in one transaction, which a failure's disconnect undoes."""
        yield from self.lock.evict("upgrade")
        yield from self.lock.retry(partial(_begin, sql))
        if stored is None:
            yield from blocking(layout.create, sql)
        migration = Migration(sql, old_version=stored or 0, new_version=wanted)
        if self.migrate is not None and migration.new_version > migration.old_version:
            try:
                yield Callback(partial(self.migrate, migration))
            finally:
                migration.end()
        yield from migration.commit()

    def _not_found(self) -> DatabaseNotFoundError:
        paths = self.options.paths
        return DatabaseNotFoundError(
            f"there is no database {paths.name!r} in {paths.path.parent}; "
            "check the name and the folder, or create it"
        )


def _begin(sql: sqlite3.Connection) -> None:
    sql.execute("BEGIN IMMEDIATE")
