"""One collection's state: its layers of rows, its status, and who is told when they change."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from localsync._collection.attempt import running
from localsync._collection.dispatch import dispatcher
from localsync._collection.events import Listeners
from localsync._collection.layers import Layers
from localsync._collection.status import TRANSITIONS, Event, Phase, Status, shown
from localsync._errors import InvalidRowError, NotReadyError
from localsync._query.table import Delta, Table
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec

if TYPE_CHECKING:
    from localsync._collection.handlers import Handler
    from localsync._collection.ledger import Ledger
    from localsync._collection.writes import Op


class Rows(Layers):
    dispatcher = dispatcher

    def __init__(
        self, ledger: Ledger, codec: RowCodec, on_write: Handler | None, *, on_demand: bool = False
    ) -> None:
        super().__init__(codec, ledger.changed, on_demand=on_demand)
        self.name = codec.store
        self.ledger = ledger
        self.on_write = on_write
        self.phase: Phase = "idle"
        self.error: BaseException | None = None
        self.readable = False
        self.closing = 0
        """How many calls of `close` have begun, less those that gave up."""
        self.waiting: OrderedDict[Op, None] = OrderedDict()
        """The writes to this collection that are not yet admitted, in call order."""
        self.fetching = asyncio.Lock()
        """Held by a write that gets the rows that it needs before its handler is asked."""
        self.loader: asyncio.Task[None] | None = None
        self.listeners: Listeners[Delta | None] = Listeners()
        self.committed_listeners: Listeners[Delta | None] = Listeners()
        self.status_listeners: Listeners[Status] = Listeners()
        self._end_listeners: Listeners[Exception | None] = Listeners()
        self.ended = False
        self._statuses: list[Status] = []
        self._published: asyncio.Event | None = None
        self._was_reset = False
        self.on_reset: set[Callable[[], None]] = set()

    @property
    def observed(self) -> bool:
        return bool(self.view.observed or self.listeners or self.committed_listeners)

    # Reading

    def lookup(self, key: Key) -> Record | None:
        """Read one row with no await."""
        attempt = running.attempt
        if attempt is not None and attempt.op.ledger is self.ledger:
            try:
                return attempt.read(self, self.codec.check_key(key))
            except InvalidRowError:  # it is no key, so SQLite must not be asked for its row
                attempt.touch(self)
                return None
        if not self.readable:
            raise self.unreadable()
        return self.view.records.get(key)

    def scan(self) -> Table:
        """Read any number of rows with no await."""
        attempt = running.attempt
        if attempt is not None and attempt.op.ledger is self.ledger and not self.on_demand:
            attempt.scan(self)
        elif not self.readable:
            raise self.unreadable()
        return self.view

    def check_open(self) -> None:
        """Raise unless this collection can be loaded from and written to, here and now."""
        self.ledger.check_open()
        if self.closing:
            raise self.unusable()

    def unusable(self) -> Exception:
        """Why an ended collection serves no more."""
        if self.ledger.closed is not None:
            return self.ledger.closed()
        return NotReadyError(f"collection {self.name!r} is closed; ask for it again after close()")

    def unreadable(self) -> Exception:
        self.ledger.check_process()
        if self.on_demand:
            return NotReadyError(
                f"collection {self.name!r} is on-demand, so its rows are not in memory; "
                "use `await collection.fetch(key)` or `await query.fetch()`"
            )
        if self.error is not None:
            return NotReadyError(f"collection {self.name!r} was never loaded: {self.error}")
        return NotReadyError(f"collection {self.name!r} is not loaded yet; `await` it first")

    # Status

    def happen(self, event: Event, error: BaseException | None = None) -> bool:
        """Apply an event, if the status table has it for this phase."""
        phase = TRANSITIONS[self.phase].get(event)
        if phase is None:
            return False
        if shown(phase) != shown(self.phase):
            self._statuses.append(shown(phase))
        self.phase, self.error = phase, error
        if phase == "ready":
            self.make_readable()
        self.mark_changed()
        return True

    def make_readable(self) -> None:
        self.readable = not self.on_demand
        self.mark_changed()

    def start(self, event: Event = "start") -> None:
        if self.happen(event):
            self.loader = self.ledger.spawn(self._load())

    def start_if_open(self) -> None:
        if self.phase == "idle" and not self.closing:
            self.ledger.check_context()
            self.start()
            self.ledger.publish()

    async def preload(self) -> None:
        self.check_open()
        self.start("retry" if self.phase == "error" and self.ledger.retries else "start")
        self.ledger.publish()
        while self.phase == "loading":
            await self.next_publication()
        self.check_open()
        if self.error is not None:
            raise self.error

    async def next_publication(self) -> None:
        self._published = self._published or asyncio.Event()
        await self._published.wait()

    async def _load(self) -> None:
        try:
            await self.ledger.load(self)
        except Exception as error:
            if not self.ledger.retries or (self.phase == "loading" and not self.closing):
                self.happen("fail", error)
        self.ledger.publish()

    async def close(self) -> None:
        self.ledger.check_context()
        self.closing += 1
        self.mark_changed()
        self.ledger.publish()
        try:
            await self.ledger.until_settled(self)
        except BaseException:
            self.closing -= 1
            if not self.closing and self.phase == "loading" and self.ledger.retries:
                self.loader = self.ledger.spawn(self._load())  # closing may have cut it short
            raise
        if self.happen("close"):
            del self.ledger.stores[self.name]
            self.free()
            self.end()
            self.ledger.publish()
            if self.loader is not None and self.loader is not asyncio.current_task():
                self.loader.cancel()
                await asyncio.wait([self.loader])

    def on_end(self, callback: Callable[[Exception | None], object]) -> Callable[[], None]:
        """Call back when no more changes can come, with the error that streams should raise."""
        if self.ended:
            callback(self.ledger.stream_error())
        return self._end_listeners.add(callback)

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self._end_listeners.post(self.ledger.stream_error())

    # Publishing

    def truncate(
        self, records: Mapping[Key, Record], *, mark_ready: bool = True, own: bool = False
    ) -> None:
        """Make these the committed rows: the one path for a source's and SQLite's replacements."""
        self.replace(records, own=own)
        if own or self.phase != "disconnected":
            self.make_readable()
        if mark_ready:
            self.happen("ready")

    def reset(self) -> None:
        """Any row of an on-demand store may have changed; tell the listeners so."""
        self.forget()
        self._was_reset = True
        for callback in self.on_reset:
            callback()

    def announce(self) -> bool:
        """Queue the news for the listeners. True if live queries were fed, and must settle."""
        fed = False
        if self._published is not None:
            self._published.set()
            self._published = None
        if self._was_reset:
            self._was_reset = False
            self.listeners.post(None)
            self.committed_listeners.post(None)
        if not self.observed:
            self.view.drop_delta()
        else:
            if delta := self.view.take_delta():
                self.view.feed(delta)
                self.listeners.post(delta)
                fed = True
            if delta := self.take_committed_delta():
                self.committed_listeners.post(delta)
        while self._statuses:
            self.status_listeners.post(self._statuses.pop(0))
        if self.on_demand:
            self.sweep()
        return fed
