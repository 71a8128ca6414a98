"""The descriptors of locks and doorbells, which a forked child must not keep.

A lock lasts as long as any copy of its descriptor, so a child would keep a dead parent's alive.
"""

import os
import threading
from pathlib import Path

_open: set["Descriptor"] = set()
_not_forking = threading.RLock()
"""Held across a fork, so that no child is made between opening a file and noting it."""


class Descriptor:
    """An open file that a fork closes in the child. `fd` is -1 once it is closed."""

    def __init__(self, path: Path | str, flags: int) -> None:
        with _not_forking:
            self.fd = os.open(path, flags, 0o666)
            _open.add(self)

    def close(self) -> None:
        with _not_forking:
            if self in _open:
                _open.remove(self)
                os.close(self.fd)
                self.fd = -1


def _close_in_child() -> None:
    for descriptor in list(_open):
        descriptor.close()
    _not_forking.release()


os.register_at_fork(
    before=_not_forking.acquire,
    after_in_parent=_not_forking.release,
    after_in_child=_close_in_child,
)
