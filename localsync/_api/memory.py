"""Collections in memory, which keep their own writes or are fed by a user's source."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, overload

from localsync._api.collection import Collection
from localsync._backends.memory import MemoryBackend
from localsync._backends.source import Feed, SourceBackend
from localsync._query.expressions import Expr, index_nodes
from localsync._values.keys import Key, KeyFields, key_fields
from localsync._values.records import Record, RowCodec
from localsync._writes.proposal import Handler, check_handler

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
        self._truncated = True
        self._mark_ready = mark_ready

    def _publish(self, feed: Feed) -> None:
        if self._truncated:
            feed.replace(self._changes, mark_ready=self._mark_ready)
        else:
            feed.change(self._changes)

    def _while_open(self) -> dict[Key, Record | None]:
        if not self._open:
            raise RuntimeError("this batch has ended; open another with `with sync.batch()`")
        return self._changes


class Sync:
    """A source's hold on its collection. What it does inside a listener takes effect after it."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    @contextmanager
    def batch(self) -> Iterator[SourceBatch]:
        """Gather changes. They are published whole on exit, and dropped on an exception."""
        batch = SourceBatch(self._feed.codec)
        try:
            yield batch
        finally:
            batch._open = False
        batch._publish(self._feed)

    def mark_ready(self) -> None:
        """Say that the collection holds what it should."""
        self._feed.mark_ready()

    def mark_error(self, error: BaseException) -> None:
        """Put the collection in "error". Its rows stay, and it can become ready again."""
        if not isinstance(error, BaseException):
            raise TypeError(f"mark_error takes an exception, not {error!r}")
        self._feed.mark_error(error)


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
    codec = RowCodec(name, key_fields(key), schema)
    nodes = index_nodes(indexes)
    backend: MemoryBackend | SourceBackend
    if source is None:
        backend = MemoryBackend(name)
    else:
        backend = SourceBackend(name, lambda feed: source(Sync(feed)))
    state = backend.engine.open_collection(codec, on_demand=False, on_write=on_write)
    backend.add(state)
    for node in nodes:
        state.index(node)
    return Collection(backend.engine, state)
