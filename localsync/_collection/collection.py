"""The collection that users hold."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Callable,
    Generator,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    ValuesView,
)
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar

from localsync._collection import operations
from localsync._collection.attempt import Needs, running
from localsync._collection.events import Change, Stream, describe
from localsync._collection.index import Index
from localsync._collection.query import Query, Queryable
from localsync._collection.rows import Rows
from localsync._collection.status import Status, shown
from localsync._collection.writes import Write
from localsync._errors import InvalidRowError, KeyNotFoundError
from localsync._query.expressions import Expr, node_of
from localsync._query.pipeline import Pipeline
from localsync._query.table import Delta
from localsync._values.drafts import Edit, check_sync
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.order import sort_key

T = TypeVar("T")


class Collection(Queryable[T], Mapping[Any, T]):
    """A read-only mapping from key to row, kept current, with methods that write.

    It shows the committed rows with this connection's pending writes on top. Every row that it
    hands out is a private copy.
    """

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._pipeline = Pipeline(rows, rows.name)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        rows = self._rows
        size = f", {len(rows.view.records)} rows" if rows.readable else ""
        return f"<Collection {self.name!r}: {self.status}{', on-demand' * rows.on_demand}{size}>"

    # Status

    @property
    def name(self) -> str:
        """The name of the store."""
        return self._rows.name

    @property
    def status(self) -> Status:
        """One of "idle", "loading", "ready", "error" and "closed"."""
        return shown(self._rows.phase)

    @property
    def error(self) -> BaseException | None:
        """Why the status is "error"."""
        return self._rows.error

    async def preload(self) -> Self:
        """Start loading, or retry a failed load, and wait until the collection is ready."""
        await self._rows.preload()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.preload().__await__()

    async def close(self) -> None:
        """Wait for this collection's writes, stop its source and free its rows."""
        await self._rows.close()

    # Reading

    def __getitem__(self, key: Any) -> T:
        rows = self._rows
        if (type(key) is int or type(key) is str) and rows.readable and running.attempt is None:
            record = rows.view.records.get(key)  # what `lookup` would do, without the calls
        else:
            record = rows.lookup(self._key(key))
        if record is None:
            raise KeyNotFoundError(f"{rows.codec.describe(key)} has no row")
        row: T = rows.codec.read(key, record)
        return row

    def __contains__(self, key: object) -> bool:
        return self._rows.lookup(self._key(key)) is not None

    def __len__(self) -> int:
        return len(self._rows.scan().records)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._rows.scan().records))

    def items(self) -> ItemsView[Any, T]:
        """The keys and rows. Iterating gives them as they were when it began."""
        return _Items(self)

    def values(self) -> ValuesView[T]:
        """The rows. Iterating gives them as they were when it began."""
        return _Values(self)

    def is_pending(self, key: Any) -> bool:
        """Whether this row shows a write that is not yet committed."""
        return self._key(key) in self._rows.pending

    async def fetch(self, key: Any) -> T | None:
        """The row, or None. It loads what it must, so it works in every mode."""
        rows, key = self._rows, self._key(key)
        await rows.preload()
        if not rows.on_demand or key is MISSING:
            record = rows.view.records.get(key)
        else:
            rows.hold([key])
            try:
                await rows.ledger.refresh(Needs({rows: {key: None}}))
                rows.check_open()
                record = rows.view.records.get(key)
            finally:
                rows.release([key])
                rows.ledger.publish()
        return None if record is None else rows.codec.read(key, record)

    async def export(self) -> list[T]:
        """The committed rows, in key order."""
        rows = self._rows
        await rows.preload()
        records = await rows.ledger.export(rows)
        keys = sorted(records, key=sort_key)
        return [rows.codec.read(key, record) for key in keys if (record := records[key])]

    def query(self) -> Query[T]:
        """The query of all its rows. `where`, `order_by` and the rest also start one."""
        return Query(self._pipeline)

    def index(self, expr: Expr) -> Index:
        """The ordered index on an expression, made if need be. Queries use it from then on."""
        node = node_of(expr, "index")
        if self._rows.on_demand:
            self._rows.scan()  # raises: the rows are not in memory
        self._rows.view.index(node)
        return Index(self._rows, node)

    def _key(self, key: object) -> Key:
        """A key to look up. `True` and `1.0` would find the row of `1`, and are not keys."""
        try:
            return self._rows.codec.check_key(key)
        except InvalidRowError:
            return MISSING

    # Writing

    def insert(self, row: T) -> Write[T]:
        """Add a row. Awaiting gives it, or `DuplicateKeyError` if its key is taken."""
        return self._submit(*operations.put(self._rows, row, overwrite=False))

    def put(self, row: T) -> Write[T]:
        """Add a row, or overwrite the one with its key. Awaiting gives the row."""
        return self._submit(*operations.put(self._rows, row, overwrite=True))

    def put_many(self, rows: Iterable[T]) -> Write[None]:
        """Add or overwrite rows, all or none."""
        return self._submit(None, operations.put_many(self._rows, rows))

    def update(self, key: Any, edit: Edit[T], *, default: T | None = None) -> Write[T]:
        """Change a row. Awaiting gives the new row, or `KeyNotFoundError`.

        `edit` is a mapping of fields to set (`MISSING` deletes one), or a function that changes a
        draft in place. It runs again if the row was stale, so it must have no side effects.
        `default` is the row to edit when the key is absent.
        """
        key = self._rows.codec.check_key(key)
        return self._submit(key, operations.update(self._rows, key, edit, default))

    def delete(self, key: Any, *, missing_ok: bool = False) -> Write[None]:
        """Remove a row. Awaiting raises `KeyNotFoundError` if there is none, unless that is ok."""
        key = self._rows.codec.check_key(key)
        return self._submit(key, operations.delete(self._rows, key, missing_ok=missing_ok))

    def clear(self) -> Write[None]:
        """Remove every row. This shows when it commits, and has no handler."""
        return self.replace(())

    def replace(self, rows: Iterable[T]) -> Write[None]:
        """Make these the only rows, atomically. This shows when it commits, and has no handler."""
        own = self._rows
        records = operations.replacement(own.codec, rows)
        if running.attempt is not None:
            return self._submit(None, operations.replace(own, records))
        if not own.ledger.commits:
            raise ValueError(f"the source of {self.name!r} owns its rows; truncate in a batch")
        function = operations.visit(own, keyed=bool(records))
        return own.ledger.submit(function, own, None, replacement=records, overtake=True)

    def _submit(self, key: Key, function: operations.Function) -> Write[Any]:
        rows = self._rows
        if rows.on_write is None and not rows.ledger.commits:
            raise ValueError(f"the source of {self.name!r} owns its rows; writes need on_write=")
        return rows.ledger.submit(function, rows, rows.on_write, key)

    # Listening

    def subscribe(
        self,
        listener: Callable[[list[Change[T]]], object],
        *,
        committed: bool = False,
        initial: bool = False,
    ) -> Callable[[], None]:
        """Call `listener` with each set of changes, until the returned function is called.

        With `committed` it hears only what is stored, and with `initial` it first hears the
        current rows, as inserts. An idle collection starts loading.
        """
        check_sync(listener, "a listener must be a plain function")

        def hear(delta: Delta | None) -> None:
            if changes := describe(self._rows.codec, delta):
                listener(changes)

        return self._listen(hear, committed, initial)

    @asynccontextmanager
    async def changes(
        self, *, committed: bool = False, initial: bool = False
    ) -> AsyncIterator[AsyncIterator[list[Change[T]]]]:
        """What `subscribe` hears, to iterate over. A slow reader gets it merged by key."""
        stream: Stream[T] = Stream(self._rows.codec)
        unsubscribe = self._listen(stream._hear, committed, initial)
        forget = self._rows.on_end(stream._end)
        try:
            self._rows.start_if_open()
            yield stream
        finally:
            unsubscribe()
            forget()
            stream._end(None)

    def on_status(self, listener: Callable[[Status], object]) -> Callable[[], None]:
        """Call `listener` with each new status, until the returned function is called."""
        return self._rows.status_listeners.add(listener)

    def _listen(
        self, hear: Callable[[Delta | None], None], committed: bool, initial: bool
    ) -> Callable[[], None]:
        rows = self._rows
        rows.ledger.check_process()
        if initial and rows.on_demand:
            rows.scan()  # raises: the rows are not in memory
        listeners = rows.committed_listeners if committed else rows.listeners
        if initial:
            records = rows.shown_rows() if committed else rows.view.records
            unsubscribe = listeners.add(hear, {key: (None, new) for key, new in records.items()})
            rows.ledger.publish()
        else:
            unsubscribe = listeners.add(hear)
        if rows.phase == "idle" and (loop := asyncio._get_running_loop()):
            loop.call_soon(rows.start_if_open)
        return unsubscribe


def _snapshot(collection: Collection[T]) -> Iterator[tuple[Key, T]]:
    codec, records = collection._rows.codec, collection._rows.scan().records.copy()
    return ((key, codec.read(key, record)) for key, record in records.items())


class _Items(ItemsView[Any, T]):
    _mapping: Collection[T]

    def __iter__(self) -> Iterator[tuple[Any, T]]:
        return _snapshot(self._mapping)


class _Values(ValuesView[T]):
    _mapping: Collection[T]

    def __iter__(self) -> Iterator[T]:
        return (row for _, row in _snapshot(self._mapping))
