"""A disk that is full, failing or read-only. Limits and users are changed in tabs only."""

import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

import localsync
from e2e.connections.support import OPEN, SUPPORT
from tests.connections.support import contents, lock_files, raw, seed, stored_keys

BIG = {"id": "big", "text": "x" * 500_000}

LIMITS = """
import resource

def limit_files(size=resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

async def failure(awaitable):
    try:
        await awaitable
    except localsync.LocalSyncError as error:
        return type(error).__name__, getattr(error.__cause__, "sqlite_errorname", None), str(error)
"""

# Root may write anywhere. It could not read Python's own files afterwards, so they load first.
DROP_PRIVILEGES = """
await seed(name="warm-up")
if os.geteuid() == 0:
    os.seteuid(65534)
"""


async def limit_pages(writer, pages):
    """To SQLite, a file at its limit of pages is on a full disk."""
    await writer.run(lambda: writer.sql.execute(f"PRAGMA max_page_count = {pages}").fetchall())


@pytest.fixture
def public():
    """A folder that another user can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


async def test_a_full_disk_fails_only_the_write_that_does_not_fit(db):
    todos, heard = await db.collection("todos"), []
    todos.subscribe(lambda changes: heard.extend(c.key for c in changes), committed=True)
    await limit_pages(db._backend.handles.writer, 30)
    before, big, after = todos.put({"id": 1}), todos.put(BIG), todos.put({"id": 2})
    with pytest.raises(localsync.StorageError, match="free space") as caught:
        await big
    assert caught.value.__cause__.sqlite_errorcode == sqlite3.SQLITE_FULL
    assert (await before, await after) == ({"id": 1}, {"id": 2})
    assert sorted(todos) == heard == stored_keys(db.path) == [1, 2]
    await limit_pages(db._backend.handles.writer, 10_000)
    await todos.put(BIG)
    assert stored_keys(db.path) == [1, 2, "big"]


async def test_an_upgrade_that_ignores_a_full_disk_is_never_stored_in_part():
    async def migrate(upgrade):
        await upgrade.transform("todos", {"n": 1})
        await limit_pages(upgrade._runner._worker, 30)
        with pytest.raises(localsync.StorageError):
            await upgrade.put_many("todos", [BIG])

    await seed()
    try:
        found = await contents(version=1, on_upgrade=migrate)
    except localsync.StorageError:  # SQLite may undo the statement, or the whole transaction
        assert await contents() == (0, {"todos": [{"id": 1}]})
    else:
        assert found == (1, {"todos": [{"id": 1, "n": 1}]})


async def test_an_io_error_in_mid_commit_stores_nothing_and_holds_no_lock(tabs, db):
    tab = await tabs.start(OPEN + LIMITS + "await todos.put({'id': 1})")
    kind, cause, _ = await tab.run(
        """
        limit_files(os.path.getsize(f"{db.path}-wal") + 100_000)
        await failure(db.transaction(lambda: (todos.delete(1), todos.put(big))))
        """,
        big=BIG,
    )
    assert (kind, cause) == ("StorageError", "SQLITE_IOERR_WRITE")
    assert await tab.run("todos.status, list(todos)") == ("ready", [1])
    await db.collection("todos").put({"id": 2})
    await tab.run("limit_files(); await todos.put({'id': 3})")
    await tab.kill()
    await db.close()
    assert stored_keys(db.path) == [1, 2, 3]
    assert raw(db.path, "PRAGMA integrity_check") == [("ok",)]


async def test_with_no_room_at_all_connect_fails_and_delete_works(tabs, folder):
    """The killed tab leaves its commits in the WAL, and there is no room to move them."""
    killed, tab = await tabs.start_many(2, SUPPORT + LIMITS)
    await killed.run(OPEN + "await todos.put(big); None", big=BIG)
    await killed.kill()
    await tab.run("limit_files(0)")
    kind, _, _ = await tab.run("await failure(localsync.connect('new'))")
    assert kind == "StorageError"
    assert await tab.run("await localsync.delete_database('app')") is True
    assert [path.name for path in folder.glob("app*")] == ["app.sqlite3"]
    assert (folder / "app.sqlite3").stat().st_size == 0
    await tab.run("limit_files(); await seed(name='new')")
    assert await contents("new") == (0, {"todos": [{"id": 1}]})


async def test_a_read_only_folder_or_file_is_refused_and_loses_nothing(tabs, public):
    path = await seed(directory=public / "used")
    (public / "empty").mkdir()
    tab = await tabs.start(SUPPORT + LIMITS + DROP_PRIVILEGES, public=public)

    def set_modes(of_folders, of_files):
        for each in [public, *public.rglob("*")]:
            each.chmod(of_folders if each.is_dir() else of_files)

    async def refused(source):
        kind, _, message = await tab.run(f"await failure({source})")
        assert kind == "StorageError" and "permissions" in message

    set_modes(0o555, 0o444)
    await refused("localsync.connect('app', directory=public / 'empty')")
    await refused("localsync.connect('app', directory=public / 'used')")
    await refused("localsync.delete_database('app', directory=public / 'used')")
    set_modes(0o777, 0o666)
    path.chmod(0o444)
    await refused("seed([{'id': 2}], directory=public / 'used')")
    await refused("localsync.delete_database('app', directory=public / 'used')")
    set_modes(0o777, 0o666)
    await tab.run("await seed([{'id': 3}], directory=public / 'used')")
    assert stored_keys(path) == [1, 3]
    assert lock_files(public / "used") == os.listdir(public / "empty") == []


async def test_running_out_of_descriptors_fails_cleanly_at_each_point(tabs, folder):
    await seed()
    tab = await tabs.start(SUPPORT + LIMITS + "await seed()", folder=folder)
    outcomes = await tab.run("""
        usual, outcomes = resource.getrlimit(resource.RLIMIT_NOFILE), []
        before = resources(folder)[:2]
        for spare in range(-1, 16):
            resource.setrlimit(resource.RLIMIT_NOFILE, (len(before[1]) + spare, usual[1]))
            failed = await failure(seed([{"id": spare}]))
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
            outcomes.append((spare, failed and failed[0], resources(folder)[:2] == before))
        outcomes
    """)
    assert {(kind, clean) for _, kind, clean in outcomes} == {("StorageError", True), (None, True)}
    succeeded = {spare for spare, kind, _ in outcomes if kind is None}
    assert set(stored_keys(folder / "app.sqlite3")) == succeeded | {1}
    assert lock_files(folder) == []
