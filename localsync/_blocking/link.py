"""A database by name, for the life of a program: it opens a session whenever there is none."""

import os
import threading
import weakref

from localsync._blocking.driver import Translating, run_request
from localsync._blocking.session import Session, wait_for_any_fork
from localsync._errors import closed_error
from localsync._names.blockers import Blockers
from localsync._names.opening import Migrate, open_request
from localsync._names.options import OpenOptions
from localsync._platform import forks


class Link:
    def __init__(self, options: OpenOptions, migrate: Migrate | None) -> None:
        self.options = options
        self.session: Session
        """The latest, which may be retired."""
        self.is_closed = False
        self._migrate = migrate
        self._sessions: list[Session] = []
        """With the earlier ones that may yet have a call under way."""
        self._opening = threading.RLock()  # `on_upgrade` must get an error, and not wait for it
        forks.renew_in_children(self)
        # A watcher does not keep this alive, so a program that drops its database lets go of it.
        weakref.finalize(self, _retire, self._sessions).atexit = False

    def open(self) -> bool:
        """Unless another thread has just done so, which gives False."""
        self._check_not_closed()
        wait_for_any_fork()
        session = Session(self.options)
        request = open_request(self.options, session, self._migrate)
        if not self._opening.acquire(timeout=min(session.timeout, threading.TIMEOUT_MAX)):
            raise request.lock.timed_out(Blockers(pids=(os.getpid(),), foreign=False))
        try:
            if self._sessions and not self.session.is_retired:
                return False
            self._check_not_closed()
            try:
                session.start(run_request(request))
            except BaseException:
                if not session.forks.forked:
                    with Translating(session.paths.path):
                        session.close()
                raise
            self.session = session
            self._sessions[:] = [*(each for each in self._sessions if not each.is_closed), session]
        finally:
            self._opening.release()
        if self.is_closed:
            session.retire()
        return True

    def close(self) -> None:
        """It waits for the calls under way."""
        if self.session.forks.forked:
            raise self.session.forks.refusal()
        self.is_closed = True
        _retire(self._sessions)
        with self._opening:
            sessions = list(self._sessions)
        _retire(sessions)
        for session in sessions:
            session.wait_closed()

    def after_fork(self) -> None:
        """The child has none of the other threads, so what they held would never be released."""
        if self._opening.acquire(blocking=False):
            self._opening.release()
        else:
            self._opening = threading.RLock()

    def _check_not_closed(self) -> None:
        if self.is_closed:
            raise closed_error(self.options.paths.name, "explicit")


def _retire(sessions: list[Session]) -> None:
    for session in sessions:
        session.retire()
