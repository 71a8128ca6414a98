"""Taking a turn at a database's name: opens, upgrades, deletes and restores go in order."""

import math
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeAlias, TypeVar

from localsync._errors import CloseReason, LockTimeoutError
from localsync._log import log
from localsync._names import leases
from localsync._names.blockers import Blockers
from localsync._names.folder import clear_staged
from localsync._names.making import make_lock_folder
from localsync._names.paths import DatabasePaths, follow_links
from localsync._names.queue import Ticket
from localsync._names.steps import Blocking, Callback, Pause, Steps, blocking
from localsync._platform import forks
from localsync._platform.locks import Claim
from localsync._storage import files

T = TypeVar("T")
OnBlocked: TypeAlias = Callable[[Blockers], object]

_REPORT_AFTER = 1.0  # seconds of waiting, after which a request says whom it waits for

# Most waits end within milliseconds, so the pauses start short. They grow to keep a long one cheap.
_FIRST_PAUSE = 0.001
_PAUSE_GROWTH = 1.3
_LONGEST_PAUSE = 0.02


def check_timeout(timeout: object) -> None:
    if timeout is None:
        return
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if not timeout >= 0:  # unlike `timeout < 0`, this refuses NaN
        raise ValueError(f"timeout must be zero or more seconds, not {timeout!r}")


def check_waiting(timeout: object, on_blocked: object) -> None:
    check_timeout(timeout)
    if on_blocked is not None and not callable(on_blocked):
        raise TypeError(f"on_blocked must be a function of one argument, not {on_blocked!r}")


class NameLock:
    """One request's hold on a name, and its patience: all its waits count towards one timeout.

    With `only_if_used`, a name that has no files is not queued for, so that asking makes none.
    """

    def __init__(
        self,
        paths: DatabasePaths,
        verb: str,
        *,
        only_if_used: bool,
        timeout: float | None,
        on_blocked: OnBlocked | None = None,
    ) -> None:
        self.paths = paths
        self.verb = verb
        """What the request does, for messages."""
        self.timeout = math.inf if timeout is None else timeout
        self._only_if_used = only_if_used
        self._on_blocked = on_blocked
        self._ticket = Ticket(paths.locks)
        self._marker: Claim | None = None
        self._waited = 0.0
        self._reported = False

    def find(self) -> Steps[None]:
        """Learn which queue is this name's: the name may be a link to a file elsewhere."""
        self.paths = yield from blocking(follow_links, self.paths)
        self._ticket = Ticket(self.paths.locks)

    def join(self) -> Steps[None]:
        """Take a place in the queue."""
        yield from self.retry(self._take_ticket)

    def reach_head(self) -> Steps[bool]:
        """Wait for the earlier requests. False if the name was never used, and so has no queue."""
        if not self._ticket.is_taken:
            return False
        yield from self.retry(self._move_to_head)
        return True

    def evict(self, reason: CloseReason) -> Steps[None]:
        """At the head: close the managed connections, and wait for their admitted writes."""
        connected = yield from blocking(self._connected)
        if connected is not None:
            yield from blocking(self._ask_closure, reason)
            yield from self.retry(self._connected)

    def retry(self, function: Callable[[], T | Blockers]) -> Steps[T]:
        """Call a blocking function until it neither returns `Blockers` nor finds SQLite busy."""
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            result: T | Blockers = yield Blocking(partial(_attempt, function))
            if not isinstance(result, Blockers):
                return result
            if self._waited >= self.timeout:
                raise self.timed_out(result)
            if self._waited >= _REPORT_AFTER and not self._reported:
                yield from self._report(result)
            yield Pause(pause)
            pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)
            self._waited += time.monotonic() - began

    def leave(self) -> None:
        """Give up whatever is held. It blocks, and is right at any point of the request."""
        # The marker goes first, or the next to open would be closed by it.
        if self._marker is not None:
            self._marker.drop()
        self._ticket.drop()

    def timed_out(self, blockers: Blockers) -> LockTimeoutError:
        state = "the data is intact"
        if self._marker is not None:
            state += ", but its connections were closed"
        return LockTimeoutError(
            f"waited {self.timeout:g} s for {blockers}, to {self.verb} {self.paths.name!r}; "
            f"{state}; end what holds it, or allow a longer timeout"
        )

    def called_from_itself(self) -> RuntimeError:
        return RuntimeError(
            f"on_upgrade and on_blocked cannot {self.verb} {self.paths.name!r}: "
            "that would wait for the request that called them; do it afterwards"
        )

    def _take_ticket(self) -> Blockers | None:
        forks.check(self.paths.path)
        if self._only_if_used and not self._is_used():
            return None
        files.check_may_write(self.paths.path)
        make_lock_folder(self.paths)
        return self._ticket.take()

    def _move_to_head(self) -> Blockers | None:
        ahead = self._ticket.ahead()
        if ahead is None:
            leases.sweep_connections(self.paths.locks)
            clear_staged(self.paths.locks)
        return ahead

    def _is_used(self) -> bool:
        return files.exists(self.paths.path) or files.exists(self.paths.locks)

    def _connected(self) -> Blockers | None:
        pids = leases.sweep_connections(self.paths.locks)
        return Blockers(tuple(pids), foreign=False) if pids else None

    def _ask_closure(self, reason: CloseReason) -> None:
        # Once is enough: the marker stands, and no one can connect, until this request leaves.
        if self._marker is None:
            self._marker = leases.ask_closure(self.paths.locks, reason)

    def _report(self, blockers: Blockers) -> Steps[None]:
        self._reported = True
        if self._on_blocked is None:
            log.warning("waiting for %s, to %s %r", blockers, self.verb, self.paths.name)
        else:
            yield Callback(partial(self._on_blocked, blockers))


@dataclass(frozen=True)
class Request(Generic[T]):
    """Something to do at a name's turn.

    A client runs `lock.find()`, `lock.join()` and then `steps`, and calls `lock.leave()` however
    those end. The first two stand apart because they fix the order, which a client must keep among
    its own requests.
    """

    lock: NameLock
    steps: Steps[T]


def _attempt(function: Callable[[], T | Blockers]) -> T | Blockers:
    try:
        return function()
    except sqlite3.OperationalError as error:
        if files.is_busy(error):
            return Blockers(pids=(), foreign=True)
        raise
