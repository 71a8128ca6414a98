"""The descriptors of locks and doorbells, which a forked child must not keep.

A lock lasts as long as any copy of its descriptor, so a child would keep a dead parent's alive.
"""

import os
import threading
from pathlib import Path

from localsync._platform.ownership import file_mode, take_after

_open: set["Descriptor"] = set()
not_forking = threading.RLock()
"""Held across a fork, so that no child is made between opening a file and noting it."""


class Descriptor:
    """An open file that a fork closes in the child. `fd` is -1 once it is closed."""

    def __init__(self, path: Path | str, flags: int, mode: int = 0o666) -> None:
        with not_forking:
            self.fd = os.open(path, flags, mode)
            _open.add(self)

    @classmethod
    def create(cls, path: Path, model: Path) -> "Descriptor":
        """A new file, which those may use who may use the model."""
        status = os.stat(model)
        file = cls(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, file_mode(status))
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
        descriptor.close()
    not_forking.release()


os.register_at_fork(
    before=not_forking.acquire,
    after_in_parent=not_forking.release,
    after_in_child=_close_in_child,
)
