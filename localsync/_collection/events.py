"""What listeners and streams hear."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeVar

from localsync._collection.dispatch import dispatcher
from localsync._collection.layers import UNSEEN
from localsync._errors import InvalidRowError
from localsync._log import log
from localsync._query.table import Delta
from localsync._values.bulk import collector_paused
from localsync._values.drafts import changed_fields, check_sync
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec, same
from localsync._values.schemas import plain

T = TypeVar("T")
Kind = Literal["insert", "update", "delete", "reset"]


@dataclass(frozen=True, slots=True)
class Change(Generic[T]):
    """One row's change. A "reset" says that any row of an on-demand collection may have changed."""

    collection: str
    kind: Kind
    key: Any
    row: T | None
    """The row now; None on a delete."""
    previous: T | None
    """The row before; None on an insert, or where an on-demand collection did not hold it."""
    fields: dict[str, Any]
    """The fields that differ, with their new values; `MISSING` for one that is gone."""


def make_change(
    collection: str,
    key: Key,
    previous: T | None,
    row: T | None,
    previous_fields: Mapping[str, Any] | None,
    row_fields: Mapping[str, Any] | None,
) -> Change[T]:
    """A change between two rows. `row_fields` must be the listener's own, like `row`."""
    kind: Kind = "delete" if row is None else "insert" if previous_fields is None else "update"
    fields = dict(row_fields or {})
    if previous_fields:
        fields = changed_fields(previous_fields, fields)
    return Change(collection, kind, key, row, previous, fields)


@collector_paused()
def describe(codec: RowCodec, delta: Delta | None) -> list[Change[Any]]:
    """A delta as private rows; None is a reset. A row that cannot be read counts as absent."""
    if delta is None:
        return [Change(codec.store, "reset", None, None, None, {})]
    changes = []
    for key, (old, new) in delta.items():
        previous, before = (None, {}) if old is UNSEEN else _open(codec, key, old)
        row, after = _open(codec, key, new)
        if new is not None and row is None:
            log.warning("%s cannot be read, so listeners see it as absent", codec.describe(key))
        change = make_change(codec.store, key, previous, row, before, after)
        if change.fields or old is UNSEEN:
            changes.append(change)
    return changes


def _open(codec: RowCodec, key: Key, record: Record | None) -> tuple[Any, dict[str, Any] | None]:
    if record is None:
        return None, None
    try:
        row = codec.read(key, record)
    except InvalidRowError:
        return None, None
    return row, row if codec.schema is None else plain(row)


class Listeners(dict[object, Callable[[T], object]]):
    """Callbacks that hear what is posted between their joining and their leaving."""

    def add(self, listener: Callable[[T], object], *first: T) -> Callable[[], None]:
        """`first` is news for this listener alone."""
        check_sync(listener, "a listener must be a plain function")
        token = object()
        self[token] = listener
        for news in first:
            dispatcher.post(self._tell, token, news)

        def unsubscribe() -> None:
            self.pop(token, None)

        return unsubscribe

    def post(self, news: T) -> None:
        for token in self:
            dispatcher.post(self._tell, token, news)

    def _tell(self, token: object, news: T) -> None:
        if (listener := self.get(token)) is not None:
            listener(news)


class Stream(Generic[T]):
    """Changes to iterate over. While its reader is slow, it holds one change for each key."""

    def __init__(self, codec: RowCodec) -> None:
        self._codec = codec
        self._merged: Delta = {}
        self._reset = False
        self._ended = False
        self._error: Exception | None = None
        self._news = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Change[T]]:
        while True:
            changes = describe(self._codec, None) if self._reset else []
            changes += describe(self._codec, self._merged)
            self._merged, self._reset = {}, False
            if changes:
                return changes
            if self._ended:
                raise self._error or StopAsyncIteration
            self._news.clear()
            await self._news.wait()

    def _hear(self, delta: Delta | None) -> None:
        if delta is None:
            self._merged, self._reset = {}, True
        for key, (old, new) in (delta or {}).items():
            first = self._merged.pop(key, (old, None))[0]
            if not same(first, new):
                self._merged[key] = first, new
        self._news.set()

    def _end(self, error: Exception | None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._news.set()
