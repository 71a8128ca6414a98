"""Deleting and listing from an event loop, each on a thread that lasts as long as the call."""

from pathlib import Path

from localsync._backends.sqlite.driver import run_request, run_steps
from localsync._backends.sqlite.worker import Worker
from localsync._names.deleting import delete_request
from localsync._names.info import DatabaseInfo, describe_folder
from localsync._names.name_lock import OnBlocked
from localsync._names.paths import DatabasePaths


async def delete(paths: DatabasePaths, timeout: float | None, on_blocked: OnBlocked | None) -> bool:
    worker = Worker(paths.path)
    try:
        return await run_request(delete_request(paths, timeout, on_blocked), worker)
    finally:
        await worker.finish()


async def list_folder(folder: Path) -> list[DatabaseInfo]:
    worker = Worker(folder)
    try:
        return await run_steps(describe_folder(folder), worker)
    finally:
        await worker.finish()
