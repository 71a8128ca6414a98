"""The write of an asyncio connection whose function this thread is running, if any."""

import threading
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Running(threading.local, Generic[T]):
    write: T | None = None
    """Reads and writes that are made inside its function belong to it."""


running: Running[Any] = Running()
