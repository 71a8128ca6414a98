"""The descriptors of locks and pipes, which a forked child must not keep.

A lock lasts as long as any copy of its descriptor, so a child would keep a dead parent's alive.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

from localsync._platform.ownership import file_mode, take_after

_open: set["Descriptor"] = set()
not_forking = threading.RLock()
"""Held across a fork, so that no child is made between opening a file and noting it."""


class Descriptor:
    """An open file that a fork closes in the child. `fd` is -1 once it is closed."""

    def __init__(self, fd: int = -1) -> None:
        """Whoever opened the file has held `not_forking` since before that."""
        self.fd = fd
        self.is_watched = False
        """Whether an event loop may have its number."""
        if fd >= 0:
            _open.add(self)

    @classmethod
    def open(cls, path: Path | str, flags: int, mode: int = 0o666) -> "Descriptor":
        with not_forking:
            return cls(os.open(path, flags, mode))

    @classmethod
    def pipe(cls) -> tuple["Descriptor", "Descriptor"]:
        """The ends to read from and to write to. Neither ever waits."""
        with not_forking:
            reading, writing = map(cls, os.pipe())
        reading.is_watched = True
        os.set_blocking(reading.fd, False)
        os.set_blocking(writing.fd, False)
        return reading, writing

    @classmethod
    def create(cls, path: Path, model: Path) -> "Descriptor":
        """A new file, which those may use who may use the model."""
        status = os.stat(model)
        file = cls.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, file_mode(status))
        take_after(file.fd, status)
        return file

    def close(self) -> None:
        with not_forking:
            if self in _open:
                _open.remove(self)
                os.close(self.fd)
                self.fd = -1


def _close_in_child() -> None:
    for descriptor in list(_open):
        number = descriptor.fd
        descriptor.close()
        if descriptor.is_watched:
            _occupy(number)
    not_forking.release()


def _occupy(number: int) -> None:
    """A loop that the child goes on with would take a new socket of this number for watched."""
    with suppress(OSError):
        null = os.open(os.devnull, os.O_RDONLY)
        if null != number:
            os.dup2(null, number, inheritable=False)
            os.close(null)


os.register_at_fork(
    before=not_forking.acquire,
    after_in_parent=not_forking.release,
    after_in_child=_close_in_child,
)
