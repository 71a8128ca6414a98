"""Backing up from an event loop. A copy can take long, so a cancellation or a closure ends it."""

import asyncio
import threading
from contextlib import suppress
from pathlib import Path

from localsync._backends.engine import Engine
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.reads import Reads
from localsync._names.backups import back_up
from localsync._storage.copying import GivenUp


async def backup(handles: Handles, engine: Engine, reads: Reads, target: Path) -> None:
    engine.check_open()
    given_up = threading.Event()
    arguments = (handles.paths.path, target, given_up.is_set)
    # Awaiting the thread directly would put a cancellation off until the copy's end.
    copying = asyncio.create_task(handles.read(back_up, arguments, "ordinary"))
    closing = asyncio.create_task(engine.closure.begun.wait())
    try:
        await asyncio.wait([copying, closing], return_when=asyncio.FIRST_COMPLETED)
    finally:
        given_up.set()
        closing.cancel()
        with suppress(Exception):
            await copying
    if isinstance(copying.exception(), GivenUp):
        raise engine.closure.error()
    # A backup that is in place is a success, even if the connection has closed since.
    if copying.exception() is not None:
        await reads.guarded(lambda: copying)
