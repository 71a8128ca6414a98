"""How SQLite's threads hand their results to an event loop.

`call_soon_threadsafe` does the same through a socket, which the loop reads until that raises. On a
quick disk that is a fifteenth of a lone write. So the threads of a loop share one pipe, and use the
loop's own way only where they can have none.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any
from weakref import WeakValueDictionary

from localsync._platform.descriptors import Descriptor

_RINGS_AT_ONCE = 256  # `os.read` first makes room for all that it is asked for


class Mailbox:
    """Any thread may `post`. All else is for the loop's."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._users = 0
        self._calls: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._reading, self._writing = Descriptor(), Descriptor()
        """A fork closes them in the child, which must not take the rings that are its parent's."""
        try:
            self._reading, self._writing = Descriptor.pipe()
            # In a new context, or the first caller's would live as long as the pipe.
            Context().run(loop.add_reader, self._reading.fd, self._collect)
        except (OSError, NotImplementedError):
            self._close_pipe()

    def post(self, callback: Callable[..., None], *args: Any) -> None:
        """Have the loop call this, after all that the same thread has posted before."""
        if self._writing.fd >= 0:
            self._calls.append((callback, args))
            self._ring()
        else:
            # A loop that has closed must not end the thread, which may have a lock to release.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(callback, *args)

    def leave(self) -> None:
        """For a user whose thread has ended. The last one closes it."""
        self._users -= 1
        if self._users:
            return
        del _mailboxes[self._loop]
        if self._reading.fd >= 0:
            self._loop.remove_reader(self._reading.fd)
            self._close_pipe()
        while self._calls:
            callback, args = self._calls.popleft()
            self._loop.call_soon(callback, *args)

    def _ring(self) -> None:
        try:  # noqa: SIM105, as `suppress` would add three calls to each job
            os.write(self._writing.fd, b".")
        except BlockingIOError:
            pass  # a full pipe holds a ring already

    def _answer(self) -> None:
        try:  # noqa: SIM105
            os.read(self._reading.fd, _RINGS_AT_ONCE)
        except BlockingIOError:
            pass  # a selector may tell of a pipe that has nothing

    def _collect(self) -> None:
        if self._reading.fd < 0:  # a forked child shares its parent's selector
            return
        try:
            self._answer()
            while self._calls:
                callback, args = self._calls.popleft()
                callback(*args)
        finally:
            if self._calls and self._writing.fd >= 0:  # one has raised, as it does at Ctrl-C
                self._ring()

    def _close_pipe(self) -> None:
        self._reading.close()
        self._writing.close()


_mailboxes: WeakValueDictionary[asyncio.AbstractEventLoop, Mailbox] = WeakValueDictionary()


def join(loop: asyncio.AbstractEventLoop) -> Mailbox:
    """The loop's mailbox, for a new user, who must `leave` it."""
    mailbox = _mailboxes.get(loop)
    if mailbox is None:
        mailbox = _mailboxes[loop] = Mailbox(loop)
    mailbox._users += 1
    return mailbox
