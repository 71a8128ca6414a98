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


class Rows(Protocol):
    def announce(self) -> bool:
        """True if it fed live queries."""

    def settle_queries(self) -> None: ...


class Status(Protocol):
    def announce_status(self) -> None: ...

    def wake_waiters(self) -> None: ...


class Publisher:
    def __init__(self, on_fault: Callable[[BaseException], ConnectionClosedError]) -> None:
        self.lock = EventLock()
        self._on_fault = on_fault
        self._changed_rows: dict[Rows, None] = {}
        self._changed_statuses: dict[Status, None] = {}
        self._dispatcher = this_thread.dispatcher
        """That of the thread which the latest event ran on."""
        self._depth = 0
        """An event inside another is a part of it."""

    def note_rows(self, rows: Rows) -> None:
        self._changed_rows[rows] = None

    def note_status(self, status: Status) -> None:
        self._changed_statuses[status] = None

    def report_fault(self, fault: Exception) -> None:
        """For a fault that was met outside any event."""
        with suppress(ConnectionClosedError), self:
            raise fault

    def __enter__(self) -> None:
        if not self._depth:
            self.lock.begin_event()
            self._dispatcher = this_thread.dispatcher
            self._dispatcher.busy += 1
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
        dispatcher = self._dispatcher
        failure = None
        try:
            if fault is None:
                try:
                    if self._changed_rows or self._changed_statuses:
                        self._publish()
                except BaseException as error:
                    fault = error
            if fault is not None:
                failure = self._recover(fault)
        finally:
            self._depth = 0
            dispatcher.busy -= 1
            self.lock.end_event()
        dispatcher.drain()
        if failure is not None:
            raise failure

    def _publish(self) -> None:
        while self._changed_rows or self._changed_statuses:  # a query may let go of rows
            changed, self._changed_rows = self._changed_rows, {}
            fed = [rows for rows in changed if rows.announce()]
            if self._changed_statuses:
                statuses, self._changed_statuses = self._changed_statuses, {}
                for status in statuses:
                    status.announce_status()
                    status.wake_waiters()
            for rows in fed:
                rows.settle_queries()

    def _recover(self, fault: BaseException) -> BaseException:
        """Close the connection, publish what can be, and give the exception to raise.

        The step that failed may fail again, and must not keep anyone from hearing of the end.
        """
        closed = self._on_fault(fault)
        changed, self._changed_rows = self._changed_rows, {}
        statuses, self._changed_statuses = self._changed_statuses, {}
        steps: list[Callable[[], object]] = [rows.announce for rows in changed]
        for status in statuses:
            steps += [status.announce_status, status.wake_waiters]
        steps += [rows.settle_queries for rows in changed]
        for step in steps:
            try:
                step()
            except Exception:
                log.exception("could not publish all that changed, after a fault")
        return closed if isinstance(fault, Exception) else fault  # Ctrl-C must go on being that
