"""Feature flags that every web worker shares, pushed to clients as server-sent events.

uvicorn --app-dir docs/examples flags:app --workers 3

curl -N 127.0.0.1:8000/events
curl -X PUT '127.0.0.1:8000/flags/dark-mode?on=true'
"""

import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import localsync
from localsync import Collection, Database

T = TypeVar("T")
Flag = dict[str, Any]


class Store:
    """This worker's connection, which is opened again after a delete or an upgrade closes it."""

    def __init__(self) -> None:
        self.db: Database | None = None
        self.opening = asyncio.Lock()
        self.stopping = False

    async def run(self, action: Callable[[Database, Collection[Flag]], Awaitable[T]]) -> T:
        """Give `await action(db, flags)`. A write that a closure refused stored nothing."""
        while True:
            async with self.opening:
                if self.db is None or self.db.close_reason:
                    self.db = await localsync.connect("flags")
                db = self.db
            with suppress(localsync.ConnectionClosedError):
                return await action(db, await db.collection("flags", key="name"))

    def stop(self) -> None:
        """Closing ends the live queries, and so the streams."""
        self.stopping = True
        if self.db is not None:
            self.db.close()


store = Store()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # uvicorn waits for open streams before it resumes this function, so end them at the signal.
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        previous = signal.getsignal(number)

        def on_signal(*arguments: object, uvicorns: Any = previous) -> None:
            loop.call_soon_threadsafe(store.stop)
            uvicorns(*arguments)

        signal.signal(number, on_signal)
    yield
    if store.db is not None:
        await store.db.close()


app = FastAPI(lifespan=lifespan)


def states(rows: Iterable[Flag]) -> dict[str, Any]:
    return {"worker": os.getpid(), "flags": {row["name"]: row["on"] for row in rows}}


async def newest(db: Database, flags: Collection[Flag]) -> Collection[Flag]:
    await db.refresh()  # so that a write answered by another worker shows here too
    return flags


@app.get("/flags")
async def read_flags() -> dict[str, Any]:
    return states((await store.run(newest)).values())


@app.put("/flags/{name}")
async def set_flag(name: str, on: bool) -> Flag:
    return await store.run(lambda db, flags: flags.put({"name": name, "on": on}))


@app.get("/events")
async def events() -> StreamingResponse:
    async def stream() -> AsyncIterator[str]:
        while not store.stopping:
            with suppress(localsync.ConnectionClosedError):  # go on with the next database
                async with (await store.run(newest)).live() as live:
                    if store.stopping:
                        return
                    async for rows in live:
                        yield f"data: {json.dumps(states(rows))}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")
