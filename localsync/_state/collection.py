"""One collection's state: it has rows, a status and an audience."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from localsync._errors import NotReadyError
from localsync._query.indexes import Terms
from localsync._state.audience import Audience
from localsync._state.closure import Closure
from localsync._state.home import Home
from localsync._state.indexer import Indexer
from localsync._state.publisher import Publisher
from localsync._state.rows import CollectionRows
from localsync._state.status import CollectionStatus, Event
from localsync._state.threads import between_events
from localsync._storage.replicated.summary import Summary
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec

AnyHandler: TypeAlias = Callable[[Any], Awaitable[object]]
Load: TypeAlias = Callable[["CollectionState"], Coroutine[Any, Any, None]]

_NO_LOCK = nullcontext()


class CollectionState:
    """The methods that change it are for use inside an event: see `Publisher`."""

    def __init__(
        self,
        codec: RowCodec,
        home: Home,
        closure: Closure,
        publisher: Publisher,
        load: Load,
        *,
        on_demand: bool,
        on_write: AnyHandler | None,
    ) -> None:
        self.name = codec.store
        self.codec = codec
        self.on_demand = on_demand
        self.on_write = on_write
        self.home = home
        self.publisher = publisher
        self._closure = closure
        self._load = load

        self.status = CollectionStatus(closure)
        self.audience = Audience()
        self.rows = CollectionRows(
            codec, closure, self.audience, publisher, self._index_soon, on_demand=on_demand
        )
        self.indexer = Indexer(self.rows.view, home, closure, publisher)
        self.readable = False
        """Whether reads with no await work. Once they do, they do in any status."""
        self.replication: Summary | None = None
        """As of the rows that it shows, if its store is replicated."""
        self.close_calls = 0
        """How many calls of `close` have begun, less those that were given up."""
        self.loader: asyncio.Task[None] | None = None
        self._published: asyncio.Event | None = None

    # What it can serve

    def check_open(self) -> None:
        """Raise unless it can be loaded from and written to, here and now."""
        self.home.check()
        if self._closure.reason is not None or self.close_calls:
            raise self.why_closed()

    def why_closed(self) -> Exception:
        if self._closure.reason is not None:
            return self._closure.error()
        return NotReadyError(f"collection {self.name!r} is closed; ask for it again after close()")

    def check_readable(self) -> None:
        self.home.check_process()
        if not self.readable:
            raise self.why_unreadable()

    def why_unreadable(self) -> NotReadyError:
        if self.on_demand:
            return NotReadyError(
                f"collection {self.name!r} is on-demand, so its rows are not in memory; "
                "use `await collection.fetch(key)` or `await query.fetch()`"
            )
        if self.status.error is not None:
            return NotReadyError(f"collection {self.name!r} was never loaded: {self.status.error}")
        return NotReadyError(f"collection {self.name!r} is not loaded yet; `await` it first")

    @property
    def has_ended(self) -> bool:
        """Whether no more changes can come."""
        return self.status.phase == "closed" or self._closure.finished.is_set()

    def on_end(self, callback: Callable[[Exception | None], object]) -> Callable[[], None]:
        """Call back when it has ended, with the error that streams should raise."""
        if self.has_ended:
            callback(self._closure.error_for_streams())
        return self.audience.end_listeners.add(callback)

    def index(self, terms: Terms) -> None:
        """Make an index in memory, unless there is one, and build it now."""
        with reading(self):
            self.rows.view.index(terms).catch_up()

    def declare_index(self, terms: Terms) -> None:
        """The same, but build it in the background."""
        with reading(self):
            self.rows.view.index(terms)
        self._index_soon()

    def _index_soon(self) -> None:
        self.indexer.wake()

    async def status_published(self) -> None:
        """Wait until an event has changed its status, or what it can serve."""
        if self._published is None:
            self._published = asyncio.Event()
        await self._published.wait()

    # Changing

    def happen(self, event: Event, error: BaseException | None = None) -> bool:
        """Apply an event of the status table, and tell whether it counted."""
        if not self.status.happen(event, error):
            return False
        if self.status.phase == "ready":
            self.make_readable()
        self.publisher.note_status(self)
        return True

    def start(self, event: Event = "start") -> None:
        """Begin to load it, if the status table allows that."""
        if self.happen(event):
            self.loader = self.home.spawn(self._load(self))

    def make_readable(self) -> None:
        self.readable = not self.on_demand
        self.publisher.note_status(self)

    def truncate(
        self, records: Mapping[Key, Record], *, mark_ready: bool = True, own: bool = False
    ) -> None:
        """Make these the committed rows: the one path for a source's and SQLite's replacements."""
        self.rows.replace(records, own=own)
        if own or not self.status.is_disconnected:
            self.make_readable()
        if mark_ready:
            self.happen("ready")

    # Publishing

    def announce_status(self) -> None:
        for status in self.status.take_changes():
            self.audience.status_listeners.post(status)

    def wake_waiters(self) -> None:
        """A step of its own, so that no fault in announcing keeps a stream or a load waiting."""
        if self.has_ended:
            self.audience.end_listeners.post(self._closure.error_for_streams())
        if self._published is not None:
            self._published.set()
            self._published = None


def reading(*states: CollectionState) -> AbstractContextManager[None]:
    """Inside, these collections hold still in a published state, whichever thread this is."""
    locks = [state.publisher.lock for state in states if not state.home.is_here()]
    return between_events(locks) if locks else _NO_LOCK


async def until_queries_are_current(states: Iterable[CollectionState]) -> None:
    """Wait for the live queries on these collections that are behind now."""
    lagging = {future for state in states for future in state.audience.lagging}
    if lagging:
        await asyncio.wait(lagging)
