"""A named pipe for each connection. A ring is only a hint to look, so a lost one does no harm."""

import os
from contextlib import suppress
from pathlib import Path

from localsync._platform import folders
from localsync._platform.descriptors import Descriptor
from localsync._platform.faults import is_from_the_system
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
        self._pipe = Descriptor.open(path, _MODE)
        self._pipe.is_watched = True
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


class Bells:
    """The doorbells in a folder, but for its user's own. Any thread may ring them."""

    def __init__(self, folder: Path, own: Doorbell | None = None) -> None:
        self._folder = str(folder)
        self._own = None if own is None else own.name
        self._listed: tuple[folders.Stamp | None, list[str]] = None, []
        """The pipes, for as long as the folder has that stamp."""

    def ring(self, signal: bytes) -> None:
        """A full pipe holds a ring already."""
        try:
            for pipe in self._pipes():
                try:
                    _write(pipe, signal)
                except OSError as error:
                    _ignore(error)
        except OSError as error:
            _ignore(error)

    def _pipes(self) -> list[str]:
        stamp = folders.stamp(self._folder)
        listed_at, pipes = self._listed
        if stamp != listed_at:
            settled = folders.if_settled(stamp)
            names = [name for name in os.listdir(self._folder) if name.startswith(PREFIX)]
            pipes = [f"{self._folder}/{name}" for name in names if name != self._own]
            self._listed = settled, pipes
        return pipes


def _ignore(error: OSError) -> None:
    if not is_from_the_system(error):
        raise error


def _write(pipe: str, signal: bytes) -> None:
    fd = os.open(pipe, _MODE)
    try:
        os.write(fd, signal)
    finally:
        os.close(fd)
