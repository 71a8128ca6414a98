"""Failures that no await has raised. Each is logged once, and the next `flush` raises the first.

An exception holds its traceback, and that every frame with its variables, rows and all. So nothing
here keeps one alive: while the caller holds the write it is the caller's to keep, and after that
only the first is remembered, without its traceback.
"""

from weakref import WeakValueDictionary

from localsync._errors import ConnectionClosedError
from localsync._log import log
from localsync._writes.pending import PendingWrite


class Failures:
    def __init__(self) -> None:
        self._held: WeakValueDictionary[int, PendingWrite] = WeakValueDictionary()
        """By serial, the failed writes that their callers may yet await."""
        self._first_dropped: tuple[int, BaseException] | None = None

    def add(self, write: PendingWrite) -> None:
        """It has settled with an error."""
        if write.caller == "gone":
            self._give_up_on(write)
        elif write.caller == "holding":
            self._held[write.serial] = write

    def hear(self, write: PendingWrite) -> None:
        """An await raises its error."""
        write.caller = "told"
        self._held.pop(write.serial, None)

    def drop(self, write: PendingWrite) -> None:
        """Its caller has let go of it."""
        if write.caller == "holding":
            write.caller = "gone"
            if write.phase == "settled" and write.error is not None:
                self._give_up_on(write)

    def take_first(self) -> BaseException | None:
        """For `flush`: report those that no await is about to raise, and give the earliest."""
        errors: dict[int, BaseException] = {}
        for write in list(self._held.values()):
            if not write.awaits:
                errors[write.serial] = self._report(write)
        if self._first_dropped is not None:
            serial, error = self._first_dropped
            errors[serial] = error
            self._first_dropped = None
        return errors[min(errors)] if errors else None

    def _give_up_on(self, write: PendingWrite) -> None:
        error = self._report(write)
        if self._first_dropped is None or write.serial < self._first_dropped[0]:
            _drop_tracebacks(error)
            self._first_dropped = write.serial, error

    def _report(self, write: PendingWrite) -> BaseException:
        assert write.error is not None
        self.hear(write)
        log.error("a write failed, and nothing awaited it: %s", write.error, exc_info=write.error)
        return write.error


def _drop_tracebacks(first: BaseException) -> None:
    """Of an error and its causes.

    Its context is only cut off: that is whatever the program was handling at the time, and the
    program may be about to print it.
    """
    errors: list[BaseException | None] = [first]
    seen: set[int] = set()
    while errors:
        error = errors.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            error.__traceback__ = error.__context__ = None
            if not isinstance(error, ConnectionClosedError):  # whose cause the connection keeps
                errors.append(error.__cause__)
            if isinstance(error, BaseExceptionGroup):
                errors += error.exceptions
