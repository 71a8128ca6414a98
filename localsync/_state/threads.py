"""Keeps other threads from reading a connection's collections in the middle of an event.

Only the loop changes them, so the loop needs no lock to read. It holds one through each event, and
another thread holds it for each read.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from localsync._log import log
from localsync._platform import forks

LONG_WAIT = 3.0
"""Seconds after which a program is told why a read has not returned."""


class EventLock:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._turnstile = threading.RLock()
        """Held by the loop while it waits. Locks are not fair, and a thread that reads again and
        again would otherwise take this one straight back each time."""
        self._events = 0
        self.stamp: int | None = 0
        """It differs after each event, and is None during one. So a read of one row needs no lock,
        in any thread, if it finds the same number here before and after."""
        forks.renew_in_children(self)

    def begin_event(self) -> None:
        if not self._lock.acquire(False):
            with self._turnstile:
                self._lock.acquire()
        self.stamp = None

    def end_event(self) -> None:
        self._events += 1
        self.stamp = self._events
        self._lock.release()

    def begin_read(self) -> None:
        with self._turnstile:
            pass
        if not self._lock.acquire(timeout=LONG_WAIT):
            log.warning(
                "a read in thread %r is still waiting for an edit or a transaction on the event "
                "loop; if that waits for this thread, or for a lock that it holds, neither can end",
                threading.current_thread().name,
            )
            self._lock.acquire()

    def try_read(self) -> bool:
        return self._lock.acquire(blocking=False)

    def end_read(self) -> None:
        self._lock.release()

    def after_fork(self) -> None:
        """The child has none of the other threads, so what they held would never be released."""
        self.stamp = None  # its reads take the long way, which notices the fork
        self._turnstile = threading.RLock()
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


@contextmanager
def between_events(locks: Sequence[EventLock]) -> Iterator[None]:
    """Hold all these locks, for a read from another thread.

    It never waits for one while it holds another: a transaction on the second connection may be
    waiting for the first.
    """
    awaited = locks[0]
    while True:
        with ExitStack() as held:
            awaited.begin_read()
            held.callback(awaited.end_read)
            for lock in locks:
                if not lock.try_read():
                    awaited = lock
                    break
                held.callback(lock.end_read)
            else:
                yield
                return
