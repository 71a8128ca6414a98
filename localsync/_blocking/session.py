"""One opening of a database: its lease, the handles that it lends to calls, and a watcher thread.

The watcher is how an idle program lets go. When a request wants the connections closed, it
*retires* the session, as anyone may. Nothing more is lent then, and once all is given back the
watcher closes the handles, drops the lease and ends. No one else closes a session that has started.

Before a fork each idle session is retired, and its watcher waited for. So parent and child have
nothing of it, and each opens its own. One that is in use stays, and `ForkGuard` refuses the child.

A signal's handler can raise between any two steps of a call, as Ctrl-C does. So a call makes its
`Loan` first, and each step leaves that enough for `forfeit` to clear up after.
"""

import atexit
import math
import os
import select
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import msgspec

from localsync._blocking.driver import Translating, is_storage_fault
from localsync._blocking.handle import Handle, open_connection
from localsync._errors import ConnectionClosedError, LocalSyncError, closed_error
from localsync._log import log
from localsync._names.leases import Lease, closure_asked
from localsync._names.options import OpenOptions
from localsync._names.paths import DatabasePaths
from localsync._platform import doorbell
from localsync._platform.forks import ForkGuard
from localsync._storage import files, layout
from localsync._storage.connection import Connection
from localsync._values.bulk import THREAD_PREFIX

# A regular look covers lost rings and removed files. With no doorbell it is all there is.
_LOOK_EVERY = 1.0
_LOOK_EVERY_WITHOUT_BELL = 0.05
_REST_AFTER_A_RING = 0.02  # or each commit of every process would take the interpreter from calls
_PLACES_KEPT = 16  # the handle in any further place is closed after its call

_started: set["Session"] = set()
_forking = threading.RLock()


class _FirstConnection:
    """The one by which the database is opened, until a handle takes it over."""

    def __init__(self, paths: DatabasePaths) -> None:
        self._paths = paths
        self.sql: Connection | None = None

    def open(self) -> Connection:
        if self.sql is None:
            self.sql = open_connection(self._paths)
        return self.sql

    def disconnect(self) -> None:
        if self.sql is not None:
            self.sql.close()
            self.sql = None


class Loan(msgspec.Struct, eq=False):
    """One call's claim on a numbered place in a session, and so on the handle kept there."""

    thread: int = msgspec.field(default_factory=threading.get_ident)
    session: "Session | None" = None
    place: int = 0

    def give_back(self) -> None:
        """After a call that ended in a way that we know. It undoes what is not committed."""
        if self.session is not None:
            self.session.take_back(self)

    def forfeit(self) -> None:
        """After any other exception. Unless it was given back, the handle is closed: it may hold a
        lock that it does not know of, or an old snapshot."""
        if self.session is not None:
            self.session.take_back(self, is_spoilt=True)


