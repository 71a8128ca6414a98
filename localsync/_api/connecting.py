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
        if self._database._replica.link.forked:
            return
        try:
            if error is None:
                await self._database.flush()
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            if error is not None and not isinstance(error, Exception):
                self._database._replica.link.hurry()
            await self._database.close()
