"""Calls listeners one at a time, in the order in which things happened.

A listener may write, which makes more news. Queueing it, and not nesting it, is what lets every
listener hear the same history.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from localsync._log import log


class Dispatcher(threading.local):
    """One for each thread, since a live query may join collections of several connections."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._afterwards: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._draining = False

    def post(self, function: Callable[..., object], *args: Any) -> None:
        """Queue a call to a listener."""
        self._calls.append((function, args))

    def defer(self, function: Callable[..., object], *args: Any) -> None:
        """Queue a call for when no listener is left to call."""
        self._afterwards.append((function, args))

    def drain(self) -> None:
        """Make the queued calls, unless this is inside one."""
        if not (self._calls or self._afterwards) or self._draining:
            return
        self._draining = True
        try:
            while queue := self._calls or self._afterwards:
                function, args = queue.popleft()
                try:
                    function(*args)
                except (Exception, asyncio.CancelledError):
                    log.exception("a listener raised; the change stands, and the others hear of it")
        finally:
            self._draining = False


dispatcher = Dispatcher()
