import asyncio
import dataclasses
import logging
import os
from pathlib import Path

import platformdirs
import pytest

import localsync
from tests.connections.support import HeldCommits, contents, raw, resources, seed, stored_keys


async def test_a_new_database_is_an_open_file_at_version_zero(db, folder):
    assert (db.name, db.path, db.version) == ("app", folder / "app.sqlite3", 0)
    assert db.close_reason is None
    assert raw(db.path, "PRAGMA journal_mode") == [("wal",)]


async def test_connect_works_wherever_a_coroutine_does():
    opened = [
        await asyncio.create_task(localsync.connect("app")),
        await asyncio.wait_for(localsync.connect("app"), 60),
        *await asyncio.gather(localsync.connect("app"), localsync.connect("app")),
    ]
    assert len(set(opened)) == 4
    await asyncio.gather(*(db.close() for db in opened))
    assert {db.close_reason for db in opened} == {"explicit"}


async def test_the_directory_is_the_argument_or_the_variable_or_the_data_folder(
    tmp_path, folder, monkeypatch
):
    assert await seed(directory=tmp_path / "a" / "b") == tmp_path / "a" / "b" / "app.sqlite3"
    assert await seed(directory=str(tmp_path)) == tmp_path / "app.sqlite3"
    assert await seed() == folder / "app.sqlite3"
    monkeypatch.delenv("LOCALSYNC_DIR")
    monkeypatch.setattr(platformdirs, "user_data_dir", lambda name: str(tmp_path / "user" / name))
    assert await seed() == tmp_path / "user" / "localsync" / "app.sqlite3"


async def test_a_relative_directory_stays_where_it_was(tmp_path, monkeypatch, no_blocking_calls):
    no_blocking_calls.functions["os.getcwd"].deactivate()
    monkeypatch.chdir(tmp_path)
    async with localsync.connect("app", directory="here") as db:
        monkeypatch.chdir(tmp_path / "here")
        await db.collection("todos").insert({"id": 1})
    assert stored_keys(tmp_path / "here" / "app.sqlite3") == [1]


@pytest.mark.parametrize(
    "name", ["a b", "a?mode=ro#x", "100%41", ":memory:", "it's", "-1-2", ".locks", "é🙂", "x" * 200]
)
async def test_an_odd_name_is_only_a_name(name, folder):
    assert await seed(name=name) == folder / f"{name}.sqlite3"
    assert await contents(name) == (0, {"todos": [{"id": 1}]})
    assert [info.name for info in await localsync.list_databases()] == [name]
    assert await localsync.delete_database(name) is True


@pytest.mark.parametrize("name", [":memory:", "file::memory:?cache=shared"])
async def test_sqlites_name_for_memory_makes_a_file_and_warns_of_it(name, folder, caplog):
    await seed(name=name)
    path = folder / f"{name}.sqlite3"
    assert stored_keys(path) == [1]
    [warning] = caplog.records
    assert (warning.name, warning.levelname) == ("localsync", "WARNING")
    assert "memory_collection" in warning.message and str(path) in warning.message


async def test_an_ordinary_name_gets_no_warning(caplog):
    await seed(name="memory")
    assert caplog.records == []


@pytest.mark.parametrize("name", ["a/b", "/app", "../app", "a\\b", ".", "..", Path("app")])
async def test_a_path_is_refused_as_a_name(name, folder):
    with pytest.raises(ValueError, match="directory="):
        localsync.connect(name)
    with pytest.raises(ValueError, match="directory="):
        await localsync.delete_database(name)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"name": ""}, ValueError, "name"),
        ({"name": "a\0b"}, ValueError, "NUL"),
        ({"name": "é" * 101}, ValueError, "200 bytes"),
        ({"name": b"app"}, TypeError, "name"),
        ({"directory": ""}, ValueError, "directory"),
        ({"directory": 0}, TypeError, "directory"),
        ({"version": -1}, ValueError, "version"),
        ({"version": 2**63}, ValueError, "version"),
        ({"version": True}, TypeError, "version"),
        ({"version": "2"}, TypeError, "version"),
        ({"on_upgrade": asyncio.sleep}, ValueError, "needs a version"),
        ({"on_upgrade": 1, "version": 1}, TypeError, "on_upgrade"),
        ({"durability": "off"}, ValueError, "durability"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"timeout": "5"}, TypeError, "timeout"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(options, error, cause):
    with pytest.raises(error, match=cause):
        localsync.connect(**{"name": "app", **options})


@pytest.mark.parametrize("timeout", [0, None, float("inf")])
async def test_any_timeout_will_do_when_nothing_is_in_the_way(timeout):
    assert stored_keys(await seed(timeout=timeout)) == [1]


