"""Collections in memory, which keep their own writes or are fed by a user's source."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, overload

from localsync._api.collection import Collection
from localsync._backends.memory import MemoryBackend
from localsync._backends.source import Feed, SourceBackend
from localsync._query.doubts import check_indexes, check_rule_fields
from localsync._query.expressions import Expr
from localsync._query.index_terms import index_terms
from localsync._values.keys import Key, KeyFields, key_fields
from localsync._values.records import Record, RowCodec
from localsync._values.rules import UniqueArgument, named_rules
from localsync._writes.proposal import Handler, check_handler

T = TypeVar("T")
Source: TypeAlias = Callable[["Sync"], Awaitable[object]]


class SourceBatch:
    """Changes from a source, which are published together. `Sync.batch` gives it.

    Every method raises `RuntimeError` once its `with` block has ended.
    """

    def __init__(self, codec: RowCodec) -> None:
        self._codec = codec
        self._changes: dict[Key, Record | None] = {}
        self._truncated = False
        self._mark_ready = False
        self._open = True

    def put(self, row: Any) -> None:
        """Add a row, or overwrite the one with its key.

        Args:
            row: A dict, or an instance of the schema, with its key fields. It is copied now.

        Raises:
            InvalidRowError: The row cannot be stored, or fails the schema.
        """
        key, record = self._codec.encode(row)
        self._while_open()[key] = record

    def delete(self, key: Any) -> None:
        """Remove a row, if it is there.

        Args:
            key: The row's key.

        Raises:
            InvalidRowError: `key` cannot be a key.
        """
        self._while_open()[self._codec.check_key(key)] = None

    def truncate(self, *, mark_ready: bool = True) -> None:
        """Drop the committed rows, and what this batch holds so far. Pending writes stay on top.

        Args:
            mark_ready: Whether the batch also makes the collection ready, from "loading" or
                "error". The last `truncate` of a batch decides.
        """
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
    """A source's hold on its collection.

    `memory_collection` gives it to its `source`; do not construct one. What it does inside a
    listener takes effect after that listener, and once the collection is closed it changes nothing.
    Publishing from another thread or event loop raises `WrongContextError`.

    Example:
        ```python
        async def source(sync: localsync.Sync) -> None:
            with sync.batch() as batch:
                batch.put({"id": "EUR", "rate": 1.08})
            sync.mark_ready()


        rates = await localsync.memory_collection("rates", source=source)
        ```
    """

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    @contextmanager
    def batch(self) -> Iterator[SourceBatch]:
        """Gather changes in a `with` block. They are published whole, or dropped on an exception.

        The collection can be read after the first batch, though it is ready only after a
        `truncate` or `mark_ready`.

        Returns:
            A context manager that gives the batch, which has `put`, `delete` and `truncate`.
        """
        batch = SourceBatch(self._feed.codec)
        try:
            yield batch
        finally:
            batch._open = False
        batch._publish(self._feed)

    def mark_ready(self) -> None:
        """Make the collection ready, from "loading" or "error". Those who await it then go on."""
        self._feed.mark_ready()

    def mark_error(self, error: BaseException) -> None:
        """Put the collection in "error", as raising from the source does.

        Its rows stay, and `mark_ready` or a `truncate` makes it ready again.

        Args:
            error: What becomes the collection's `error`, and what `preload` raises.

        Raises:
            TypeError: `error` is no exception.
        """
        if not isinstance(error, BaseException):
            raise TypeError(f"mark_error takes an exception, not {error!r}")
        self._feed.mark_error(error)


@overload
def memory_collection(
    name: str,
    *,
    key: KeyFields = "id",
    schema: type[T],
    indexes: Iterable[Expr | tuple[Expr, ...]] = (),
    source: Source | None = None,
    on_write: Handler | None = None,
    unique: UniqueArgument = None,
    expires: str | None = None,
) -> Collection[T]: ...
@overload
def memory_collection(
    name: str,
    *,
    key: KeyFields = "id",
    schema: None = None,
    indexes: Iterable[Expr | tuple[Expr, ...]] = (),
    source: Source | None = None,
    on_write: Handler | None = None,
    unique: UniqueArgument = None,
    expires: str | None = None,
) -> Collection[dict[str, Any]]: ...
def memory_collection(
    name: str,
    *,
    key: KeyFields = "id",
    schema: Any = None,
    indexes: Iterable[Expr | tuple[Expr, ...]] = (),
    source: Source | None = None,
    on_write: Handler | None = None,
    unique: UniqueArgument = None,
    expires: str | None = None,
) -> Collection[Any]:
    """Make a collection that lives in this process only, and has no file.

    It has the reads, listeners and queries of a stored collection, and can be joined with one. It
    may be made before an event loop runs, and each call makes a new one.

    Args:
        name: What joins, changes and messages call it.
        key: The key field, or a tuple of them.
        schema: A dataclass, TypedDict, msgspec Struct or pydantic model. Rows are validated by it,
            and reads give its instances. With None, rows are dicts.
        indexes: Expressions to index, such as `[F.votes]`. A tuple among them is one compound
            index, as in `[(F.state, F.priority)]`.
        source: An `async def` that is given a `Sync`, and owns the rows. It runs once, as a task,
            from when the collection starts loading until `close()`. With None, the collection is
            ready at once and keeps its own writes.
        on_write: An `async def` that is given a `Proposal` for each write. Returning approves the
            write, and raising rejects it. With a `source`, writes need one, and each shows only
            until its handler ends.
        unique: A list of unique rules, as for `Database.collection`. A source's batch that breaks
            one raises `UniqueError` as its block ends, and is dropped.
        expires: The field that tells when a row is to be deleted, as for `Database.collection`.

    Returns:
        The collection. If it has a source, await it to start that and wait until it is ready.

    Raises:
        TypeError: An argument has the wrong type, or `schema` is no class that can serve.
        ValueError: `key` or a rule names no field, or one twice.

    Example:
        ```python
        selection = localsync.memory_collection("selection")
        await selection.put({"id": "milk"})
        assert list(selection) == ["milk"]
        ```
    """
    if not isinstance(name, str):
        raise TypeError(f"a collection's name must be a str, not {name!r}")
    if source is not None and not callable(source):
        raise TypeError(f"source must be an `async def` of one argument, not {source!r}")
    check_handler(on_write)
    codec = RowCodec(name, key_fields(key), schema)
    codec.rules = named_rules(unique, expires)
    declared = index_terms(indexes)
    check_indexes(codec, declared)
    check_rule_fields(codec, codec.rules)
    backend: MemoryBackend | SourceBackend
    if source is None:
        backend = MemoryBackend(name)
    else:
        backend = SourceBackend(name, lambda feed: source(Sync(feed)))
    state = backend.engine.open_collection(codec, on_demand=False, on_write=on_write)
    backend.add(state)
    for terms in declared:
        state.index(terms)
    return Collection(backend.engine, state)
