"""The connection that users hold."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, cast, overload

from localsync._api.awaitables import Deferred
from localsync._backends.sqlite.handles import Handles
from localsync._collection import operations
from localsync._collection.attempt import Needs, running
from localsync._collection.collection import Collection
from localsync._collection.handlers import Handler, check_handler
from localsync._collection.rows import Rows
from localsync._collection.writes import Write
from localsync._database.follower import Follower
from localsync._database.replica import Replica
from localsync._errors import CloseReason, StorageError
from localsync._log import log
from localsync._names.info import DatabaseInfo, describe
from localsync._query.expressions import Expr, index_nodes
from localsync._storage.layout import check_key, check_store_name
from localsync._values.keys import KeyFields, key_fields
from localsync._values.records import RowCodec

T = TypeVar("T")
Mode: TypeAlias = Literal["eager", "on-demand"]


class _Default(str):
    """Tells an argument that was left out from the same text given."""


_EAGER = cast(Mode, _Default("eager"))

# The loop holds tasks weakly, and a connection that its program let go of must still close.
_owners: set[asyncio.Task[None]] = set()


class Database:
    """An open connection. `localsync.connect` makes it."""

    def __init__(self, link: Handles, version: int) -> None:
        self._version = version
        self._replica = Replica(link)
        self._collections: dict[str, Collection[Any]] = {}
        self._closed = asyncio.Event()
        name = f"localsync connection to {self.name}"
        life = self._own()
        life.send(None)  # into its `try`: a task that is cancelled before it starts runs no code
        owner = asyncio.create_task(life, name=name, context=contextvars.Context())
        _owners.add(owner)
        owner.add_done_callback(_owners.discard)

    def __repr__(self) -> str:
        state = f"closed ({self.close_reason})" if self.close_reason else "open"
        return f"<Database {self.name!r}, version {self.version}: {state}>"

    @property
    def name(self) -> str:
        """The name that it was opened by."""
        return self._replica.link.place.name

    @property
    def path(self) -> Path:
        """The SQLite file."""
        return self._replica.link.place.path

    @property
    def version(self) -> int:
        """The application's version of the data."""
        return self._version

    @property
    def close_reason(self) -> CloseReason | None:
        """None while open; then "explicit", "upgrade", "delete" or "removed"."""
        return self._replica.reason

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
        replica = self._replica
        replica.check_process()
        check_store_name(name, [*replica.catalog, *replica.stores])
        check_handler(on_write)
        if mode not in ("eager", "on-demand"):
            raise ValueError(f'mode must be "eager" or "on-demand", not {mode!r}')
        fields = None if key is None else key_fields(key)
        nodes = index_nodes(indexes)
        stored = replica.catalog.get(name)
        if stored is not None and fields is not None:
            check_key(name, stored.key, fields)
        if (rows := replica.stores.get(name)) is None:
            known = stored.key if stored else fields
            codec = RowCodec(name, "id" if known is None else known, schema)
            rows = Rows(replica, codec, on_write, on_demand=mode == "on-demand")
            replica.add(rows, key_assumed=known is None)
            self._collections[name] = Collection(rows)
        else:
            _check_agrees(rows, fields, schema, None if mode is _EAGER else mode, on_write)
        replica.declare(rows, nodes)
        return self._collections[name]

    def transaction(self, fn: Callable[[], T], *, on_write: Handler | None = None) -> Write[T]:
        """Run `fn`, with any reads and writes on this database's collections, as one write.

        It runs now, and again if what it read was stale, so it must have no side effects.
        Awaiting gives its result.
        """
        check_handler(on_write)
        return self._replica.submit(operations.transaction(fn), None, on_write)

    async def refresh(self) -> None:
        """Make visible all that any process committed before this call."""
        await self._replica.refresh(Needs())
        await self._replica.until_reloaded()

    async def flush(self) -> None:
        """Wait for all earlier writes to settle, and raise, once, a failure that nobody awaited."""
        await self._replica.flush()

    async def info(self) -> DatabaseInfo:
        """The version, the size and each store's number of committed rows."""
        info = await self._replica.read(describe, self.path)
        assert info is not None
        return info

    def close(self) -> Coroutine[Any, Any, None]:
        """Close now. Await the result to wait for the writes that were already admitted."""
        if self._replica.reason is None:
            self._replica.check_context()
            if running.attempt is not None:
                raise RuntimeError("a transaction or an edit cannot close a connection")
            self._replica.shut("explicit")
        return Deferred(self._until_closed)

    async def wait_closed(self) -> CloseReason:
        """Wait until the connection has closed, for any reason, and give the reason."""
        await self._until_closed()
        assert self.close_reason is not None
        return self.close_reason

    async def _until_closed(self) -> None:
        if not self._closed.is_set():
            self._replica.check_context()
            await self._closed.wait()

    async def _own(self) -> None:
        """The connection's life. A loop that ends cancels this, which closes it properly too."""
        replica = self._replica
        try:
            await asyncio.sleep(0)
            await Follower(replica).run()
        finally:
            if not replica.link.forked:
                if replica.reason is None:
                    replica.link.hurry()
                    replica.shut("explicit")
                await self._wind_down()

    async def _wind_down(self) -> None:
        replica = self._replica
        while not replica.committer.idle.is_set():
            try:
                await replica.committer.idle.wait()
            except asyncio.CancelledError:  # the loop is ending, and admitted writes still finish
                replica.link.hurry()
        try:
            await replica.link.close()
        except StorageError as error:
            log.warning("could not tidy up after closing: %s", error)
        finally:
            replica.end()
            self._closed.set()


def _check_agrees(
    rows: Rows, key: KeyFields | None, schema: Any, mode: Mode | None, on_write: Handler | None
) -> None:
    for option, given, current in (
        ("key", key, rows.codec.key),
        ("schema", schema, rows.codec.schema and rows.codec.schema.cls),
        ("mode", mode, "on-demand" if rows.on_demand else "eager"),
        ("on_write", on_write, rows.on_write),
    ):
        if given is not None and given != current:
            raise ValueError(
                f"collection {rows.name!r} is already open with {option}={current!r}, not "
                f"{given!r}; leave the option out, or close the collection first"
            )
