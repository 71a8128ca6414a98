"""Files removed under a live connection."""

import os
import shutil
import time

import pytest

import localsync
from e2e.connections.support import OPEN, STOP_WHEN_IDLE, is_stopped
from localsync._backends.sqlite import follower, handles
from tests.connections.support import contents, eventually, raw, resources, seed

REMOVALS = {
    "folder": lambda path: shutil.rmtree(path.parent),
    "file": os.unlink,
    "file moved": lambda path: path.rename(path.with_name("moved")),
    "wal": lambda path: os.unlink(f"{path}-wal"),
    "shm": lambda path: os.unlink(f"{path}-shm"),
    "locks": lambda path: shutil.rmtree(path.parent / ".locks"),
}
KEPT = {"wal", "shm", "locks"}


@pytest.mark.parametrize("noticed_by", ["a write", "itself", "the next to open"])
@pytest.mark.parametrize("removal", REMOVALS)
async def test_a_removal_closes_the_connection(folder, monkeypatch, removal, noticed_by):
    monkeypatch.setattr(follower, "_LOOK_EVERY", 0.01 if noticed_by == "itself" else 3600)
    before = resources(folder)
    db = await localsync.connect("app")
    todos = await db.collection("todos")
    await todos.insert({"id": 1})
    REMOVALS[removal](db.path)
    if noticed_by == "the next to open":
        await seed([{"id": 3}])
    if noticed_by != "itself":
        with pytest.raises(localsync.ConnectionClosedError) as caught:
            await todos.insert({"id": 2})
        assert caught.value.reason == "removed"
    assert await db.wait_closed() == "removed"
    assert (todos.status, list(todos)) == ("error", [1])
    assert resources(folder) == before
    await seed([{"id": 4}])
    keys = [1] * (removal in KEPT) + [3] * (noticed_by == "the next to open") + [4]
    assert await contents() == (0, {"todos": [{"id": key} for key in keys]})
    assert raw(db.path, "PRAGMA integrity_check") == [("ok",)]


async def test_so_does_a_log_that_is_replaced_by_a_tool_that_puts_the_folders_time_back(db, folder):
    todos = await db.collection("todos")
    await eventually(lambda: time.time() - folder.stat().st_ctime > 0.1)
    await todos.insert({"id": 1})
    before = folder.stat()
    os.replace(shutil.copy(f"{db.path}-wal", folder / "copy"), f"{db.path}-wal")
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(localsync.ConnectionClosedError):
        await todos.insert({"id": 2})


async def test_a_write_into_a_file_unlinked_in_mid_commit_is_not_reported_stored(db, monkeypatch):
    todos, store_batch = await db.collection("todos"), handles.store_batch
    monkeypatch.setattr(
        handles, "store_batch", lambda *args: db.path.unlink() or store_batch(*args)
    )
    with pytest.raises(localsync.ConnectionClosedError):
        await todos.insert({"id": 1})
    assert (await db.wait_closed(), list(todos)) == ("removed", [])


async def test_a_connection_that_notices_late_leaves_the_new_database_alone(tabs, folder):
    tab = await tabs.start(OPEN + "await todos.insert({'id': 'old'})")
    tab.run(STOP_WHEN_IDLE)
    await eventually(lambda: is_stopped(tab))
    shutil.rmtree(folder)
    async with localsync.connect("app") as db:
        await db.collection("todos").insert({"id": 1})
        tab.resume()
        closed = await tab.run("await db.wait_closed(), list(todos)")
        assert closed == ("removed", ["old"])
        await db.collection("todos").insert({"id": 2})
    assert await contents() == (0, {"todos": [{"id": 1}, {"id": 2}]})
