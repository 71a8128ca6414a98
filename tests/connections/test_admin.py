import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

import localsync
from localsync._names import name_lock
from localsync._names.paths import locate
from localsync._names.queue import Ticket
from tests.connections.support import (
    HeldCommits,
    contents,
    eventually,
    foreign_handle,
    lock_files,
    raw,
    seed,
)
from tests.gates import outcome


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(name_lock, "_REPORT_AFTER", 0.01)


async def test_deleting_an_unknown_name_makes_nothing(folder):
    assert await localsync.delete_database("app") is False
    assert not folder.exists()


async def test_a_delete_leaves_an_empty_file_and_the_old_rows_in_memory(db, folder):
    other = await seed(name="other")
    todos, heard = await db.collection("todos"), []
    await todos.insert({"id": 1})
    todos.subscribe(heard.append)
    inode = db.path.stat().st_ino
    assert await localsync.delete_database("app") is True
    assert await db.wait_closed() == "delete"
    assert (dict(todos), todos.status, heard) == ({1: {"id": 1}}, "error", [])
    assert (db.path.stat().st_ino, db.path.stat().st_size) == (inode, 0)
    assert set(folder.iterdir()) == {db.path, other, folder / ".locks"}
    assert lock_files(folder) == []
    assert await localsync.delete_database("app") is False
    assert await contents("other") == (0, {"todos": [{"id": 1}]})


async def test_a_delete_goes_by_name_alone():
    raw(await seed(), "PRAGMA application_id = 7")
    assert await localsync.delete_database("app") is True
    raw(await seed(version=9), "PRAGMA user_version = 99")
    assert await localsync.delete_database("app") is True
    async with localsync.connect("app") as db:
        assert (db.version, (await db.info()).stores) == (0, {})


async def test_requests_of_one_process_take_turns_in_the_order_asked():
    requests = []
    for version in range(1, 9):
        requests += [localsync.connect("app", version=10 - version)]
        requests += [localsync.delete_database("app"), localsync.delete_database("app")]
    results = await asyncio.gather(*requests)
    assert [await db.wait_closed() for db in results[::3]] == ["delete"] * 8
    assert (results[1::3], results[2::3]) == ([True] * 8, [False] * 8)


async def test_a_delete_waits_behind_an_earlier_request():
    await seed()
    earlier = Ticket(locate("app", None).locks)
    await asyncio.to_thread(earlier.take)
    result = await outcome(localsync.delete_database("app", timeout=0))
    await asyncio.to_thread(earlier.drop)
    assert isinstance(result, localsync.LockTimeoutError)
    assert await contents() == (0, {"todos": [{"id": 1}]})
    assert await localsync.delete_database("app", timeout=0) is True


async def test_a_plain_connection_that_has_not_read_is_harmless_to_the_next_database():
    with closing(sqlite3.connect(await seed())) as idle:
        assert await localsync.delete_database("app") is True
        async with localsync.connect("app") as db:
            await db.collection("todos").insert({"id": 2})
            assert idle.execute("SELECT key FROM todos").fetchall() == [(2,)]
    assert await contents() == (0, {"todos": [{"id": 2}]})


async def test_a_timed_out_delete_says_that_it_closed_connections_and_kept_the_data(db):
    await db.collection("todos").insert({"id": 1})
    with (
        closing(foreign_handle(db.path)),
        pytest.raises(localsync.LockTimeoutError, match="intact, but its connections were closed"),
    ):
        await localsync.delete_database("app", timeout=0.05)
    assert await contents() == (0, {"todos": [{"id": 1}]})


async def test_on_blocked_may_be_async_and_clear_the_way(db, impatient):
    todos, heard = await db.collection("todos"), []

    async def on_blocked(blockers):
        heard.append(blockers)
        commits.release()
        await db.wait_closed()

    with HeldCommits() as commits:
        write = todos.insert({"id": 1})
        assert await localsync.delete_database("app", on_blocked=on_blocked) is True
    assert heard == [localsync.Blockers(pids=(os.getpid(),), foreign=False)]
    assert await write == {"id": 1}


async def test_on_blocked_that_raises_gives_up_the_request(folder, impatient):
    with closing(foreign_handle(await seed())), pytest.raises(ZeroDivisionError):
        await localsync.delete_database("app", on_blocked=lambda blockers: 1 / 0)
    assert lock_files(folder) == []
    assert await contents() == (0, {"todos": [{"id": 1}]})


async def test_without_on_blocked_a_blocked_request_logs_one_warning(impatient, caplog):
    with closing(foreign_handle(await seed())):
        delete = asyncio.create_task(localsync.delete_database("app"))
        await eventually(lambda: caplog.records)
    assert await delete is True
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", "waiting for a SQLite connection outside localsync, to delete 'app'")
    ]


@pytest.mark.parametrize(
    ("options", "error"), [({"on_blocked": 1}, TypeError), ({"timeout": -1}, ValueError)]
)
async def test_a_delete_with_a_bad_argument_deletes_nothing(options, error):
    await seed()
    with pytest.raises(error, match=next(iter(options))):
        await localsync.delete_database("app", **options)
    assert await contents() == (0, {"todos": [{"id": 1}]})


async def test_the_list_of_a_missing_folder_is_empty(folder):
    assert await localsync.list_databases() == []
    assert not folder.exists()


async def test_the_list_has_open_and_closed_databases_by_name(db, tmp_path):
    await db.collection("notes").put_many([{"id": 1}, {"id": 2}])
    closed = await seed(name="app-2", version=5)
    await seed(name="gone")
    await localsync.delete_database("gone")
    await seed(name="far", directory=tmp_path)
    assert await localsync.list_databases() == [
        await db.info(),
        localsync.DatabaseInfo("app-2", closed, 5, closed.stat().st_size, {"todos": 1}),
    ]
    assert [info.name for info in await localsync.list_databases(directory=tmp_path)] == ["far"]
    await db.collection("notes").insert({"id": 3})


async def test_the_list_leaves_out_and_logs_what_it_cannot_read(folder, caplog):
    await seed()
    raw(await seed(name="newer"), "PRAGMA user_version = 99")
    raw(folder / "theirs.sqlite3", "CREATE TABLE t (x)")
    (folder / "text.sqlite3").write_text("not a database")
    (folder / "notes.txt").write_text("not even named like one")
    os.symlink("loop.sqlite3", folder / "loop.sqlite3")
    assert [info.name for info in await localsync.list_databases()] == ["app"]
    logged = [record.args[0] for record in caplog.records]
    assert logged == [f"{name}.sqlite3" for name in ("loop", "newer", "text", "theirs")]


async def test_the_list_does_not_wait_for_an_upgrade():
    async def migrate(upgrade):
        await upgrade.drop_store("todos")
        [info] = await localsync.list_databases()
        assert (info.version, info.stores) == (0, {"todos": 1})

    await seed()
    assert await contents(version=1, on_upgrade=migrate) == (1, {})
