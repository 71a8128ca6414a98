"""The class that users hold."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Self, TypeAlias
from uuid import UUID

from localsync._postgres import install
from localsync._postgres.access import Access, scoped_access
from localsync._postgres.address import Address
from localsync._postgres.pool import Pool
from localsync._postgres.remote import ScopedRemote
from localsync._postgres.table import Table
from localsync._postgres.watch import Watcher
from localsync._replication.remote import Page, Pull, Review, checked_seconds
from localsync._values.mutations import Mutation, Refusal

ScopeValue: TypeAlias = int | str | UUID

_KEEP = timedelta(days=30)
_LONGEST_KEEP = timedelta(days=365_000)


class Postgres:
    """A PostgreSQL database to replicate through. It is a remote that sees every scope.

    It needs PostgreSQL 13 or later, and the primary. It connects when it is used, with up to ten
    connections, and keeps nothing in a session, so a pooler in transaction mode may stand between.
    Close it, or use `async with`. Use it from one event loop at a time.

    Args:
        conninfo: A URL, or libpq's `name=value` settings. What it leaves out comes from the usual
            environment variables. No error or `repr` shows its password.
        watch: The seconds between the queries that look for news, while any `wait` is under way.
        timeout: The seconds that an exchange with the server may take, and that a `wait` lasts.

    Raises:
        ValueError: `conninfo` cannot be read, or a number is not positive.

    Example:
        ```python
        from localsync.postgres import Postgres, Table

        async with Postgres("postgresql:///shop") as server:
            await server.install(["products", Table("sales", scope="shop")])
        ```
    """

    def __init__(self, conninfo: str, *, watch: float = 0.1, timeout: float = 60.0) -> None:
        self._pool = Pool(Address(conninfo), checked_seconds(timeout, "timeout"))
        self._watcher = Watcher(self._pool, checked_seconds(watch, "watch"))
        self._everything = ScopedRemote(self._pool, self._watcher, Access())

    async def install(self, tables: Iterable[str | Table], *, keep: timedelta = _KEEP) -> None:
        """Make tables ready to be replicated: the schema `localsync`, and triggers on each.

        Run it as the tables' owner, and again at will: it locks a table only if its triggers must
        change. It is one transaction. Tables that were installed before, and are not named, stay.

        Args:
            tables: Each a `Table`, which states all its options, or a plain name, which keeps
                those that it was installed with.
            keep: For how long changes stay in the log. A machine that was away for longer loads
                afresh.

        Raises:
            ValueError: A table or a column does not exist, a table has no primary key, a key or
                scope column has another type than integer, text or UUID, or a store is taken.
            RemoteBlockedError: The role may not do this, or a table stayed locked for ten seconds.
            ConnectionError: The server is out of reach.
        """
        await self._pool.run(partial(install.install, _checked_tables(tables), _checked_keep(keep)))

    async def uninstall(self) -> None:
        """Remove the triggers and the schema `localsync`, if they are there.

        The server forgets which mutations it has decided. So after another `install`, a machine
        that never had its answer has its write applied a second time.

        Raises:
            RemoteBlockedError: The role may not do this, a table stayed locked for ten seconds, or
                something of yours depends on that schema.
            ConnectionError: The server is out of reach.
        """
        await self._pool.run(install.uninstall)

    async def reset(self) -> None:
        """Make every machine load afresh. Their unsent writes are kept.

        Call it after a change that fires no trigger, such as detaching a partition.

        Raises:
            RemoteBlockedError: Nothing is installed, or the role may not do this.
            ConnectionError: The server is out of reach.
        """
        await self._pool.run(install.reset)

    def scoped(
        self,
        scopes: Mapping[str, ScopeValue | Collection[ScopeValue]],
        *,
        settings: Mapping[str, str] | None = None,
        review: Review | None = None,
    ) -> ScopedRemote:
        """A remote that reads and writes only the rows of some scopes, and reads shared tables.

        It costs nothing to make, shares this server's connections, and needs no closing.

        Args:
            scopes: For each scope's name, a value or a list of them. A table whose scope is not
                named here is blocked.
            settings: Set in each of its transactions, for policies and audit triggers to read with
                `current_setting`.
            review: An `async def review(mutation)`, the backend's say. It returns None to let the
                mutation pass, a `Refusal`, or a mutation whose patches are applied in its place.
                Those may go past `allow`, `columns` and `writable`, but not past the scopes. It
                sees only undecided mutations, each after those before it were applied, and may see
                one twice. An exception in it fails the push, and rejects nothing.

        Returns:
            The remote, for `db.replicate`.

        Raises:
            TypeError: A scope's value is None, or anything else but an int, a str or a UUID.
            ValueError: A scope's value is longer than 255 characters.

        Example:
            ```python
            remote = server.scoped({"shop": 7}, settings={"app.user": "ann"})
            ```
        """
        return ScopedRemote(self._pool, self._watcher, scoped_access(scopes, settings, review))

    async def push(self, mutations: Sequence[Mutation]) -> list[Refusal | None]:
        """Decide mutations, in order, each in a transaction of its own and exactly once.

        Args:
            mutations: In the machine's commit order. One that is sent again gets its first answer.

        Returns:
            The answers for the first of them, which are on the server's disk: None for accepted.
            They end before a mutation that fails, or when half of `timeout` has passed.

        Raises:
            RemoteBlockedError: The first mutation needs a grant, a table, a column or a lock that
                it cannot get, or the credentials are bad.
            ConnectionError: The server is out of reach.
            TimeoutError: It did not answer in time.
        """
        return await self._everything.push(mutations)

    async def pull(self, request: Pull) -> Page:
        """Give the changes since a cursor, about 1 MiB at a time.

        Args:
            request: The stores and the cursor. A cursor that cannot be read, or is another
                scope's, resets every store.

        Returns:
            The next page. Its cursor is a str.

        Raises:
            RemoteBlockedError: A store is not installed or has other key fields than its table, a
                grant is missing, the credentials are bad, or the server is a standby.
            ConnectionError: The server is out of reach.
            TimeoutError: It did not answer in time.
        """
        return await self._everything.pull(request)

    async def wait(self, request: Pull) -> None:
        """Return when a pull would bring news, or after `timeout`. It holds no connection.

        Args:
            request: The pull that would be made.

        Raises:
            RemoteBlockedError: That pull would raise it.
            ConnectionError: The server is out of reach.
        """
        await self._everything.wait(request)

    async def close(self) -> None:
        """End the connections. Calls that are under way, and later ones, raise `RuntimeError`."""
        await self._pool.close()
        await self._watcher.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return "<localsync.postgres.Postgres>"


def _checked_tables(tables: object) -> list[str | Table]:
    if isinstance(tables, str) or not isinstance(tables, Iterable):
        raise TypeError(f"tables must be a list of names and Tables, not {tables!r}")
    return [each if isinstance(each, Table) else Table(each).name for each in tables]


def _checked_keep(keep: object) -> timedelta:
    if not isinstance(keep, timedelta):
        raise TypeError(f"keep must be a timedelta, not {keep!r}")
    if keep <= timedelta():
        raise ValueError(f"keep must be positive, not {keep!r}")
    return min(keep, _LONGEST_KEEP)
