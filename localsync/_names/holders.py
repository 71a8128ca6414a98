"""What this thread has under way, so that it is refused a wait which only it could end."""

import threading
from pathlib import Path


class _ThisThread(threading.local):
    """Each database is known by its lock folder."""

    def __init__(self) -> None:
        self.connections: dict[object, Path] = {}
        """The asyncio connections that cannot close until this thread's event loop runs."""
        self.transactions: list[Path] = []
        """The blocking transactions, each of which holds a write lock."""
        self.requests: set[Path] = set()
        """The blocking opens, deletes and restores, whose callbacks may be running."""

    def keeps_open(self, folder: Path) -> bool:
        return folder in self.transactions or folder in list(self.connections.values())


this_thread = _ThisThread()
