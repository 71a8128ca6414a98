"""Keeps a database marked as in use, even after the program has read its files.

SQLite marks it by POSIX locks, and closing any descriptor of a file drops all that the process has
on it. So after a checksum or a copy, the next process to close would think itself the last and
remove the WAL, and the next to open would truncate the shared memory under this one.

Linux also has locks that belong to one descriptor. A shield holds such a lock on the same bytes as
SQLite's. Elsewhere it does nothing.
"""

import fcntl
import os
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from localsync._platform.descriptors import Descriptor, not_forking

_FileId: TypeAlias = tuple[int, int]
_FLOCK = struct.Struct("hhqqi4x")  # kind, whence, start, length, pid


class Bytes(NamedTuple):
    start: int
    length: int


@dataclass
class _Guard:
    """The one descriptor that all of this process's locks on a file share."""

    file: Descriptor
    holders: Counter[Bytes] = field(default_factory=Counter)

    def lock(self, locked: Bytes) -> bool:
        """False if someone has those bytes exclusively. It counts as a holder all the same."""
        self.holders[locked] += 1
        return self._set(fcntl.F_RDLCK, locked)

    def unlock(self, locked: Bytes, *, hand_back: bool = False) -> None:
        """To `hand_back` is to leave a POSIX lock there, such as SQLite believes that it has."""
        self.holders -= Counter([locked])
        if locked in self.holders or self.file.fd < 0:
            return
        if hand_back:
            with suppress(OSError):
                fcntl.lockf(
                    self.file.fd, fcntl.LOCK_SH | fcntl.LOCK_NB, locked.length, locked.start
                )
        self._set(fcntl.F_UNLCK, locked)

    def _set(self, kind: int, locked: Bytes) -> bool:
        if sys.platform == "linux":
            try:
                fcntl.fcntl(self.file.fd, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, *locked, 0))
            except BlockingIOError:
                return False
            except OSError:  # a file system that has no such locks
                pass
        return True


_guards: dict[_FileId, _Guard] = {}
"""Changed only with `not_forking` held."""


class Shield:
    """For one SQLite connection, from when that holds its own locks until it closes."""

    def __init__(self) -> None:
        self._held: list[tuple[_Guard, Bytes]] = []

    def cover(self, path: Path, locked: Bytes) -> None:
        if sys.platform == "linux":
            with not_forking:
                guard = _guard_of(path)
                guard.lock(locked)
                self._held.append((guard, locked))

    @contextmanager
    def lowered(self) -> Iterator[None]:
        """Close the connection inside. Under a shield SQLite could never tell that it is the last,
        and so would leave the latest commits in the WAL."""
        with not_forking:
            while self._held:
                guard, locked = self._held.pop()
                guard.unlock(locked, hand_back=True)
        try:
            yield
        finally:
            _close_spare_guards()


@contextmanager
def opening() -> Iterator[None]:
    """Have SQLite open its file inside, so that no guard is closed unaware of that."""
    with not_forking:
        yield


@contextmanager
def sharing(path: Path, locked: Bytes) -> Iterator[bool]:
    """One more lock, on a file that a shield covers. It gives False if that cannot be had now."""
    if sys.platform != "linux":
        yield True
        return
    with not_forking:
        guard = _guard_of(path)
        is_held = guard.lock(locked)
    try:
        yield is_held
    finally:
        with not_forking:
            guard.unlock(locked)


def _guard_of(path: Path) -> _Guard:
    guard = _guards.get(_id(os.stat(path)))
    if guard is None:
        file = Descriptor.open(path, os.O_RDONLY)
        guard = _guards.setdefault(_id(os.fstat(file.fd)), _Guard(file))
    return guard


def _close_spare_guards() -> None:
    """Closing a guard drops the POSIX locks too. So one stays, unlocked, for as long as something
    else here has the file open: it could be a `sqlite3` connection of the program's own."""
    with not_forking:
        spare = {file: guard for file, guard in _guards.items() if not guard.holders}
        if not spare:
            return
        with suppress(OSError):  # with no way to tell, they stay
            in_use = _open_files(but={guard.file.fd for guard in spare.values()})
            for file in spare.keys() - in_use:
                _guards.pop(file).file.close()


def _open_files(but: set[int]) -> set[_FileId]:
    files = set()
    for fd in {int(name) for name in os.listdir("/proc/self/fd")} - but:
        with suppress(OSError):  # it was closed meanwhile
            files.add(_id(os.fstat(fd)))
    return files


def _id(status: os.stat_result) -> _FileId:
    return status.st_dev, status.st_ino


os.register_at_fork(after_in_child=_guards.clear)
