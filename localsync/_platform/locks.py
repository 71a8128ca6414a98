"""Lock files. The system drops a dead process's locks, so nothing here can go stale.

`flock` is called directly: a library for it would take a short script longer to import than to run.
"""

import fcntl
import os
import time
from contextlib import closing, suppress
from pathlib import Path

from localsync._errors import LockTimeoutError
from localsync._platform.descriptors import Descriptor

_PID_WIDTH = 10  # a signature is padded, so that it covers all of the one before

# Seconds between tries. A commit is brief, so whoever is next in turn looks most often.
_PAUSE_AT_GATE = 0.0005
_PAUSE_WHEN_NEXT = 0.00005
_PAUSE_OUT_OF_TURN = 0.002
_PAUSE_IN_LONG_WAIT = 0.01
_LONG_WAIT = 0.5


class Lock:
    """An exclusive lock on a file that is never removed, and that tells its last holder's pid."""

    def __init__(self, path: Path) -> None:
        self._signature = b"%-*d" % (_PID_WIDTH, os.getpid())  # a fork closes the file
        try:
            self._file = Descriptor.create(path, model=path.parent)
        except FileExistsError:
            self._file = Descriptor.open(path, os.O_RDWR | os.O_NOFOLLOW)

    def try_acquire(self) -> bool:
        try:
            fcntl.flock(self._file.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        fcntl.flock(self._file.fd, fcntl.LOCK_UN)

    def sign(self) -> None:
        """Note this process as the holder, so that a waiter that times out can name it."""
        if os.pread(self._file.fd, _PID_WIDTH, 0) != self._signature:  # a write would cost more
            os.pwrite(self._file.fd, self._signature, 0)

    def signer(self) -> int | None:
        text = os.pread(self._file.fd, _PID_WIDTH, 0).strip()
        return int(text) if text.isdigit() else None

    def close(self) -> None:
        self._file.close()


class Claim:
    """A file with a unique name, locked for as long as its owner stands by it."""

    def __init__(self, path: Path, model: Path | None = None) -> None:
        """It takes its permissions from the `model`, which is by default its folder."""
        self.path = path
        self._file = Descriptor.create(path, model or path.parent)
        try:
            fcntl.flock(self._file.fd, fcntl.LOCK_EX)  # only a passing probe can hold it
        except BaseException:
            self.drop()
            raise

    def drop(self) -> None:
        """Unlink before releasing, so that no one takes the claim for a dead process's."""
        if self._file.fd >= 0:
            with suppress(OSError):  # a file that stays is cleared away like a dead process's
                self.path.unlink()
        self._file.close()


def is_claimed(path: Path) -> bool:
    """Probe without creating the file, and with a shared lock, which other probes do not notice."""
    try:
        with closing(Descriptor.open(path, os.O_RDONLY)) as file:
            fcntl.flock(file.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class Wait:
    """The clock of one wait on a thread."""

    def __init__(self, lock: "WriteLock") -> None:
        self._lock = lock
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def pause(self, seconds: float) -> bool:
        """Sleep, or return False if the time is up."""
        elapsed = self.elapsed
        # The timeout is read afresh, since a program that is ending shortens it during a wait.
        if elapsed >= self._lock.timeout:
            return False
        time.sleep(seconds if elapsed < _LONG_WAIT else _PAUSE_IN_LONG_WAIT)
        return True


class WriteLock:
    """One writer at a time, fairly. Every commit and checkpoint happens under it.

    SQLite's own waiting starves writers, and older versions can corrupt the WAL when two processes
    write and checkpoint at once. A gate comes before the lock: whoever holds it is next, so a
    process that has just written cannot take the lock straight back.
    """

    _STUCK_GATE = 0.25  # seconds after which a gate's holder may be stopped, and is passed

    def __init__(self, folder: Path, timeout: float) -> None:
        self.timeout = timeout
        self.held = False
        self._name = folder.name
        self._gate = Lock(folder / "gate")
        try:
            self._lock = Lock(folder / "write")
        except BaseException:
            self._gate.close()
            raise

    def acquire(self) -> None:
        wait = None
        has_gate = self._gate.try_acquire()
        try:
            if not has_gate:
                wait = Wait(self)
                has_gate = self._take_gate(wait)
            while not self._lock.try_acquire():
                wait = wait or Wait(self)
                if not wait.pause(_PAUSE_WHEN_NEXT if has_gate else _PAUSE_OUT_OF_TURN):
                    raise self.timed_out(self._lock.signer())
        finally:
            if has_gate:
                self._gate.release()
        self.held = True
        self._lock.sign()

    def release(self) -> None:
        if self.held:
            self.held = False
            self._lock.release()

    def timed_out(self, pid: int | None) -> LockTimeoutError:
        holder = f"process {pid}" if pid else "a SQLite connection outside localsync"
        return LockTimeoutError(
            f"waited {self.timeout:g} s to write to {self._name!r}, whose lock is held by "
            f"{holder}; nothing was stored, so try again, or raise timeout="
        )

    def close(self) -> None:
        self._gate.close()
        self._lock.close()

    def _take_gate(self, wait: Wait) -> bool:
        """False if it gave up. The gate is only for fairness, so the lock is tried all the same."""
        while not self._gate.try_acquire():
            if wait.elapsed > self._STUCK_GATE:
                return False
            if not wait.pause(_PAUSE_AT_GATE):
                return False
        return True
