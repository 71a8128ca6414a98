"""The one door to a connection's state.

Whatever changes rows, statuses or pending writes is an *event*: a call, a commit's result, news, a
handler's end. It runs inside `with publisher:`, and never awaits there. On leaving:

1. each collection that changed queues its news and feeds its live queries;
2. the live queries settle, now that all their collections have told them;
3. other threads may read again, and the listeners are called.

The door is also the error barrier. Errors that are meant for a caller are raised before an event or
after it, so an exception that reaches the door is a fault of ours, and the state may be half
changed. It goes to `on_fault`, which closes the connection and gives the error to raise instead.
"""

from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Protocol

from localsync._errors import ConnectionClosedError
from localsync._log import log
from localsync._state.dispatch import this_thread
from localsync._state.threads import EventLock


class Announcer(Protocol):
    def announce_rows(self) -> None: ...

    def announce_status(self) -> None: ...

    def settle_queries(self) -> None: ...


class Publisher:
    def __init__(self, on_fault: Callable[[BaseException], ConnectionClosedError]) -> None:
        self.lock = EventLock()
        self._on_fault = on_fault
        self._changed: dict[Announcer, None] = {}
        self._depth = 0
        """An event inside another is a part of it."""

    def note_change(self, collection: Announcer) -> None:
        self._changed[collection] = None

    def report_fault(self, fault: Exception) -> None:
        """For a fault that was met outside any event."""
        with suppress(ConnectionClosedError), self:
            raise fault

    def __enter__(self) -> None:
        if not self._depth:
            self.lock.begin_event()
            this_thread.dispatcher.busy += 1
        self._depth += 1

    def __exit__(
        self,
        kind: type[BaseException] | None,
        fault: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._depth > 1:
            self._depth -= 1
            return
        dispatcher = this_thread.dispatcher
        try:
            failure = self._finish(fault)
        finally:
            self._depth = 0
            dispatcher.busy -= 1
            self.lock.end_event()
        dispatcher.drain()
        if failure is not None:
            raise failure

    def _finish(self, fault: BaseException | None) -> BaseException | None:
        """Publish the event, and give the exception that it ends with, if any."""
        if fault is None:
            try:
                self._publish()
                return None
            except BaseException as error:
                fault = error
        closed = self._on_fault(fault)
        self._publish_what_can_be()
        return closed if isinstance(fault, Exception) else fault  # Ctrl-C must go on being that

    def _publish(self) -> None:
        while self._changed:
            changed = list(self._changed)
            self._changed.clear()
            for collection in changed:
                collection.announce_rows()
                collection.announce_status()
            for collection in changed:
                collection.settle_queries()

    def _publish_what_can_be(self) -> None:
        """The step that failed may fail again, and must not keep anyone from hearing of the end."""
        changed = list(self._changed)
        self._changed.clear()
        steps = [collection.announce_rows for collection in changed]
        steps += [collection.announce_status for collection in changed]
        steps += [collection.settle_queries for collection in changed]
        for step in steps:
            try:
                step()
            except Exception:
                log.exception("could not publish all that changed, after a fault")
