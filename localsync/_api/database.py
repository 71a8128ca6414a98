"""The connection that users hold."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast, overload

from localsync._api.awaitables import Deferred
from localsync._api.collection import Collection
from localsync._api.write import Write
from localsync._backends.sqlite.backend import SqliteBackend
from localsync._backends.sqlite.backup import backup
from localsync._errors import CloseReason
from localsync._names.info import DatabaseInfo, describe
from localsync._names.paths import resolve_file
from localsync._operations import rows as operations
from localsync._operations.declaration import check_agrees, check_option, check_rules
from localsync._query.doubts import check_indexes, check_rule_fields
from localsync._query.expressions import Expr
from localsync._query.index_terms import index_terms
from localsync._state.backend import Needs
from localsync._state.collection import until_queries_are_current
from localsync._storage.layout import check_key, check_store_name
from localsync._values.journal import encode_meta
from localsync._values.keys import KeyFields, key_fields
from localsync._values.records import RowCodec
from localsync._values.rules import UniqueArgument, named_rules
from localsync._writes.pending import running
from localsync._writes.proposal import Handler, check_handler

if TYPE_CHECKING:
    from localsync._api.replicating import Replicating
    from localsync._replication.remote import Remote

T = TypeVar("T")
Mode: TypeAlias = Literal["eager", "on-demand"]


class _Default(str):
    """Tells an argument that was left out from the same text given."""


_EAGER = cast(Mode, _Default("eager"))


class Database:
    """A connection to a database, which any number of processes can have open at once.

    `localsync.connect` makes it; do not construct one. Keep one for the life of a process. Once it
    has closed it never reopens: connect again.

    It belongs to the event loop that opened it. Any thread may make the reads that have no await,
    but a write or an await from elsewhere raises `WrongContextError`, as does using it in a forked
    child.

    Example:
        ```python
        async with localsync.connect("app") as db:
            todos = await db.collection("todos")
            await todos.put({"id": 1, "text": "milk"})
        ```
    """

    def __init__(self, backend: SqliteBackend, version: int) -> None:
        self._backend = backend
        self._engine = backend.engine
        self._paths = backend.handles.paths
        self._version = version
        self._collections: dict[str, Collection[Any]] = {}

    def __repr__(self) -> str:
        state = f"closed ({self.close_reason})" if self.close_reason else "open"
        return f"<localsync.Database {self.name!r}, version {self.version}: {state}>"

    @property
    def name(self) -> str:
        """The name that it was opened by."""
        return self._paths.name

    @property
    def path(self) -> Path:
        """The SQLite file, `<directory>/<name>.sqlite3`."""
        return self._paths.path

    @property
    def version(self) -> int:
        """The application's version of the data when it was opened; 0 if none was ever named."""
        return self._version

    @property
    def close_reason(self) -> CloseReason | None:
        """Why the connection closed, or None while it is open.

        - "explicit": this program closed it, or its event loop ended.
        - "upgrade": someone connected with a higher version.
        - "delete": someone is deleting the database.
        - "restore": someone is restoring a backup, or a plain tool restored one of another version
          or from before this connection's replication.
        - "removed": its files were removed from outside.
        - "error": a fault inside localsync, which is the `__cause__` of each
          `ConnectionClosedError`.
        """
        return self._engine.closure.reason

    @overload
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: type[T],
        indexes: Iterable[Expr | tuple[Expr, ...]] = (),
        mode: Mode = ...,
        on_write: Handler | None = None,
        unique: UniqueArgument = None,
        expires: str | None = None,
    ) -> Collection[T]: ...
    @overload
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: None = None,
        indexes: Iterable[Expr | tuple[Expr, ...]] = (),
        mode: Mode = ...,
        on_write: Handler | None = None,
        unique: UniqueArgument = None,
        expires: str | None = None,
    ) -> Collection[dict[str, Any]]: ...
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: Any = None,
        indexes: Iterable[Expr | tuple[Expr, ...]] = (),
        mode: Mode = _EAGER,
        on_write: Handler | None = None,
        unique: UniqueArgument = None,
        expires: str | None = None,
    ) -> Collection[Any]:
        """Get the collection of a store, which is made on first use. Await the result to load it.

        Asking again gives the same object until that is closed, and an option given then must
        agree with it. On a closed connection the collection is in "error", and awaiting it raises.

        Args:
            name: The store's name. It cannot start with `_` or `sqlite_`, or differ from another's
                only by case.
            key: The key field, or a tuple of them. A store remembers it, so None means the store's
                own, or "id" for a new store.
            schema: A dataclass, TypedDict, msgspec Struct or pydantic model. Writes are validated
                by it, and reads give its instances. With None, rows are dicts.
            indexes: Expressions to index, such as `[F.votes]`. A tuple among them is one compound
                index, as in `[(F.state, F.priority)]`. Asking again with others adds them.
            mode: "eager" holds every row in memory. "on-demand" is for stores larger than memory:
                it holds only what its live queries and pending writes need, and is read by awaits
                such as `fetch`.
            on_write: An `async def` that is given a `Proposal` for each write before it is stored.
                Returning approves the write, and raising rejects it.
            unique: A list of rules, each a field or a tuple of fields in which no two rows may
                have the same values, as in `["email", ("org", "name")]`. Those are `str`, `int`,
                `UUID` or `date`, and a row with None or nothing in one of them is exempt.
            expires: A field that holds an aware datetime or a Unix time, at which the row is
                deleted. The store remembers both kinds of rule, from the collection's next use, and
                they then bind every process.

        Returns:
            The collection. A new one is idle until it is awaited, written to or listened to.

        Raises:
            TypeError: An argument has the wrong type, or `schema` is no class that can serve.
            ValueError: The name or the mode is not allowed, `key` or `expires` is not the store's,
                the store is replicated and given a rule, or an option contradicts the collection
                that is already open.
            WrongContextError: It was called in a forked child.

        Example:
            ```python
            @dataclass
            class Note:
                id: int
                text: str = ""


            notes = await db.collection("notes", schema=Note, indexes=[F.text])
            assert await notes.put({"id": 1}) == Note(1, "")
            ```
        """
        engine, stores = self._engine, self._backend.stores
        engine.home.check_process()
        check_store_name(name, [*stores.catalog, *engine.collections])
        check_handler(on_write)
        if mode not in ("eager", "on-demand"):
            raise ValueError(f'mode must be "eager" or "on-demand", not {mode!r}')
        fields = None if key is None else key_fields(key)
        declared = index_terms(indexes)
        stored = stores.catalog.get(name)
        if stored is not None and fields is not None:
            check_key(name, stored.key, fields)
        rules = named_rules(unique, expires)
        check_rules(name, rules, stored, is_replicated=self._backend.replication.includes(name))

        with engine.holding_still():
            state = engine.collections.get(name)
            if state is None:
                known = fields if stored is None else stored.key
                codec = RowCodec(name, "id" if known is None else known, schema)
                on_demand = mode == "on-demand"
                state = engine.open_collection(codec, on_demand=on_demand, on_write=on_write)
                stores.add(state, key_assumed=known is None)
                self._backend.replication.mark(state)
                self._collections[name] = Collection(engine, state)
            else:
                check_agrees(state.codec, fields, schema)
                current_mode = "on-demand" if state.on_demand else "eager"
                check_option(name, "mode", None if mode is _EAGER else mode, current_mode)
                check_option(name, "on_write", on_write, state.on_write)
            check_indexes(state.codec, declared)
            check_rule_fields(state.codec, rules)
            self._backend.declare(state, declared, rules)
            return self._collections[name]

    def transaction(
        self,
        fn: Callable[[], T],
        *,
        on_write: Handler | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Write[T]:
        """Run a function, with any reads and writes on this connection's collections, as one write.

        It is all or nothing, and serializable across processes. Inside, reads and queries see its
        own writes, and a write raises its errors at the call, where they can be caught. A nested
        transaction joins the outer one.

        Args:
            fn: A plain function of no arguments. It runs now, and again if what it read was stale,
                so it must have no side effects.
            on_write: An `async def` that is given one `Proposal` for the whole transaction. It is
                needed if `fn` changes a collection that has a handler, which is then not asked.
            meta: A dict that travels to the server with the mutation, if `fn` changes a replicated
                store. It can hold what a row can, and is copied now.

        Returns:
            A `Write`, which lists the errors that all writes share. Awaiting it gives what `fn`
            returned in its last run, or raises what `fn` raised.

        Raises:
            TypeError: At the call: `fn` is an `async def`, or an argument has the wrong type.
            ValueError: At the call: `meta` cannot be stored. Through the await: `fn` wrote to a
                memory collection or through another connection, or it needed an `on_write`.

        Example:
            ```python
            def claim() -> int | None:
                todo = todos.where(F.done == False).order_by(F.votes.desc()).first()
                if todo is None:
                    return None
                todos.update(todo["id"], {"done": True})
                return int(todo["id"])


            claimed = await db.transaction(claim)  # exactly one process gets each
            ```
        """
        check_handler(on_write)
        writer = self._engine.writer
        body = operations.transaction(fn)
        return Write(writer, writer.transaction(body, on_write, encode_meta(meta)))

    def replicate(
        self,
        remote: "Remote",
        collections: Iterable[Collection[Any]],
        *,
        merge: Mapping[str, Mapping[str, str]] | None = None,
        identity: str | None = None,
        poll: float = 5.0,
    ) -> "Replicating":
        """Replicate stores through a server. Await the result, or use `async with`.

        It needs no network. The stores stay replicated from now on: each write to them, by any
        process, is queued in its own commit, and sent while some process has called this. Rows that
        they hold already are queued as inserts.

        Args:
            remote: The server, such as a `localsync.postgres.Postgres`. A database has only one.
            collections: Collections of this connection. Name parents before their children.
            merge: For each store, the fields on which writes do not conflict: with "add" their
                differences add up, and with "last" the last to arrive wins. The database remembers
                it, and None keeps it.
            identity: Names the user. The database remembers the first, and refuses any other, so
                that no one's queued work is sent as someone else's.
            poll: The seconds between pulls, if the remote has no `wait`.

        Returns:
            An awaitable of the `localsync.replication.Replication`, which is then yours to close.

        Raises:
            TypeError: At the call: an argument has the wrong type.
            ValueError: At the call: a collection is not this connection's, or `merge` or `poll` is
                not allowed. Through the await: the database has another identity, or a store has
                rules or holds a damaged row. Nothing is changed then.
            ConnectionClosedError: The connection is closed.

        Example:
            ```python
            merge = {"orders": {"total": "add"}}
            async with db.replicate(remote, [orders], merge=merge) as syncing:
                await orders.put({"id": 1, "total": 5})  # stored here, online or not
                await syncing.sync()  # and now on the server
            ```
        """
        # Only here, so that a program which does not replicate never loads it.
        from localsync._api.replicating import replicate

        return replicate(self._backend, self._version, remote, collections, merge, identity, poll)

    async def refresh(self) -> None:
        """Make visible all that any process committed before this call.

        Collections follow other processes by themselves, a moment behind. This is for a read that
        must see what another process has just reported as stored. Writes never need it.

        Raises:
            ConnectionClosedError: The connection is closed.
            StorageError: The file could not be read.
        """
        await self._backend.refresh(Needs())
        for state in list(self._engine.collections.values()):
            await state.indexer.wait()
        await until_queries_are_current(self._engine.collections.values())

    async def flush(self) -> None:
        """Wait until every earlier write of this connection has its outcome.

        Raises:
            Exception: The error of the earliest failed write that nobody awaited. It is raised
                once, and all such failures are logged.
            RuntimeError: An `on_write` handler awaited it, and so would wait for itself.
        """
        await self._engine.flush()

    async def info(self) -> DatabaseInfo:
        """Describe the database as it is committed now.

        Returns:
            Its name, path, version and size, and the number of rows in each store.

        Raises:
            ConnectionClosedError: The connection is closed.
            StorageError: The file could not be read.
        """
        info = await self._backend.reads.read(describe, self.path)
        assert info is not None
        return info

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the committed data to one file, from one snapshot, while others go on writing.

        The file appears whole or not at all, in place of any older one, and with the database's
        permissions. `restore_database` puts it back. To have writes in it that you have not
        awaited, `flush` first.

        Args:
            path: The file to make, in a folder that exists.

        Raises:
            StorageError: The file cannot be written, or the database is damaged. An older file at
                that path is left as it was.
            ConnectionClosedError: The connection is closed, or closed before the copy was done.
            LockTimeoutError: A stopped process kept it waiting past the connection's `timeout`.
            TypeError: `path` is no path.
            ValueError: `path` names no file.

        Example:
            ```python
            await db.backup("app.backup")
            ```
        """
        backend = self._backend
        await backup(backend.handles, self._engine, backend.reads, resolve_file(path))

    def close(self) -> Deferred[None]:
        """Close the connection. This takes effect at the call, whether or not it is awaited.

        Later writes raise `ConnectionClosedError`. Those already in the commit queue finish, and
        those that still wait for a handler fail, so `flush` first to let them through. The
        collections go to "error" and keep their rows readable. Closing again does nothing more.

        Returns:
            An awaitable, which ends when the last writes have finished and the file is released.
            It may be dropped, or given to `asyncio.create_task`.

        Raises:
            RuntimeError: It was called inside a transaction or an edit.
            WrongContextError: It was called from another thread or event loop, or a forked child.
        """
        if self.close_reason is None:
            self._engine.home.check()
            if running.write is not None:
                raise RuntimeError("a transaction or an edit cannot close a connection")
            self._engine.shut("explicit")
        return Deferred(self._until_closed)

    async def wait_closed(self) -> CloseReason:
        """Wait until the connection has closed, for any reason, and its last writes have finished.

        It closes nothing itself. A long-running program awaits it to know when to connect again.

        Returns:
            The `close_reason`.

        Raises:
            WrongContextError: It was awaited in another event loop, or in a forked child.
        """
        await self._until_closed()
        assert self.close_reason is not None
        return self.close_reason

    async def _until_closed(self) -> None:
        finished = self._engine.closure.finished
        if not finished.is_set():
            self._engine.home.check()
            await finished.wait()

    async def _leave(self, error: BaseException | None) -> None:
        """The end of `async with`: flush, unless there was an error, and close."""
        if self._backend.handles.forks.forked:
            return
        with self._engine.reporting_a_long_wait():
            try:
                if error is None:
                    await self.flush()
            except BaseException as interruption:
                error = interruption
                raise
            finally:
                if error is not None and not isinstance(error, Exception):
                    self._backend.hurry()
                await self.close()