@pytest.mark.parametrize(("durability", "level"), [("full", 2), ("normal", 1)])
async def test_durability_sets_how_sqlite_syncs(durability, level):
    async with localsync.connect("app", durability=durability) as db:
        writer = db._backend.handles.writer
        found = await writer.run(lambda: writer.sql.execute("PRAGMA synchronous").fetchall())
    assert found == [(level,)]


async def test_create_false_makes_nothing(folder):
    with pytest.raises(localsync.DatabaseNotFoundError, match="'app'"):
        await localsync.connect("app", create=False)
    assert not folder.exists()
    path = await seed()
    assert await contents() == (0, {"todos": [{"id": 1}]})
    await localsync.delete_database("app")
    with pytest.raises(localsync.DatabaseNotFoundError):
        await localsync.connect("app", create=False, version=3)
    assert path.stat().st_size == 0


async def test_refresh_shows_all_that_was_committed_before_it(db):
    todos = await db.collection("todos")
    for key in range(5):
        raw(db.path, "INSERT INTO todos VALUES (?, json_object('id', ?))", key, key)
        await db.refresh()
        assert todos[key] == {"id": key}


async def test_flush_waits_for_earlier_writes_and_raises_an_unheard_failure_once(db):
    todos = await db.collection("todos")
    for key in (1, 2, 1, 3):
        todos.insert({"id": key})
    with pytest.raises(localsync.DuplicateKeyError):
        await db.flush()
    assert stored_keys(db.path) == [1, 2, 3]
    await db.flush()


async def test_info_counts_the_committed_rows():
    async with localsync.connect("app", version=4) as db:
        await db.collection("todos").put_many({"id": key} for key in range(3))
        await db.collection("empty")
        with HeldCommits():
            db.collection("todos").insert({"id": 3})
            info = await db.info()
            size = os.path.getsize(db.path) + os.path.getsize(f"{db.path}-wal")
    assert info == localsync.DatabaseInfo("app", db.path, 4, size, {"empty": 0, "todos": 3})
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.version = 5


async def test_close_takes_effect_at_the_call_and_waits_for_admitted_writes(db):
    todos = await db.collection("todos")
    with HeldCommits() as commits:
        write = todos.insert({"id": 1})
        closing = asyncio.create_task(db.close())
        assert db.close_reason == "explicit"
        with pytest.raises(localsync.ConnectionClosedError):
            todos.insert({"id": 2})
        for method in (db.refresh, db.info):
            with pytest.raises(localsync.ConnectionClosedError):
                await method()
        await commits.reached.wait()
        assert not closing.done()
    await closing
    assert stored_keys(db.path) == [1]
    assert await write == {"id": 1}


async def test_close_need_not_be_awaited_and_may_be_repeated(folder):
    before = resources(folder)
    db = await localsync.connect("app")
    db.close()
    assert await db.wait_closed() == "explicit"
    assert resources(folder) == before
    await db.close()


async def test_leaving_normally_flushes_and_then_closes():
    async def approve(proposal):
        await asyncio.sleep(0)

    with pytest.raises(localsync.KeyNotFoundError):
        async with localsync.connect("app") as db:
            db.collection("todos", on_write=approve).insert({"id": 1})
            db.collection("notes").delete(1)
    assert db.close_reason == "explicit"
    assert stored_keys(db.path) == [1]


async def test_leaving_on_an_exception_just_closes():
    async def never(proposal):
        await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        async with localsync.connect("app") as db:
            todos = await db.collection("todos", on_write=never)
            undecided = todos.insert({"id": 1})
            db.collection("notes").insert({"id": 2})
            raise ZeroDivisionError
    with pytest.raises(localsync.ConnectionClosedError):
        await undecided
    assert (stored_keys(db.path), stored_keys(db.path, "notes")) == ([], [2])


async def test_a_write_from_another_thread_or_loop_is_refused_with_the_fix(db):
    todos = await db.collection("todos")

    async def in_another_loop():
        await todos.insert({"id": 1})

    for call in (lambda: todos.insert({"id": 1}), db.close, lambda: asyncio.run(in_another_loop())):
        with pytest.raises(RuntimeError, match="run_coroutine_threadsafe"):
            await asyncio.to_thread(call)
    await todos.insert({"id": 2})
    assert stored_keys(db.path) == [2]


async def test_loops_on_several_threads_share_a_database():
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, seed([{"id": n}])) for n in range(4)))
    assert await contents() == (0, {"todos": [{"id": n} for n in range(4)]})


async def test_debug_logging_does_not_print_rows(caplog):
    caplog.set_level(logging.DEBUG)
    await seed([{"id": "confidential"}])
    assert caplog.text and "confidential" not in caplog.text
