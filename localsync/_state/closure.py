"""Whether a connection is closed, and why.

This is the only record of it. Admission, the status of each collection, the mask over later news
and the end of streams are all worked out from here, so closure cannot be half true.
"""

import asyncio

from localsync._errors import CloseReason, ConnectionClosedError, closed_error


class Closure:
    def __init__(self, name: str) -> None:
        self._name = name
        self._cause: BaseException | None = None
        self.reason: CloseReason | None = None
        """None while the connection is open. It is set once."""
        self.begun = asyncio.Event()
        """For those who wait for `reason`."""
        self.finished = asyncio.Event()
        """The admitted writes are published and the files let go, so nothing changes any more."""

    def begin(self, reason: CloseReason, cause: BaseException | None = None) -> None:
        """The first reason stands."""
        if self.reason is None:
            self.reason = reason
            self._cause = cause
            self.begun.set()

    def check_open(self) -> None:
        if self.reason is not None:
            raise self.error()

    def error(self) -> ConnectionClosedError:
        """A new exception each time, since raising one adds to its traceback."""
        assert self.reason is not None
        return closed_error(self._name, self.reason, self._cause)

    def error_for_streams(self) -> ConnectionClosedError | None:
        """Streams end quietly when it was their own program that closed."""
        if self.reason is None or self.reason == "explicit":
            return None
        return self.error()