class Session:
    identity: files.Identity
    version: int

    def __init__(self, options: OpenOptions) -> None:
        self.paths = options.paths
        self.writer = _FirstConnection(options.paths)
        self.forks = ForkGuard(options.paths.path, handles=self)
        self.timeout = math.inf if options.timeout is None else options.timeout
        self.translating = Translating(options.paths.path)
        self.is_retired = False
        self.commits = 0
        """It rises with each that is heard of."""
        self._durability = options.durability
        self._lease: Lease | None = None
        self._handles: dict[int, Handle] = {}
        """By place. Only whoever has a place's loan touches its entry."""
        self._loans: dict[int, Loan] = {}
        """By place. Calls need no lock for it, since each of their steps on it is atomic."""
        self._waiting = 0
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        name = THREAD_PREFIX + options.paths.name
        self._watcher = threading.Thread(target=self._watch, name=name, daemon=True)

    # Opening

    def watch_forks(self) -> None:
        self.forks.watch()

    def attach(self, paths: DatabasePaths) -> None:
        self.paths = paths
        if self._lease is None:
            self._lease = Lease(paths.locks)
        self.identity = files.Identity(paths.path, self._lease.path)

    def start(self, version: int) -> None:
        """It is open. If this raises, or was never reached, the caller must `close`."""
        self.version = version
        self._handles[0] = self._new_handle(self.writer.open())
        self.writer.sql = None
        with self._lock:  # or it might be closed before it is listed
            self._watcher.start()
            _started.add(self)

    def close(self) -> None:
        """SQLite first and the lease last, so that no lease means no handle."""
        with ExitStack() as stack:
            stack.callback(_started.discard, self)
            if self._lease is not None:
                stack.callback(self._lease.drop)
            stack.callback(self.forks.unwatch)
            stack.callback(self.writer.disconnect)
            while self._handles:
                stack.callback(self._handles.popitem()[1].close)

    # Lending

    def lend(self, loan: Loan, checked: bool = True) -> Handle | None:
        """None if it is retired, as it is now if it is `checked` and its file is gone.

        Whatever it gives or raises, the caller must end the loan.
        """
        if self.forks.forked:
            raise self.forks.refusal()
        if checked and not self.identity.intact(database_only=True):
            self.retire()
        if self.is_retired:
            return None
        loan.session, loan.place = self, 0
        while self._loans.setdefault(loan.place, loan) is not loan:
            loan.place += 1
        if self.is_retired:  # again, or the watcher might have found it idle and be closing it
            self.vacate(loan)
            return None
        return self._handles.get(loan.place) or self._open_handle(loan.place)

    def begins(self, handle: Handle, begin: Callable[[Handle], None]) -> bool:
        """False if the session is of no more use."""
        try:
            begin(handle)
        except Exception as error:
            is_fault = isinstance(error, LocalSyncError) or is_storage_fault(error)
            is_gone = is_fault and not self.identity.intact()
            if not (is_gone or isinstance(error, ConnectionClosedError)):
                raise
            self.retire()
            return False
        return True

    def take_back(self, loan: Loan, is_spoilt: bool = False) -> None:
        """It may be called again, as after it was itself cut short."""
        if self.forks.forked:
            return
        place = loan.place
        if self._loans.get(place) is loan:
            if is_spoilt or place >= _PLACES_KEPT:
                self._close_handle(loan)
            elif (handle := self._handles.get(place)) and handle.is_busy:
                handle.abort()
        self.vacate(loan)

    def check_intact(self, *, database_only: bool = False) -> None:
        if not self.identity.intact(database_only=database_only):
            self.retire()
            raise closed_error(self.paths.name, "removed")

    def _open_handle(self, place: int) -> Handle | None:
        if not self.identity.intact():  # or a new connection might get another WAL than the rest
            self.retire()
            return None
        handle = self._new_handle(open_connection(self.paths))
        try:
            handle.when_free(partial(layout.configure, handle.sql, self._durability))
            handle.sql.raise_shield(self.paths.path, files.companions(self.paths.path).shm)
        except BaseException:
            handle.close()
            raise
        self._handles[place] = handle
        return handle

    def _close_handle(self, loan: Loan) -> None:
        """The first place gets another beforehand, as the last connection takes the WAL with it."""
        with self.translating, ExitStack() as stack:
            stack.callback(self.vacate, loan)
            handle = self._handles.pop(loan.place, None)
            if handle is None:
                return
            stack.callback(handle.close)
            handle.let_go()
            if loan.place == 0 and not self.is_retired:
                try:
                    self._open_handle(0)
                except (LocalSyncError, sqlite3.Error, OSError):
                    self.retire()  # and the next call says what is wrong

    def vacate(self, loan: Loan) -> None:
        """The last step of `take_back`, and all there is to it if no transaction was begun."""
        if self._loans.get(loan.place) is loan:
            del self._loans[loan.place]
        if self.is_retired and self._watcher.is_alive():
            with self._lock:
                self._changed.notify_all()

    def _is_idle(self) -> bool:
        return not self._loans

    def _new_handle(self, sql: Connection) -> Handle:
        return Handle(
            sql, self.paths, self.version, self.timeout, self.announce_commit, self.check_intact
        )

    # Commits

    def announce_commit(self) -> None:
        assert self._lease is not None
        self._lease.announce_commit()
        self._note_commit()

    def wait_for_commit(self, seen: int, seconds: float) -> None:
        """Until `commits` has passed `seen`, or the session is retired."""
        if not self.is_retired:
            with self._lock:
                self._waiting += 1
                try:
                    self._changed.wait_for(lambda: self.commits != seen or self.is_retired, seconds)
                finally:
                    self._waiting -= 1

    def _note_commit(self) -> None:
        self.commits += 1
        if self._waiting:
            with self._lock:
                self._changed.notify_all()

    # Retiring

    def retire(self, *, only_if_idle: bool = False) -> bool:
        """It never waits. True if no call is under way, so that `wait_closed` will be brief."""
        if self.forks.forked:
            return False
        if not self.is_retired and (self._is_idle() or not only_if_idle):
            with self._lock:
                was_retired, self.is_retired = self.is_retired, True
                if not was_retired and self._lease is not None and self._lease.bell is not None:
                    self._lease.bell.wake()
                self._changed.notify_all()
        return self.is_retired and self._is_idle()

    def wait_closed(self) -> None:
        """Unless this thread is in the middle of a call, as a signal's handler may be."""
        loans = list(self._loans.values())
        is_in_a_call = any(loan.thread == threading.get_ident() for loan in loans)
        if not is_in_a_call and self._watcher is not threading.current_thread():
            self._watcher.join()

    @property
    def is_closed(self) -> bool:
        return not self._watcher.is_alive() and not self.forks.forked

    def _watch(self) -> None:
        try:
            self._until_unwanted()
        finally:
            self.retire()
            with self._lock:  # which whoever retired it holds until the bell has been rung
                self._changed.wait_for(self._is_idle)
            try:
                self.close()
            except (sqlite3.Error, OSError) as error:
                log.warning("could not tidy up after closing %s: %s", self.paths.path, error)

    def _until_unwanted(self) -> None:
        assert self._lease is not None
        bell = self._lease.bell
        listening = select.poll()
        if bell is not None:
            listening.register(bell, select.POLLIN)
        next_look = time.monotonic() + _LOOK_EVERY
        while not self.is_retired:
            rings = b""
            if bell is not None and listening.poll(_LOOK_EVERY * 1000):
                rings = bell.answer()
            if bell is None or doorbell.ATTENTION in rings or time.monotonic() >= next_look:
                next_look = time.monotonic() + _LOOK_EVERY
                if self._must_close():
                    return
            if bell is None or rings:
                self._note_commit()
                rest = _REST_AFTER_A_RING if rings else _LOOK_EVERY_WITHOUT_BELL
                with self._lock:
                    self._changed.wait_for(lambda: self.is_retired, rest)

    def _must_close(self) -> bool:
        try:
            return not self.identity.intact() or closure_asked(self.paths.locks) is not None
        except OSError as error:
            log.warning("cannot check on %s: %s", self.paths.path, error)
            return False


def _close_idle_sessions() -> None:
    for session in list(_started):
        if session.retire(only_if_idle=True):
            session.wait_closed()


def wait_for_any_fork() -> None:
    """Before opening. To reopen between the hook and the fork would spoil the child."""
    with _forking:
        pass


def _before_fork() -> None:
    _forking.acquire()
    _close_idle_sessions()


def _in_child() -> None:
    global _forking
    _forking = threading.RLock()
    _started.clear()


# Hooks run before a fork in reverse order, so this one runs while descriptors can still be closed.
os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _forking.release(), after_in_child=_in_child
)
atexit.register(_close_idle_sessions)  # which folds the WAL into the file
