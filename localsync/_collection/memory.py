"""Collections in memory, which keep their own writes or are fed by a user's source."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, overload

from localsync._collection.attempt import Needs
from localsync._collection.collection import Collection
from localsync._collection.dispatch import dispatcher
from localsync._collection.handlers import Handler, check_handler
from localsync._collection.ledger import Ledger
from localsync._collection.rows import Rows
from localsync._errors import NotReadyError
from localsync._query.expressions import Expr, index_nodes
from localsync._values.keys import Key, KeyFields, key_fields
from localsync._values.records import Record, RowCodec

T = TypeVar("T")
Source: TypeAlias = Callable[["Sync"], Awaitable[object]]


class SourceBatch:
    """Changes from a source, which are published together."""

    def __init__(self, codec: RowCodec) -> None:
        self._codec = codec
        self._changes: dict[Key, Record | None] = {}
        self._truncated = False
        self._mark_ready = False
        self._open = True

    def put(self, row: Any) -> None:
        """Add a row, or overwrite the one with its key."""
        key, record = self._codec.encode(row)
        self._while_open()[key] = record

    def delete(self, key: Any) -> None:
        """Remove a row, if it is there."""
        self._while_open()[self._codec.check_key(key)] = None

    def truncate(self, *, mark_ready: bool = True) -> None:
        """Drop the committed rows and this batch so far, and by default become ready with it."""
        self._while_open().clear()
        self._truncated, self._mark_ready = True, mark_ready

    def _while_open(self) -> dict[Key, Record | None]:
        if not self._open:
            raise RuntimeError("this batch has ended; open another with `with sync.batch()`")
        return self._changes


class Sync:
    """A source's hold on its collection. What it does inside a listener takes effect after it."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @contextmanager
    def batch(self) -> Iterator[SourceBatch]:
        """Gather changes. They are published whole on exit, and dropped on an exception."""
        batch = SourceBatch(self._rows.codec)
        try:
            yield batch
        finally:
            batch._open = False
        self._in_turn(lambda: self._apply(batch))

    def mark_ready(self) -> None:
        """Say that the collection holds what it should."""
        self._in_turn(lambda: self._rows.happen("ready"))

    def mark_error(self, error: BaseException) -> None:
        """Put the collection in "error". Its rows stay, and it can become ready again."""
        if not isinstance(error, BaseException):
            raise TypeError(f"mark_error takes an exception, not {error!r}")
        self._in_turn(lambda: self._rows.happen("fail", error))

    def _apply(self, batch: SourceBatch) -> None:
        if batch._truncated:
            records = {key: record for key, record in batch._changes.items() if record}
            self._rows.truncate(records, mark_ready=batch._mark_ready)
        else:
            self._rows.receive(batch._changes)
            self._rows.make_readable()

    def _in_turn(self, step: Callable[[], object]) -> None:
        def run() -> None:
            if self._rows.phase != "closed":
                step()
                self._rows.ledger.publish()

        self._rows.ledger.check_context()
        dispatcher.defer(run)
        self._rows.ledger.publish()


class _MemoryLedger(Ledger):
    retries = False

    def __init__(self, source: Source | None) -> None:
        super().__init__()
        self.commits = source is None
        self._source = source
        self._scheduled = False

    def check_context(self) -> None:
        # A memory collection may be made before any loop runs, and may outlive one.
        if not hasattr(self, "loop") or self.loop.is_closed():
            self.loop = asyncio.get_running_loop()
            self._scheduled = False
        super().check_context()

    def commit_soon(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.loop.call_soon(self._commit)

    def _commit(self) -> None:
        self._scheduled = False
        while self.admitted:
            batch = self.next_batch()
            first = batch.ops[0]
            if first.owner is not None and first.replacement is not None:
                first.owner.truncate(first.replacement, own=True)
            self.commit(batch)
        self.publish()

    async def load(self, rows: Rows) -> None:
        assert self._source is not None
        try:
            await self._source(Sync(rows))
        except asyncio.CancelledError as error:
            if rows.loader is not None and rows.loader.cancelling():
                raise
            raise NotReadyError(
                f"the source of {rows.name!r} ended when something that it awaited was cancelled; "
                "catch that in the source"
            ) from error

    async def refresh(self, needs: Needs, then: Callable[[], object] | None = None) -> None:
        """Before a source's first batch, no write can be known to fail or to change nothing."""
        [rows] = self.stores.values()
        while not rows.readable:
            if rows.closing or rows.phase != "loading":
                raise rows.unusable() if rows.closing else rows.unreadable()
            await rows.next_publication()
        if then is not None:
            then()
        self.publish()

    async def export(self, rows: Rows) -> Mapping[Key, Record | None]:
        return rows.committed


@overload
def memory_collection(
    name: str,
    *,
    key: KeyFields = "id",
    schema: type[T],
    indexes: Iterable[Expr] = (),
    source: Source | None = None,
    on_write: Handler | None = None,
) -> Collection[T]: ...
@overload
def memory_collection(
    name: str,
    *,
    key: KeyFields = "id",
    schema: None = None,
    indexes: Iterable[Expr] = (),
    source: Source | None = None,
    on_write: Handler | None = None,
) -> Collection[dict[str, Any]]: ...
def memory_collection(
    name: str,
    *,
    key: KeyFields = "id",
    schema: Any = None,
    indexes: Iterable[Expr] = (),
    source: Source | None = None,
    on_write: Handler | None = None,
) -> Collection[Any]:
    """A collection that lives in this process only.

    With no `source` it is ready at once and keeps its own writes. With one, an `async def` that
    is given a `Sync`, the source owns the rows, and a write shows only while `on_write` runs.
    """
    if not isinstance(name, str):
        raise TypeError(f"a collection's name must be a str, not {name!r}")
    if source is not None and not callable(source):
        raise TypeError(f"source must be an `async def` of one argument, not {source!r}")
    check_handler(on_write)
    ledger = _MemoryLedger(source)
    rows = ledger.stores[name] = Rows(ledger, RowCodec(name, key_fields(key), schema), on_write)
    rows.complete = True
    for node in index_nodes(indexes):
        rows.view.index(node)
    if source is None:
        rows.phase = "ready"
        rows.make_readable()
    return Collection(rows)
