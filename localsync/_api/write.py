"""The handle that a write's caller holds."""

from collections.abc import Generator
from typing import Any, Generic, TypeVar

from localsync._writes.pending import PendingWrite
from localsync._writes.writer import InnerWrite, Writer

T_co = TypeVar("T_co", covariant=True)


class Write(Generic[T_co]):
    """A write that is under way. Await it, any number of times, for its outcome.

    Each writing method returns one; do not construct it. It goes on whether it is awaited, given to
    `asyncio.gather` or dropped, and cancelling an await does not cancel it. A failure that nobody
    awaits is logged, and raised by the next `Database.flush`.

    Success means that it is committed, and shows in this connection's reads. Failure means that
    nothing was stored, except with `AlreadyCommittedError`. Inside a transaction, a write raises
    its own errors at the call, and its `Write` settles with the transaction.

    Besides its own errors, and what its handler raises, any write can meet these.

    Raises:
        ConnectionClosedError: At the call: the connection is closed. Through the await: it closed
            while the write waited for a handler, or for the reason "removed" or "error".
        NotReadyError: At the call: the collection is closed.
        WrongContextError: At the call: it came from another thread or loop, or a forked child.
        ValueError: At the call: a source owns the rows, and there is no `on_write`.
        LockTimeoutError: Through the await: the write lock was not free within the timeout.
        StorageError: Through the await: the disk or the file failed.
        UniqueError: Through the await: it would break a unique rule of its store.
        ConflictError: Through the await: it no longer does what its handler approved.
        AlreadyCommittedError: Through the await: it is stored, and then its handler raised.

    Example:
        ```python
        writes = [todos.put({"id": n}) for n in range(100)]  # these can share one commit
        rows = await asyncio.gather(*writes)
        ```
    """

    __slots__ = ("__weakref__", "_inner", "_write", "_writer")

    def __init__(self, writer: Writer, write: PendingWrite | InnerWrite) -> None:
        self._writer = writer
        self._inner: InnerWrite | None = None
        if not isinstance(write, PendingWrite):
            self._inner = write
            write = write.outer
        self._write = write

    def __await__(self) -> Generator[Any, None, T_co]:
        """Wait for the outcome: give the write's result, or raise its error."""
        return self._writer.outcome(self._write, self._inner, self)

    def done(self) -> bool:
        """Tell, without waiting, whether the write has its outcome.

        Returns:
            True once it has succeeded or failed. Await it to learn which.
        """
        return self._write.phase == "settled"

    def __del__(self) -> None:
        write = self._write
        if self._inner is None and (write.error is not None or write.phase != "settled"):
            self._writer.failures.drop(write)

    def __repr__(self) -> str:
        state = "pending"
        if self.done():
            state = "done" if self._write.error is None else "failed"
        names = ", ".join(repr(collection.name) for collection in self._write.collections)
        return f"<localsync.Write {state} on {names}>"
