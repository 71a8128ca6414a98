"""Calls listeners one at a time, in the order in which things happened.

A listener may write, which makes more news. Queueing it, and not nesting it, is what lets every
listener hear the same history.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from localsync._log import log
from localsync._values.drafts import check_sync

T = TypeVar("T")
_Call: TypeAlias = tuple[Callable[..., object], tuple[Any, ...]]


class Dispatcher:
    def __init__(self) -> None:
        self._calls: deque[_Call] = deque()
        self._afterwards: deque[_Call] = deque()
        self.busy = 0
        """How many events and listeners this thread is inside. Calls wait until it is in none."""

    def post(self, function: Callable[..., object], *args: Any) -> None:
        """Queue a call to a listener."""
        self._calls.append((function, args))

    def defer(self, function: Callable[..., object], *args: Any) -> None:
        """Queue a call for when no listener is left to call."""
        self._afterwards.append((function, args))

    def drain(self) -> None:
        """Make the queued calls, or leave them to the event or the listener that this is inside."""
        if self.busy or not (self._calls or self._afterwards):
            return
        self.busy += 1
        try:
            while self._calls or self._afterwards:
                function, args = (self._calls or self._afterwards).popleft()
                try:
                    function(*args)
                except (Exception, asyncio.CancelledError):
                    log.exception("a listener raised; the change stands, and the others hear of it")
        finally:
            self.busy -= 1


class _ThisThread(threading.local):
    """A dispatcher for each thread, since a live query may join several connections."""

    def __init__(self) -> None:
        self.dispatcher = Dispatcher()


this_thread = _ThisThread()


class Listeners(dict[object, Callable[[T], object]]):
    """Callbacks that hear what is posted between their joining and their leaving."""

    def add(self, listener: Callable[[T], object], *first: T) -> Callable[[], None]:
        """`first` is news for this listener alone."""
        check_sync(listener, "a listener must be a plain function")
        token = object()
        self[token] = listener
        for news in first:
            this_thread.dispatcher.post(self._tell, token, news)

        def unsubscribe() -> None:
            self.pop(token, None)

        return unsubscribe

    def post(self, news: T) -> None:
        for token in list(self):
            this_thread.dispatcher.post(self._tell, token, news)

    def _tell(self, token: object, news: T) -> None:
        listener = self.get(token)
        if listener is not None:
            listener(news)
