"""What this thread has under way, so that it is refused a wait which only it could end."""

import threading
from pathlib import Path
from typing import Any


class _ThisThread(threading.local):
    """Each database is known by its lock folder."""

    def __init__(self) -> None:
        self.connections: dict[object, Path] = {}
        """The asyncio connections that cannot close until this thread's event loop runs."""
        self.transactions: dict[object, Any] = {}
        """The blocking transactions, by their clients. Each holds the lock in its `folder`."""
        self.requests: set[Path] = set()
        """The blocking opens, deletes and restores, whose callbacks may be running."""

    def is_writing(self, folder: Path) -> bool:
        return any(each.folder == folder for each in list(self.transactions.values()))

    def keeps_open(self, folder: Path) -> bool:
        return self.is_writing(folder) or folder in list(self.connections.values())


this_thread = _ThisThread()
