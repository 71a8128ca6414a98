"""What `connect` returns."""

from types import TracebackType

from localsync._api.awaitables import Deferred
from localsync._api.database import Database


class Connecting(Deferred[Database]):
    """Await it for the database, or use `async with` to have that flushed and closed at the end."""

    async def __aenter__(self) -> Database:
        self._database = await self
        return self._database

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._database._leave(error)
