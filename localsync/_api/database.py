"""The connection that users hold."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, cast, overload

from localsync._api.awaitables import Deferred
from localsync._api.collection import Collection
from localsync._api.write import Write
from localsync._backends.sqlite.backend import SqliteBackend
from localsync._errors import CloseReason
from localsync._names.info import DatabaseInfo, describe
from localsync._operations import rows as operations
from localsync._query.expressions import Expr, index_nodes
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState, until_queries_are_current
from localsync._storage.layout import check_key, check_store_name
from localsync._values.keys import KeyFields, key_fields
from localsync._values.records import RowCodec
from localsync._writes.pending import running
from localsync._writes.proposal import Handler, check_handler

T = TypeVar("T")
Mode: TypeAlias = Literal["eager", "on-demand"]


class _Default(str):
    """Tells an argument that was left out from the same text given."""


_EAGER = cast(Mode, _Default("eager"))


class Database:
    """An open connection. `localsync.connect` makes it."""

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
        """The SQLite file."""
        return self._paths.path

    @property
    def version(self) -> int:
        """The application's version of the data."""
        return self._version

    @property
    def close_reason(self) -> CloseReason | None:
        """None while open; then "explicit", "upgrade", "delete", "removed" or "error"."""
        return self._engine.closure.reason

    @overload
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: type[T],
        indexes: Iterable[Expr] = (),
        mode: Mode = ...,
        on_write: Handler | None = None,
    ) -> Collection[T]: ...
    @overload
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: None = None,
        indexes: Iterable[Expr] = (),
        mode: Mode = ...,
        on_write: Handler | None = None,
    ) -> Collection[dict[str, Any]]: ...
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: Any = None,
        indexes: Iterable[Expr] = (),
        mode: Mode = _EAGER,
        on_write: Handler | None = None,
    ) -> Collection[Any]:
        """The collection of a store, which is made on first use. Await it to load it.

        `key=None` means the store's own key fields, or "id" for a new one. Asking again gives the
        same object, and an option given then must agree with it. `mode="on-demand"` is for stores
        larger than memory. `on_write` is an `async def` that decides each write.
        """
        engine, stores = self._engine, self._backend.stores
        engine.home.check_process()
        check_store_name(name, [*stores.catalog, *engine.collections])
        check_handler(on_write)
        if mode not in ("eager", "on-demand"):
            raise ValueError(f'mode must be "eager" or "on-demand", not {mode!r}')
        fields = None if key is None else key_fields(key)
        nodes = index_nodes(indexes)
        stored = stores.catalog.get(name)
        if stored is not None and fields is not None:
            check_key(name, stored.key, fields)

        with engine.holding_still():
            state = engine.collections.get(name)
            if state is None:
                known = fields if stored is None else stored.key
                codec = RowCodec(name, "id" if known is None else known, schema)
                on_demand = mode == "on-demand"
                state = engine.open_collection(codec, on_demand=on_demand, on_write=on_write)
                stores.add(state, key_assumed=known is None)
                self._collections[name] = Collection(engine, state)
            else:
                _check_agrees(state, fields, schema, None if mode is _EAGER else mode, on_write)
            self._backend.declare_indexes(state, nodes)
            return self._collections[name]

    def transaction(self, fn: Callable[[], T], *, on_write: Handler | None = None) -> Write[T]:
        """Run `fn`, with any reads and writes on this database's collections, as one write.

        It runs now, and again if what it read was stale, so it must have no side effects.
        Awaiting gives its result.
        """
        check_handler(on_write)
        writer = self._engine.writer
        return Write(writer, writer.transaction(operations.transaction(fn), on_write))

    async def refresh(self) -> None:
        """Make visible all that any process committed before this call."""
        await self._backend.refresh(Needs())
        await until_queries_are_current(self._engine.collections.values())

    async def flush(self) -> None:
        """Wait for all earlier writes to settle, and raise, once, a failure that nobody awaited."""
        await self._engine.flush()

    async def info(self) -> DatabaseInfo:
        """The version, the size and each store's number of committed rows."""
        info = await self._backend.reads.read(describe, self.path)
        assert info is not None
        return info

    def close(self) -> Deferred[None]:
        """Close now. Await the result to wait for the writes that were already admitted."""
        if self.close_reason is None:
            self._engine.home.check()
            if running.write is not None:
                raise RuntimeError("a transaction or an edit cannot close a connection")
            self._engine.shut("explicit")
        return Deferred(self._until_closed)

    async def wait_closed(self) -> CloseReason:
        """Wait until the connection has closed, for any reason, and give the reason."""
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


def _check_agrees(
    state: CollectionState,
    key: KeyFields | None,
    schema: Any,
    mode: Mode | None,
    on_write: Handler | None,
) -> None:
    codec = state.codec
    for option, given, current in (
        ("key", key, codec.key),
        ("schema", schema, None if codec.schema is None else codec.schema.cls),
        ("mode", mode, "on-demand" if state.on_demand else "eager"),
        ("on_write", on_write, state.on_write),
    ):
        if given is not None and given != current:
            raise ValueError(
                f"collection {state.name!r} is already open with {option}={current!r}, not "
                f"{given!r}; leave the option out, or close the collection first"
            )
