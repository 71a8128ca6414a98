"""A named pipe for each connection. A ring is only a hint to look, so a lost one does no harm."""

import os
from contextlib import suppress
from pathlib import Path

from localsync._platform.descriptors import Descriptor
from localsync._platform.ownership import take_after

PREFIX = "bell-"
COMMITTED = b"c"
ATTENTION = b"!"
"""Someone wants the connections closed."""

# Both ends read and write: a pure reader would spin at end of file, and a pure writer get SIGPIPE.
_MODE = os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW
_PIPE_CAPACITY = 65536


class Doorbell:
    """The listening end. It becomes readable when someone rings."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        folder = os.stat(path.parent)
        os.mkfifo(path)
        self._pipe = Descriptor(path, _MODE)
        take_after(self._pipe.fd, folder)

    def fileno(self) -> int:
        return self._pipe.fd

    def answer(self) -> bytes:
        """The rings since the last answer. It never waits."""
        try:
            return os.read(self._pipe.fd, _PIPE_CAPACITY)
        except BlockingIOError:
            return b""

    def wake(self) -> None:
        """Ring it from this process, even if its file is gone."""
        with suppress(OSError):
            os.write(self._pipe.fd, ATTENTION)

    def close(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        self._pipe.close()


def install(folder: Path, owner: str) -> Doorbell | None:
    """A new doorbell, or None where the system or the file system has no named pipes."""
    if not hasattr(os, "mkfifo"):
        return None
    try:
        return Doorbell(folder / f"{PREFIX}{owner}")
    except OSError:
        return None


def ring(folder: Path, signal: bytes, *, but: Doorbell | None = None) -> None:
    """Ring every doorbell in a folder. A full pipe holds a ring already."""
    own = None if but is None else but.name
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        if name.startswith(PREFIX) and name != own:
            with suppress(OSError):
                _write(f"{folder}/{name}", signal)


def _write(pipe: str, signal: bytes) -> None:
    fd = os.open(pipe, _MODE)
    try:
        os.write(fd, signal)
    finally:
        os.close(fd)
