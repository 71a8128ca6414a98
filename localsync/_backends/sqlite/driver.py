"""Runs the procedures of `_names` from an event loop. `_names/steps.py` states the agreement."""

import asyncio
import inspect
import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from localsync._backends.sqlite.worker import Worker
from localsync._names.blockers import Blockers
from localsync._names.name_lock import NameLock, Request
from localsync._names.steps import Blocking, Callback, Instruction, Pause, Steps
from localsync._storage.version import check_sqlite_version

T = TypeVar("T")

_lines: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Path | None], asyncio.Lock]
_lines = WeakValueDictionary()
"""For each loop and lock folder, the line of requests that are about to join the queue. Under None
are those that have yet to find their folder."""

_requesting: set[tuple[object, Path]] = set()
"""The tasks that have a request under way, each with its name's lock folder."""


async def run_steps(steps: Steps[T], worker: Worker) -> T:
    """Run a procedure to its end, with its blocking calls on `worker`."""
    check_sqlite_version()  # before a request can make a file, or close others' connections
    try:
        instruction = next(steps)
        while True:
            try:
                result = await _carry_out(instruction, worker)
            except BaseException as error:  # a cancellation too: the procedure must clean up
                instruction = steps.throw(error)
            else:
                instruction = steps.send(result)
    except StopIteration as end:
        outcome: T = end.value
        return outcome


async def run_request(request: Request[T], worker: Worker) -> T:
    """Run a request at its turn. However it ends, it has left the queue by then."""
    lock = request.lock
    async with _first_in_line(lock, None):
        await run_steps(lock.find(), worker)
    with _only_request_of_task(lock):
        try:
            async with _first_in_line(lock, lock.paths.locks):
                await run_steps(lock.join(), worker)
            return await run_steps(request.steps, worker)
        finally:
            await worker.run(lock.leave)


async def _carry_out(instruction: Instruction, worker: Worker) -> object:
    match instruction:
        case Blocking(function):
            return await worker.run(function)
        case Callback(function):
            result = function()
            if inspect.isawaitable(result):
                await result
        case Pause(seconds):
            await asyncio.sleep(seconds)
    return None


@contextmanager
def _only_request_of_task(lock: NameLock) -> Iterator[None]:
    """Refuse a request from a callback of another for the same name, which would be a deadlock."""
    entry = (asyncio.current_task(), lock.paths.locks)
    if entry in _requesting:
        raise lock.called_from_itself()
    _requesting.add(entry)
    try:
        yield
    finally:
        _requesting.remove(entry)


@asynccontextmanager
async def _first_in_line(lock: NameLock, folder: Path | None) -> AsyncIterator[None]:
    """Keep one loop's requests in order. They join on threads, which could overtake one another."""
    line = _lines.setdefault((asyncio.get_running_loop(), folder), asyncio.Lock())
    # Those ahead in the first line may be of other names, and wait for no one.
    limit = None if folder is None or lock.timeout == math.inf else lock.timeout
    try:
        async with asyncio.timeout(limit):
            await line.acquire()
    except TimeoutError:
        raise lock.timed_out(Blockers(pids=(os.getpid(),), foreign=False)) from None
    try:
        yield
    finally:
        line.release()
