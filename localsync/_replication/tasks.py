"""Tasks that never outlast whoever started them."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def meanwhile(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Unlike a `TaskGroup`, it leaves the caller alone when the task fails."""
    task = asyncio.Task(work)
    try:
        yield task
    finally:
        await cancel(task)


async def cancel(task: asyncio.Task[Any]) -> None:
    """Wait for its end, and drop its outcome."""
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    if task.cancel():
        await asyncio.wait([task])
