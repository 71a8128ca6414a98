"""One request's hold on its connection, and how it lets go.

httpx stands on anyio, which can swallow a plain cancellation while it connects. So a request runs
in a task of its own, which only its scope cancels.
"""

import socket
import sys
from contextlib import suppress
from typing import Any

import anyio

PIECE = 16 * 1024
"""So much of a body is written at a time."""

_GRACE = 1.0  # seconds
_TCP_NOTSENT_LOWAT = 25 if sys.platform == "linux" else 0x201  # some builds of Python lack the name


class Attempt:
    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self._is_connecting = False
        self._must_end = False
        self._new_stream: Any = None

    def leave(self) -> None:
        """Its caller has gone. It is given a moment to end by itself, and so keep its connection.

        A machine leaves its wait whenever it has pushed, and that very push is about to end it.
        To cut it would cost a handshake for each write.
        """
        self.scope.deadline = min(self.scope.deadline, anyio.current_time() + _GRACE)

    def end(self) -> None:
        """At once, unless it is connecting: before 4.16, anyio can then drop an open socket."""
        self._must_end = True
        if self._is_connecting:
            self.leave()
        else:
            self.scope.cancel()

    async def hear(self, event: str, info: dict[str, Any]) -> None:
        """For httpcore's tracing."""
        self._is_connecting = event.endswith("connect_tcp.started")
        if event.endswith("connect_tcp.complete"):
            self._new_stream = info["return_value"]
            _keep_little_unsent(self._new_stream.get_extra_info("socket"))
        if self._must_end and not self._is_connecting:
            self.scope.cancel()

    async def close_new_connection(self) -> None:
        """After a cancellation. httpcore leaves it open, if that came in the TLS handshake."""
        if self._new_stream is not None:
            await self._new_stream.aclose()


def _keep_little_unsent(line: socket.socket) -> None:
    """Or the system takes megabytes at once, and their slow way out looks like silence."""
    with suppress(OSError):
        line.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, PIECE)
