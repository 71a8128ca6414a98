"""Restoring a backup by name."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from uuid import UUID

import pytest

import localsync
from localsync import F
from tests.connections.support import (
    HeldCommits,
    behind_the_indexes,
    contents,
    foreign_handle,
    plain_copy,
    raw,
    resources,
    seed,
    stored_keys,
)

ROWS = [{"id": 1, "n": 1}, {"id": "1", "n": Decimal("0.10")}, {"id": UUID(int=7), "n": b"\0'"}]
SAVED = (3, {"todos": ROWS})


@pytest.fixture
async def backup(tmp_path):
    (tmp_path / "shelf").mkdir()
    async with localsync.connect("saved", directory=tmp_path / "origin", version=3) as db:
        await db.collection("todos", mode="on-demand", indexes=[F.n]).put_many(ROWS)
        await db.backup(tmp_path / "shelf" / "backup")
    return tmp_path / "shelf" / "backup"


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def overwrite(path, offset, text):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(text)


async def test_it_closes_connections_after_their_admitted_writes(db, folder, backup):
    todos = await db.collection("todos")
    await db.collection("later").put({"id": 1})
    with HeldCommits() as commits:
        write = todos.insert({"id": "admitted"})
        await commits.reached.wait()
        restoring = asyncio.create_task(localsync.restore_database("app", backup))
        closed = asyncio.Event()
        todos.on_status(lambda _: closed.set())
        await closed.wait()
        assert db.close_reason == "restore" and not restoring.done()
    assert await write == {"id": "admitted"}
    assert await restoring is None
    with pytest.raises(localsync.ConnectionClosedError, match="restore") as caught:
        todos.put({"id": 2})
    assert (caught.value.reason, list(todos)) == ("restore", ["admitted"])
    assert await contents() == SAVED
    assert sorted(os.listdir(folder / ".locks" / "app")) == ["gate", "mutex", "write"]


async def test_it_takes_its_turn_among_opens_and_deletes(backup):
    await seed()
    deleted, _, db = await asyncio.gather(
        localsync.delete_database("app"),
        localsync.restore_database("app", backup),
        localsync.connect("app"),
    )
    assert (deleted, db.version, db.close_reason) == (True, 3, None)
    await db.close()
    await asyncio.gather(
        localsync.restore_database("app", backup), localsync.delete_database("app")
    )
    assert await localsync.list_databases() == []


def small_pages(path):
    raw(path, "PRAGMA journal_mode = DELETE")
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript("PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = WAL")


STATES = {
    "no folder": lambda path: shutil.rmtree(path.parent),
    "deleted": lambda path: os.truncate(path, 0),
    "garbage": lambda path: path.write_bytes(b"garbage" * 5000),
    "one byte": lambda path: path.write_bytes(b"x"),
    "cut short": lambda path: os.truncate(path, 6000),
    "bad header": lambda path: overwrite(path, 16, b"\x00\x03"),
    "a header that forbids writing": lambda path: overwrite(path, 18, b"\x03"),
    "a header of no known format": lambda path: overwrite(path, 47, b"\x09"),
    "bad schema": lambda path: overwrite(path, 100, b"\xff" * 3000),
    "bad pages": lambda path: overwrite(path, 4096, b"\xff" * 30_000),
    "a newer format": lambda path: raw(path, "PRAGMA user_version = 99"),
    "other pages": small_pages,
}


@pytest.mark.parametrize("state", STATES)
async def test_it_works_whatever_is_there(backup, state):
    path = await seed([{"id": n} for n in range(300)], version=9)
    STATES[state](path)
    before = files_in(backup.parent)
    await localsync.restore_database("app", backup)
    assert raw(path, "PRAGMA integrity_check") == [("ok",)]
    assert raw(path, "PRAGMA journal_mode") == [("wal",)]
    assert (await contents(), files_in(backup.parent)) == (SAVED, before)


@pytest.mark.parametrize("state", [state for state in STATES if "header" in state])
async def test_a_delete_gets_past_a_damaged_header_too(state):
    STATES[state](await seed())
    assert await localsync.delete_database("app") is True
    assert stored_keys(await seed([{"id": 2}])) == [2]


async def test_the_wal_of_a_killed_program_is_not_applied_to_the_restored_data(db, folder, backup):
    await db.collection("todos").put({"id": "old"})
    for suffix in ("", "-wal"):
        shutil.copy(f"{db.path}{suffix}", folder / f"killed.sqlite3{suffix}")
    shutil.copy(f"{db.path}-wal", folder / "gone.sqlite3-wal")
    for name in ("killed", "gone"):
        await localsync.restore_database(name, backup)
        assert await contents(name) == SAVED


def anothers(path):
    path.unlink()
    raw(path, "CREATE TABLE todos (key, value)")


SPOILED = {
    "missing": (os.unlink, "No such file"),
    "a folder": (lambda path: (path.unlink(), path.mkdir()), "not a plain file"),
    "a pipe": (lambda path: (path.unlink(), os.mkfifo(path)), "not a plain file"),
    "empty": (lambda path: os.truncate(path, 0), "holds no database"),
    "text": (lambda path: path.write_text("BEGIN TRANSACTION;\n" * 50), "must first be rebuilt"),
    "cut short": (lambda path: os.truncate(path, path.stat().st_size - 4096), "damaged"),
    "bad pages": (lambda path: overwrite(path, 8192, b"\xff" * 9000), "damaged"),
    "another program's": (anothers, "another program's"),
    "no version": (lambda path: raw(path, "DELETE FROM _localsync_meta"), "damaged"),
    "no table": (lambda path: raw(path, "DROP TABLE todos"), "no such table"),
    "no log": (lambda path: raw(path, "DROP TABLE _localsync_log"), "no such table"),
}


@pytest.mark.parametrize("fault", SPOILED)
async def test_a_bad_backup_changes_nothing_and_closes_no_one(db, folder, backup, fault):
    spoil, words = SPOILED[fault]
    spoil(backup)
    await db.collection("todos").put({"id": 5})
    with pytest.raises(localsync.StorageError, match=words) as caught:
        await localsync.restore_database("app", backup)
    assert str(backup) in str(caught.value)
    assert db.close_reason is None
    await db.collection("todos").put({"id": 6})
    assert stored_keys(db.path) == [5, 6]
    assert not list(folder.glob(".locks/app/staged*"))
    with pytest.raises(localsync.StorageError):
        await localsync.restore_database("new", backup)
    assert not (folder / "new.sqlite3").exists()


async def test_a_backup_in_a_newer_format_and_the_database_itself_are_refused(db, backup):
    raw(backup, "PRAGMA user_version = 99")
    with pytest.raises(localsync.VersionError, match="newer localsync"):
        await localsync.restore_database("app", backup)
    raw(backup, "INSERT INTO _localsync_meta VALUES ('format', 99)")
    rebuilt_from_a_dump(backup)
    with pytest.raises(localsync.VersionError, match="newer localsync"):
        await localsync.restore_database("app", backup)
    with pytest.raises(localsync.StorageError, match="own file"):
        await localsync.restore_database("app", db.path)
    assert db.close_reason is None


def rebuilt_from_a_dump(path):
    with closing(sqlite3.connect(path)) as sql:
        dump = "\n".join(sql.iterdump())
    path.unlink()
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(dump)


SOUND = {
    "a dump": rebuilt_from_a_dump,
    "in WAL mode": lambda path: raw(path, "PRAGMA journal_mode = WAL"),
    "other pages": small_pages,
    "a missing trigger": lambda path: raw(path, "DROP TRIGGER _localsync_insert_todos"),
    "a stale index": lambda path: (
        raw(path, """UPDATE todos SET value = '{"id":1,"n":2}' WHERE key = 1"""),
        behind_the_indexes(path, """UPDATE todos SET value = '{"id":1,"n":1}' WHERE key = 1"""),
    ),
}


@pytest.mark.parametrize("form", SOUND)
async def test_a_backup_with_all_its_rows_is_made_fit_for_use(folder, backup, form):
    SOUND[form](backup)
    before = files_in(backup.parent)
    await localsync.restore_database("app", backup)
    path = folder / "app.sqlite3"
    assert raw(path, "PRAGMA integrity_check") == [("ok",)]
    assert len(raw(path, "SELECT 1 FROM sqlite_master WHERE type = 'trigger'")) == 7
    assert (await contents(), files_in(backup.parent)) == (SAVED, before)


async def test_a_rebuilt_dump_in_a_databases_place_points_to_restore(folder, backup):
    rebuilt_from_a_dump(backup)
    folder.mkdir()
    backup.rename(folder / "app.sqlite3")
    with pytest.raises(localsync.StorageError, match="localsync restore"):
        await localsync.connect("app")


async def test_a_copy_of_the_files_is_restored_with_its_wal(db, tmp_path):
    await db.collection("todos").put({"id": 1})
    for suffix in ("", "-wal"):
        shutil.copy(f"{db.path}{suffix}", tmp_path / f"copy{suffix}")
    before = files_in(tmp_path)
    await localsync.restore_database("other", tmp_path / "copy")
    assert files_in(tmp_path) == before
    await localsync.restore_database("third", db.path)
    assert await contents("other") == await contents("third") == (0, {"todos": [{"id": 1}]})


async def test_a_plain_connection_blocks_it_until_it_closes(folder, backup):
    path = await seed()
    before = resources(folder)
    with closing(foreign_handle(path)) as tool:
        with pytest.raises(localsync.LockTimeoutError, match="outside localsync, to restore"):
            await localsync.restore_database("app", backup, timeout=0.05)
        assert stored_keys(path) == [1]
        heard = []
        await localsync.restore_database(
            "app", backup, on_blocked=lambda blockers: (heard.append(blockers), tool.close())
        )
    assert heard == [localsync.Blockers((), foreign=True)]
    assert (await contents(), resources(folder)) == (SAVED, before)


async def test_a_plain_connection_that_had_not_read_yet_finds_the_restored_data(backup):
    path = await seed([{"id": "old"}])
    with closing(sqlite3.connect(path)) as tool:
        await localsync.restore_database("app", backup)
        assert tool.execute("SELECT count(*) FROM todos").fetchall() == [(3,)]


async def test_a_plain_tools_backup_of_a_database_in_use_is_restored(db, tmp_path):
    await db.collection("todos").put({"id": 1})
    plain_copy(db.path, tmp_path / "copy")
    await db.collection("todos").put({"id": 2})
    await localsync.restore_database("app", tmp_path / "copy")
    assert await contents() == (0, {"todos": [{"id": 1}]})
