"""The handle that a write's caller holds."""

from collections.abc import Generator
from typing import Any, Generic, TypeVar

from localsync._writes.pending import PendingWrite
from localsync._writes.writer import InnerWrite, Writer

T_co = TypeVar("T_co", covariant=True)


class Write(Generic[T_co]):
    """A write that is under way. Await it, any number of times, for its outcome.

    Success means that it is committed, and failure that nothing was stored. Cancelling an await
    does not cancel the write.
    """

    __slots__ = ("__weakref__", "_inner", "_write", "_writer")

    def __init__(self, writer: Writer, write: PendingWrite | InnerWrite) -> None:
        self._writer = writer
        self._inner = write if isinstance(write, InnerWrite) else None
        self._write = write.outer if isinstance(write, InnerWrite) else write

    def __await__(self) -> Generator[Any, None, T_co]:
        write = self._write
        yield from self._writer.wait(write)
        if write.error is not None:
            self._writer.failures.hear(write)
            raise write.error
        outcome = write.prediction.outcome if self._inner is None else self._inner.outcome()
        result: T_co = outcome()
        return result

    def done(self) -> bool:
        """Whether the write has its outcome, be that success or failure."""
        return self._write.is_settled()

    def __del__(self) -> None:
        if self._inner is None:
            self._writer.failures.drop(self._write)

    def __repr__(self) -> str:
        state = "pending"
        if self.done():
            state = "done" if self._write.error is None else "failed"
        names = ", ".join(repr(collection.name) for collection in self._write.collections)
        return f"<localsync.Write {state} on {names}>"
