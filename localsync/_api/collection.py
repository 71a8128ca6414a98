"""The collection that users hold."""

from collections.abc import (
    AsyncIterator,
    Callable,
    Generator,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    ValuesView,
)
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar, overload

from localsync._api.index import Index
from localsync._api.query import Query, Queryable
from localsync._api.write import Write
from localsync._backends.engine import Engine
from localsync._errors import InvalidRowError, KeyNotFoundError
from localsync._live.origins import Origin
from localsync._live.stored import fetch_row
from localsync._operations import rows as operations
from localsync._operations.store import Operation
from localsync._query.doubts import check_indexes
from localsync._query.expressions import Expr, node_of
from localsync._query.pace import in_sorted_slices
from localsync._query.pipeline import Pipeline
from localsync._query.results import order_of_keys
from localsync._state import listening
from localsync._state.backend import preload
from localsync._state.changes import Change
from localsync._state.collection import CollectionState, reading
from localsync._state.status import Status
from localsync._values.drafts import Edit, check_sync
from localsync._values.keys import Key
from localsync._writes.reading import lookup, scan

T = TypeVar("T")
D = TypeVar("D")


class Collection(Queryable[T], Mapping[Any, T]):
    """A read-only mapping from key to row, kept current, with methods that write.

    `Database.collection` and `memory_collection` make it; do not construct one. It shows the
    committed rows with this connection's pending writes on top. Every row that it hands out is a
    private copy: a dict, or an instance of the schema. It is hashed and compared by identity.

    Reads with no await come from memory, and any thread may make them. They raise `NotReadyError`
    until the first load, so await the collection first. On an on-demand collection they always do,
    except for a read by key or a query inside a transaction.

    Each write shows at once where memory can predict it, and returns a `Write` to await for its
    outcome. Bad arguments raise at the call, and whatever depends on the stored rows comes through
    the await. `Write` lists the errors that all writes share.

    Example:
        ```python
        todos = await db.collection("todos")
        await todos.put({"id": 1, "text": "milk", "done": False})
        assert todos[1]["text"] == "milk"
        unfinished = todos.where(F.done == False).all()
        ```
    """

    def __init__(self, engine: Engine, state: CollectionState) -> None:
        self._engine = engine
        self._writer = engine.writer
        self._state = state
        self._codec = state.codec
        self._pipeline = Pipeline(Origin(state, engine.backend, engine.writer), state.name)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        state = self._state
        with reading(state):
            facts: list[str] = [self.status]
            if state.on_demand:
                facts.append("on-demand")
            if state.readable:
                facts.append(f"{len(state.rows.view.records)} rows")
        return f"<localsync.Collection {self.name!r}: {', '.join(facts)}>"

    # Status

    @property
    def name(self) -> str:
        """The name of the store."""
        return self._state.name

    @property
    def status(self) -> Status:
        """One of "idle", "loading", "ready", "error" and "closed".

        It is "idle" until it is awaited, written to or listened to, and "closed" after its own
        `close()`. When its connection closes it is "error" for good, and its rows stay readable.
        """
        with reading(self._state):
            return self._state.status.shown

    @property
    def error(self) -> BaseException | None:
        """Why the status is "error", or None in any other status."""
        with reading(self._state):
            return self._state.status.error

    async def preload(self) -> Self:
        """Start loading, or retry a failed load, and wait until the collection is ready.

        Awaiting the collection does the same. An on-demand collection becomes ready without loading
        rows. A source is never started again: while its collection is in "error", this raises
        that error.

        Returns:
            This collection.

        Raises:
            ConnectionClosedError: The connection is closed.
            NotReadyError: The collection is closed.
            StorageError: The store could not be read or made.
            UniqueError: The stored rows break a unique rule that was named for the collection.
            LockTimeoutError: Making the store, or deleting its expired rows, waited for the write
                lock past the timeout.
            WrongContextError: It was awaited in another event loop, or in a forked child.
        """
        await preload(self._state, self._engine.backend)
        await self._state.indexer.wait()
        self._state.check_open()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        """`await collection` is `await collection.preload()`: it loads it, and gives it."""
        return self.preload().__await__()

    async def close(self) -> None:
        """Wait for this collection's writes, stop its source and free its rows.

        Its streams and live queries end quietly, and later writes raise `NotReadyError`. Nothing
        stored is removed, and `Database.collection` then makes a new object for the store. Closing
        again does nothing.

        Raises:
            RuntimeError: A handler awaited it, and it would have to wait for that handler.
            WrongContextError: It was awaited in another event loop, or in a forked child.
        """
        await self._engine.close_collection(self._state)

    # Reading

    def __getitem__(self, key: Any) -> T:
        """`collection[key]`: read a row from memory.

        Args:
            key: The row's key, which is a tuple if there are several key fields.

        Returns:
            A private copy of the row. Changing it does not change the collection.

        Raises:
            KeyNotFoundError: No row has the key. It is a `KeyError`.
            NotReadyError: The collection is not loaded, or is on-demand.
            InvalidRowError: The stored row is damaged, or fails the schema.
        """
        record = lookup(self._state, key)
        if record is None:
            raise KeyNotFoundError(f"{self._codec.describe(key)} has no row")
        row: T = self._codec.read(key, record)
        return row

    @overload
    def get(self, key: Any, default: None = None) -> T | None: ...
    @overload
    def get(self, key: Any, default: T) -> T: ...
    @overload
    def get(self, key: Any, default: D) -> T | D: ...
    def get(self, key: Any, default: object = None) -> object:
        """Read a row from memory, if there is one.

        Args:
            key: The row's key. What cannot be a key, such as `1.0` or None, has no row.
            default: What to give if no row has the key.

        Returns:
            A private copy of the row, or `default`.

        Raises:
            NotReadyError: The collection is not loaded, or is on-demand; `fetch` works then.
            InvalidRowError: The stored row is damaged, or fails the schema.
        """
        try:
            return self[key]
        except KeyError:
            return default

    def __contains__(self, key: object) -> bool:
        """`key in collection`: whether a row has the key, even a damaged one.

        Args:
            key: The key to look for. What cannot be a key, such as `1.0` or None, has no row.

        Raises:
            NotReadyError: The collection is not loaded, or is on-demand.
        """
        return lookup(self._state, key) is not None

    def __len__(self) -> int:
        """`len(collection)`: the number of rows, with pending writes applied.

        Raises:
            NotReadyError: The collection is not loaded, or is on-demand.
        """
        with reading(self._state):
            return len(scan(self._state).records)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the keys as they are now, in no particular order. Writing meanwhile is safe.

        Raises:
            NotReadyError: The collection is not loaded, or is on-demand.
        """
        with reading(self._state):
            return iter(list(scan(self._state).records))

    def keys(self) -> KeysView[Any]:
        """A view of the keys, in no particular order.

        Iterating gives them as they were when it began, so writing meanwhile is safe. Using the
        view raises `NotReadyError` if the collection is not loaded, or is on-demand.
        """
        return KeysView(self)

    def items(self) -> ItemsView[Any, T]:
        """A view of the keys with private copies of their rows, in no particular order.

        Iterating gives them as they were when it began, so writing meanwhile is safe. Using the
        view raises `NotReadyError` if the collection is not loaded or is on-demand, and
        `InvalidRowError` on reaching a damaged row.
        """
        return _Items(self)

    def values(self) -> ValuesView[T]:
        """A view of private copies of the rows, in no particular order.

        Iterating gives them as they were when it began, so writing meanwhile is safe. Using the
        view raises `NotReadyError` if the collection is not loaded or is on-demand, and
        `InvalidRowError` on reaching a damaged row.
        """
        return _Values(self)

    def is_pending(self, key: Any) -> bool:
        """Tell whether a row shows a write of this connection that is not yet committed.

        Args:
            key: The row's key.

        Returns:
            True from the time that a write to the row shows, a delete too, until it is decided.
        """
        try:
            key = self._codec.check_key(key)
        except InvalidRowError:
            return False
        with reading(self._state):
            return key in self._state.rows.overlay.written

    async def fetch(self, key: Any) -> T | None:
        """Read a row, loading what that needs. It works in every mode.

        On a loaded collection it reads from memory, so it is no newer than `get`: see
        `Database.refresh` for that.

        Args:
            key: The row's key.

        Returns:
            A private copy of the row, with pending writes applied, or None if there is none.

        Raises:
            InvalidRowError: The stored row is damaged, or fails the schema.
            ConnectionClosedError: The connection is closed. `preload`'s other errors apply too.
        """
        await preload(self._state, self._engine.backend)
        try:
            key = self._codec.check_key(key)
        except InvalidRowError:
            return None
        record = await fetch_row(self._pipeline.origin, key)
        return None if record is None else self._codec.read(key, record)

    async def export(self) -> list[T]:
        """Read every committed row, loading what that needs. It works in every mode.

        Returns:
            Private copies of the rows, in key order, without the pending writes.

        Raises:
            InvalidRowError: A stored row is damaged, or fails the schema.
            ConnectionClosedError: The connection is closed. `preload`'s other errors apply too.
        """
        await preload(self._state, self._engine.backend)
        records = dict(await self._engine.backend.export(self._state))  # as of this moment
        rows = []
        async for keys in in_sorted_slices(records, order_of_keys(records)):
            for key in keys:
                record = records[key]
                if record is not None:
                    rows.append(self._codec.read(key, record))
        return rows

    def query(self) -> Query[T]:
        """Start a query. `where`, `order_by` and the other steps also start one, directly.

        Returns:
            The query of all the rows. Nothing is read until it is run.
        """
        return Query(self._pipeline)

    def index(self, expr: Expr) -> Index:
        """Get the ordered index on an expression, making it if need be.

        It lives in this process's memory and is kept current. Queries use it from then on, which
        changes their speed and nothing else.

        Args:
            expr: What to order the rows by, such as `F.votes` or `F.text.lower()`.

        Returns:
            The index, from which keys can be read directly.

        Raises:
            TypeError: `expr` is no expression, or holds an aggregate.
            NotReadyError: The collection is on-demand. Declare its indexes with `indexes=`.

        Example:
            ```python
            most_voted = todos.index(F.votes).take(3, reverse=True)
            ```
        """
        node = node_of(expr, "index")
        if self._state.on_demand:
            raise self._state.why_unreadable()
        check_indexes(self._state.codec, [(node,)])
        self._state.index((node,))
        return Index(self._state, node)

    # Writing

    def insert(self, row: T | Mapping[str, Any]) -> Write[T]:
        """Add a row whose key is not taken.

        Args:
            row: A dict, or an instance of the schema, with its key fields. It is copied now.

        Returns:
            A `Write`. Awaiting it gives the row as stored, with the schema's defaults.

        Raises:
            InvalidRowError: At the call: the row cannot be stored, or fails the schema.
            DuplicateKeyError: Through the await: a stored row has the key.
        """
        put = operations.put(self._codec, row, "insert")
        return Write(self._writer, self._writer.put(self._state, put))

    def put(self, row: T | Mapping[str, Any]) -> Write[T]:
        """Add a row, or overwrite the whole of the one with its key.

        Args:
            row: A dict, or an instance of the schema, with its key fields. It is copied now.

        Returns:
            A `Write`. Awaiting it gives the row as stored, with the schema's defaults.

        Raises:
            InvalidRowError: At the call: the row cannot be stored, or fails the schema.
        """
        put = operations.put(self._codec, row, "put")
        return Write(self._writer, self._writer.put(self._state, put))

    def put_many(self, rows: Iterable[T | Mapping[str, Any]]) -> Write[None]:
        """Add or overwrite rows, all or none.

        Args:
            rows: Dicts, or instances of the schema. They are read and copied now. Of two with one
                key, the later wins.

        Returns:
            A `Write`. Awaiting it gives None.

        Raises:
            InvalidRowError: At the call: a row cannot be stored, or fails the schema.
            TypeError: At the call: `rows` is one row, or is not iterable.
        """
        return self._write(operations.put_many(self._codec, rows))

    def update(
        self, key: Any, edit: Edit[T], *, default: T | Mapping[str, Any] | None = None
    ) -> Write[T]:
        """Change a row. The edit applies to the newest stored row, so no update is lost.

        Args:
            key: The row's key, which the edit cannot change.
            edit: A mapping of the fields to set, in which `MISSING` deletes one; or a plain
                function that changes a draft of the row in place. The function runs again if the
                row was stale, so it must have no side effects.
            default: The row to edit if the key is absent. A dict may leave its key fields out.

        Returns:
            A `Write`. Awaiting it gives the new row, or raises what the function raised.

        Raises:
            KeyNotFoundError: Through the await: no row has the key, and there is no `default`.
            InvalidRowError: At the call: the key, `default` or a value in the mapping cannot be
                stored. Through the await: the edited row cannot be stored, fails the schema or has
                another key, or the stored row is damaged.
            TypeError: At the call: `edit` is an `async def`, or is no mapping or function. Through
                the await: the function left its draft alone and returned a new row.

        Example:
            ```python
            await todos.update(1, {"done": True, "note": localsync.MISSING})
            await todos.update(7, lambda r: r.update(votes=r["votes"] + 1), default={"votes": 0})
            ```
        """
        key = self._key_to_write(key)
        return self._write(operations.update(self._codec, key, edit, default), key)

    def delete(self, key: Any, *, missing_ok: bool = False) -> Write[None]:
        """Remove a row, even a damaged one.

        Args:
            key: The row's key.
            missing_ok: Whether to succeed if no row has the key.

        Returns:
            A `Write`. Awaiting it gives None.

        Raises:
            InvalidRowError: At the call: `key` cannot be a key.
            KeyNotFoundError: Through the await: no row has the key, and `missing_ok` is False.
        """
        key = self._key_to_write(key)
        return self._write(operations.delete(self._codec, key, missing_ok=missing_ok), key)

    def clear(self) -> Write[None]:
        """Remove every row, atomically. It is `replace` with no rows.

        Outside a transaction it shows only when it commits, asks no handler, and overtakes writes
        that still wait for one.

        Returns:
            A `Write`. Awaiting it gives None.

        Raises:
            ValueError: A source owns the rows, or the store is replicated.
        """
        return self.replace(())

    def replace(self, rows: Iterable[T | Mapping[str, Any]]) -> Write[None]:
        """Make these the only rows, atomically.

        Outside a transaction it shows only when it commits, asks no handler, and overtakes writes
        that still wait for one.

        Args:
            rows: Dicts, or instances of the schema. They are read and copied now.

        Returns:
            A `Write`. Awaiting it gives None.

        Raises:
            InvalidRowError: At the call: a row cannot be stored, or fails the schema.
            DuplicateKeyError: At the call: two of the rows have one key.
            TypeError: At the call: `rows` is one row, or is not iterable.
            ValueError: A source owns the rows, or the store is replicated.
        """
        records = operations.replacement(self._codec, rows)
        return Write(self._writer, self._writer.replace(self._state, records))

    def _key_to_write(self, given: object) -> Key:
        return operations.key_to_write(self._codec, given, self._state.rows.view.records)

    def _write(self, operation: Operation, key: Key = None) -> Write[Any]:
        return Write(self._writer, self._writer.write(self._state, operation, key))

    # Listening

    def subscribe(
        self,
        listener: Callable[[list[Change[T]]], object],
        *,
        committed: bool = False,
        initial: bool = False,
    ) -> Callable[[], None]:
        """Call a function with each set of changes, whichever process made them.

        Applying the changes in turn to the rows at the time of subscribing gives the current rows.
        An idle collection starts loading.

        Args:
            listener: A plain function of a list of `Change`. It runs once every collection is up to
                date, and may write. What it raises is logged, and harms nothing else.
            committed: Whether to hear only what is stored. By default it also hears pending writes,
                and their undoing if they fail.
            initial: Whether to hear the current rows first, as inserts.

        Returns:
            A function that unsubscribes.

        Raises:
            TypeError: `listener` is an `async def`, for which there is `changes`, or no function.
            NotReadyError: `initial` was asked of an on-demand collection.

        Example:
            ```python
            unsubscribe = todos.subscribe(lambda changes: print([c.key for c in changes]))
            await todos.update(1, {"done": True})
            unsubscribe()
            ```
        """
        check_sync(listener, "a listener must be a plain function")
        return listening.subscribe(self._state, listener, committed=committed, initial=initial)

    @asynccontextmanager
    async def changes(
        self, *, committed: bool = False, initial: bool = False
    ) -> AsyncIterator[AsyncIterator[list[Change[T]]]]:
        """Open a stream of what `subscribe` hears, for code that awaits. Use `async with`.

        While its reader is slow it keeps one merged change for each key, so it is bounded and loses
        nothing. It ends quietly when this program closes the collection or the connection.

        Args:
            committed: Whether to hear only what is stored. By default it also hears pending writes,
                and their undoing if they fail.
            initial: Whether to hear the current rows first, as inserts.

        Returns:
            A context manager that gives an async iterator of lists of `Change`.

        Raises:
            NotReadyError: On entering: `initial` was asked of an on-demand collection.
            ConnectionClosedError: While iterating: the connection closed for any other reason.

        Example:
            ```python
            async with todos.changes(committed=True) as stream:
                await todos.update(1, {"done": True})
                async for changes in stream:
                    print([(change.key, change.fields) for change in changes])
                    break
            ```
        """
        with listening.stream(self._state, committed=committed, initial=initial) as stream:
            yield stream

    def on_status(self, listener: Callable[[Status], object]) -> Callable[[], None]:
        """Call a function with each new `status`. It does not hear the present one.

        Args:
            listener: A plain function of the status. What it raises is logged.

        Returns:
            A function that unsubscribes.

        Raises:
            TypeError: `listener` is an `async def`, or is no function.
        """
        return self._state.audience.status_listeners.add(listener)

    def _snapshot(self) -> Iterator[tuple[Key, T]]:
        with reading(self._state):
            records = scan(self._state).records.copy()
        codec = self._codec
        return ((key, codec.read(key, record)) for key, record in records.items())


class _Items(ItemsView[Any, T]):
    _mapping: Collection[T]

    def __iter__(self) -> Iterator[tuple[Any, T]]:
        return self._mapping._snapshot()


class _Values(ValuesView[T]):
    _mapping: Collection[T]

    def __iter__(self) -> Iterator[T]:
        return (row for _, row in self._mapping._snapshot())

    def __contains__(self, value: object) -> bool:
        return any(row == value for row in self)
