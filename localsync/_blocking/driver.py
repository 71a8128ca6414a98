"""Runs the procedures of `_names` on the caller's thread, as `_names/steps.py` agrees."""

import inspect
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TypeVar

from localsync._errors import LocalSyncError, WrongContextError
from localsync._names.holders import this_thread
from localsync._names.leases import closure_asked
from localsync._names.name_lock import NameLock, Request
from localsync._names.steps import Blocking, Callback, Instruction, Pause, Steps
from localsync._platform import forks
from localsync._platform.faults import is_from_the_system
from localsync._storage.connection import storage_error
from localsync._storage.version import check_sqlite_version

T = TypeVar("T")


class Translating:
    """Faults of SQLite and the system become `StorageError` inside. The user's code stays outside,
    since its own must reach it as they are."""

    __slots__ = ("_path",)

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if isinstance(error, Exception) and is_storage_fault(error):
            raise storage_error(self._path, error) from error


def is_storage_fault(error: BaseException) -> bool:
    if isinstance(error, LocalSyncError):
        return False
    return isinstance(error, sqlite3.Error) or is_from_the_system(error)


def run_steps(steps: Steps[T], path: Path, pause: Callable[[float], None] = time.sleep) -> T:
    """Run a procedure to its end. Its faults are reported as those of `path`."""
    check_sqlite_version()  # before a request can make a file, or close others' connections
    try:
        instruction = next(steps)
        while True:
            try:
                result = _carry_out(instruction, path, pause)
            except BaseException as error:  # Ctrl-C too: the procedure must clean up
                instruction = steps.throw(error)
            else:
                instruction = steps.send(result)
    except StopIteration as end:
        outcome: T = end.value
        return outcome


def run_request(request: Request[T]) -> T:
    """Run a request at its turn. However it ends, it has left the queue by then."""
    lock = request.lock
    path = lock.paths.path
    run_steps(lock.find(), path)
    forks.check(path)  # first, as a child inherits what its thread had under way
    folder = lock.paths.locks
    if folder in this_thread.requests:
        raise lock.called_from_itself()
    is_in_the_way = this_thread.keeps_open(folder)
    if is_in_the_way and lock.verb != "open":
        raise _waits_for_itself(lock)

    def pause(seconds: float) -> None:
        if is_in_the_way and closure_asked(folder) is not None:
            raise _waits_for_itself(lock)
        time.sleep(seconds)

    this_thread.requests.add(folder)
    try:
        run_steps(lock.join(), path)
        return run_steps(request.steps, path, pause)
    finally:
        this_thread.requests.remove(folder)
        lock.leave()


def check_plain(function: object, name: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise _not_plain(name)


def _carry_out(instruction: Instruction, path: Path, pause: Callable[[float], None]) -> object:
    match instruction:
        case Blocking(function):
            with Translating(path):
                return function()
        case Callback(function):
            result = function()
            if inspect.iscoroutine(result):
                result.close()
                raise _not_plain("a callback")
        case Pause(seconds):
            pause(seconds)
    return None


def _not_plain(name: str) -> TypeError:
    return TypeError(f"in localsync.blocking, {name} must be a plain function, not an `async def`")


def _waits_for_itself(lock: NameLock) -> WrongContextError:
    return WrongContextError(
        f"to {lock.verb} {lock.paths.name!r} now would wait for this very thread, which has a "
        "transaction or an asyncio connection open on it; do it afterwards, or from another thread"
    )
