"""The collection that users hold."""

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

from localsync._api.index import Index
from localsync._api.query import Query, Queryable
from localsync._api.write import Write
from localsync._backends.engine import Engine
from localsync._errors import InvalidRowError, KeyNotFoundError
from localsync._live.running import Origin
from localsync._operations import rows as operations
from localsync._operations.store import Operation
from localsync._query.expressions import Expr, node_of
from localsync._query.pipeline import Pipeline
from localsync._state import listening
from localsync._state.backend import fetch, preload
from localsync._state.changes import Change
from localsync._state.collection import CollectionState, reading
from localsync._state.status import Status
from localsync._values.drafts import Edit, check_sync
from localsync._values.keys import Key, check_key_length
from localsync._values.limits import Fault
from localsync._values.order import sort_key
from localsync._writes.reading import lookup, scan

T = TypeVar("T")


class Collection(Queryable[T], Mapping[Any, T]):
    """A read-only mapping from key to row, kept current, with methods that write.

    It shows the committed rows with this connection's pending writes on top. Every row that it
    hands out is a private copy.
    """

    def __init__(self, engine: Engine, state: CollectionState) -> None:
        self._engine = engine
        self._writer = engine.writer
        self._state = state
        self._codec = state.codec
        self._pipeline = Pipeline(Origin(state, engine.backend), state.name)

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
        """One of "idle", "loading", "ready", "error" and "closed"."""
        with reading(self._state):
            return self._state.status.shown

    @property
    def error(self) -> BaseException | None:
        """Why the status is "error"."""
        with reading(self._state):
            return self._state.status.error

    async def preload(self) -> Self:
        """Start loading, or retry a failed load, and wait until the collection is ready."""
        await preload(self._state, self._engine.backend)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.preload().__await__()

    async def close(self) -> None:
        """Wait for this collection's writes, stop its source and free its rows."""
        await self._engine.close_collection(self._state)

    # Reading

    def __getitem__(self, key: Any) -> T:
        record = lookup(self._state, key)
        if record is None:
            raise KeyNotFoundError(f"{self._codec.describe(key)} has no row")
        row: T = self._codec.read(key, record)
        return row

    def __contains__(self, key: object) -> bool:
        return lookup(self._state, key) is not None

    def __len__(self) -> int:
        with reading(self._state):
            return len(scan(self._state).records)

    def __iter__(self) -> Iterator[Any]:
        with reading(self._state):
            return iter(list(scan(self._state).records))

    def items(self) -> ItemsView[Any, T]:
        """The keys and rows. Iterating gives them as they were when it began."""
        return _Items(self)

    def values(self) -> ValuesView[T]:
        """The rows. Iterating gives them as they were when it began."""
        return _Values(self)

    def is_pending(self, key: Any) -> bool:
        """Whether this row shows a write that is not yet committed."""
        try:
            key = self._codec.check_key(key)
        except InvalidRowError:
            return False
        with reading(self._state):
            return key in self._state.rows.overlay.written

    async def fetch(self, key: Any) -> T | None:
        """The row, or None. It loads what it must, so it works in every mode."""
        await self.preload()
        try:
            key = self._codec.check_key(key)
        except InvalidRowError:
            return None
        record = await fetch(self._state, self._engine.backend, key)
        return None if record is None else self._codec.read(key, record)

    async def export(self) -> list[T]:
        """The committed rows, in key order."""
        await self.preload()
        records = await self._engine.backend.export(self._state)
        rows = []
        for key in sorted(records, key=sort_key):
            record = records[key]
            if record is not None:
                rows.append(self._codec.read(key, record))
        return rows

    def query(self) -> Query[T]:
        """The query of all its rows. `where`, `order_by` and the rest also start one."""
        return Query(self._pipeline)

    def index(self, expr: Expr) -> Index:
        """The ordered index on an expression, made if need be. Queries use it from then on."""
        node = node_of(expr, "index")
        if self._state.on_demand:
            raise self._state.why_unreadable()
        self._state.index(node)
        return Index(self._state, node)

    # Writing

    def insert(self, row: T | Mapping[str, Any]) -> Write[T]:
        """Add a row. Awaiting gives it, or `DuplicateKeyError` if its key is taken."""
        key, operation = operations.put(self._codec, row, overwrite=False)
        return self._write(operation, key)

    def put(self, row: T | Mapping[str, Any]) -> Write[T]:
        """Add a row, or overwrite the one with its key. Awaiting gives the row."""
        key, operation = operations.put(self._codec, row, overwrite=True)
        return self._write(operation, key)

    def put_many(self, rows: Iterable[T]) -> Write[None]:
        """Add or overwrite rows, all or none."""
        return self._write(operations.put_many(self._codec, rows))

    def update(self, key: Any, edit: Edit[T], *, default: T | None = None) -> Write[T]:
        """Change a row. Awaiting gives the new row, or `KeyNotFoundError`.

        `edit` is a mapping of fields to set (`MISSING` deletes one), or a function that changes a
        draft in place. It runs again if the row was stale, so it must have no side effects.
        `default` is the row to edit when the key is absent.
        """
        key = self._key_to_write(key)
        return self._write(operations.update(self._codec, key, edit, default), key)

    def delete(self, key: Any, *, missing_ok: bool = False) -> Write[None]:
        """Remove a row. Awaiting raises `KeyNotFoundError` if there is none, unless that is ok."""
        key = self._key_to_write(key)
        return self._write(operations.delete(self._codec, key, missing_ok=missing_ok), key)

    def clear(self) -> Write[None]:
        """Remove every row. This shows when it commits, and has no handler."""
        return self.replace(())

    def replace(self, rows: Iterable[T]) -> Write[None]:
        """Make these the only rows, atomically. This shows when it commits, and has no handler."""
        records = operations.replacement(self._codec, rows)
        return Write(self._writer, self._writer.replace(self._state, records))

    def _key_to_write(self, given: object) -> Key:
        """One that is too long is refused, unless another tool has stored a row under it."""
        key = self._codec.check_key(given)
        try:
            check_key_length(key, self._codec.key)
        except Fault as fault:
            if key not in self._state.rows.view.records:
                raise self._codec.error(key, fault) from None
        return key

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
        """Call `listener` with each set of changes, until the returned function is called.

        With `committed` it hears only what is stored, and with `initial` it first hears the
        current rows, as inserts. An idle collection starts loading.
        """
        check_sync(listener, "a listener must be a plain function")
        return listening.subscribe(self._state, listener, committed=committed, initial=initial)

    @asynccontextmanager
    async def changes(
        self, *, committed: bool = False, initial: bool = False
    ) -> AsyncIterator[AsyncIterator[list[Change[T]]]]:
        """What `subscribe` hears, to iterate over. A slow reader gets it merged by key."""
        with listening.stream(self._state, committed=committed, initial=initial) as stream:
            yield stream

    def on_status(self, listener: Callable[[Status], object]) -> Callable[[], None]:
        """Call `listener` with each new status, until the returned function is called."""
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
