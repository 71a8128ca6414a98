"""Deleting, restoring and listing from an event loop, each on a thread of the call's own."""

from pathlib import Path
from typing import TypeVar

from localsync._backends.sqlite.driver import run_request, run_steps
from localsync._backends.sqlite.worker import Worker
from localsync._names.info import DatabaseInfo, describe_folder
from localsync._names.name_lock import Request

T = TypeVar("T")


async def carry_out(request: Request[T]) -> T:
    worker = Worker(request.lock.paths.path)
    try:
        return await run_request(request, worker)
    finally:
        await worker.finish()


async def list_folder(folder: Path) -> list[DatabaseInfo]:
    worker = Worker(folder)
    try:
        return await run_steps(describe_folder(folder), worker)
    finally:
        await worker.finish()
