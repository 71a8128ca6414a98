"""What `connect` returns."""

from types import TracebackType

from localsync._api.awaitables import Deferred
from localsync._api.database import Database


class Connecting(Deferred[Database]):
    """A database about to be opened, as `connect` returns it. Nothing happens until it is used.

    Await it for the `Database`, which is then yours to close, or use `async with` to have that
    flushed and closed at the end. `connect` lists the errors of opening.

    Example:
        ```python
        db = await localsync.connect("app")
        await db.close()

        async with localsync.connect("app") as db:
            db.collection("todos").put({"id": 1})  # stored by the time the block is left
        ```
    """

    async def __aenter__(self) -> Database:
        """Open the database, and give it."""
        self._database = await self
        return self._database

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Flush and close the database, or only close it if the block raised.

        Args:
            kind: The class of the block's exception, or None.
            error: That exception, which is never suppressed.
            traceback: Its traceback.

        Raises:
            Exception: The error of a failed write that nobody awaited, as `flush` raises it.
        """
        await self._database._leave(error)
