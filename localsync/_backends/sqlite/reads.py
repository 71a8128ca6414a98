"""Reading the database from the event loop. A read counts only if the connection is still open."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from localsync._backends.engine import Engine
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.position import Position
from localsync._backends.sqlite.readers import Lane
from localsync._errors import ConnectionClosedError, StorageError
from localsync._state.backend import Needs
from localsync._storage.news import read_news

T = TypeVar("T")


class Reads:
    def __init__(self, handles: Handles, engine: Engine, position: Position) -> None:
        self._handles = handles
        self._engine = engine
        self._position = position

    async def refresh(
        self, needs: Needs, lane: Lane, then: Callable[[], object] | None = None
    ) -> None:
        """Catch up, bring in what is needed, and call `then` in that same event."""
        with self._holding(needs):
            again = False
            while True:
                request = self._position.request(needs, again=again)
                news = await self.read(read_news, request, lane=lane)
                with self._engine.publisher:
                    again = not self._position.apply(news, needs)
                    if not again:
                        needs = needs.unmet()
                    if not (again or needs):
                        if then is not None:
                            then()
                        return

    async def read(self, function: Callable[..., T], *args: Any, lane: Lane = "ordinary") -> T:
        """Call `function(connection, *args)` on a snapshot."""
        return await self.guarded(lambda: self._handles.read(function, args, lane))

    async def guarded(self, read: Callable[[], Awaitable[T]]) -> T:
        self._engine.check_open()
        try:
            result = await read()
        except ConnectionClosedError as error:  # its files are gone
            self._engine.shut(error.reason)
        except StorageError:
            await self.close_if_due()  # which explains it better, if so
            self._engine.check_open()
            raise
        self._engine.check_open()
        return result

    async def close_if_due(self) -> None:
        """Close if the files are gone, or if an upgrade or a delete asks for it."""
        if self._engine.closure.reason is None:
            reason = await self._handles.must_close()
            if reason is not None:
                self._engine.shut(reason)

    @contextmanager
    def _holding(self, needs: Needs) -> Iterator[None]:
        """Rows that were asked for are held, so that memory can tell if they change meanwhile."""
        held = [(state, keys) for state, keys in needs.keys.items() if state.on_demand]
        for state, keys in held:
            state.rows.hold(keys)
        try:
            yield
        finally:
            if held:
                with self._engine.publisher:
                    for state, keys in held:
                        state.rows.release(keys)
