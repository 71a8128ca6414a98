"""Damaged files and damaged rows."""

import os
import random
import shutil
import sqlite3

import pytest

import localsync
from tests.connections.support import contents, raw, resources, seed, stored_keys

ROWS = [{"id": key, "text": "x" * 200} for key in range(300)]


def overwrite(path, offset, length):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(random.Random(0).randbytes(length))


DAMAGE = {
    "text": lambda path: path.write_text("These are notes, not a database.\n" * 100),
    "cut in the header": lambda path: os.truncate(path, 50),
    "cut after a page": lambda path: os.truncate(path, 4096),
    "cut in half": lambda path: os.truncate(path, path.stat().st_size // 2),
    "header": lambda path: overwrite(path, 0, 100),
    "schema": lambda path: overwrite(path, 100, 3996),
    "rows": lambda path: overwrite(path, path.stat().st_size - 5 * 4096, 5 * 4096),
}


async def assert_deletable(folder):
    assert await localsync.delete_database("app") is True
    assert {path.name: path.stat().st_size for path in folder.glob("app*")} == {"app.sqlite3": 0}
    await seed()
    assert await contents() == (0, {"todos": [{"id": 1}]})


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_file_is_reported_kept_and_can_be_deleted(folder, damage):
    DAMAGE[damage](path := await seed(ROWS))
    before = path.read_bytes(), resources(folder)
    with pytest.raises(localsync.CorruptDatabaseError, match=r"app\.sqlite3") as caught:
        await contents()
    assert isinstance(caught.value.__cause__, sqlite3.DatabaseError)
    assert (path.read_bytes(), resources(folder)) == before
    await assert_deletable(folder)


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_crashed_programs_wal_does_not_bring_a_deleted_file_back(folder, tmp_path, damage):
    await seed(ROWS, directory=tmp_path / "live")
    async with localsync.connect("app", directory=tmp_path / "live") as db:
        await db.collection("todos").update(0, {"text": "y"})
        shutil.copytree(tmp_path / "live", folder, ignore=shutil.ignore_patterns(".locks"))
    DAMAGE[damage](folder / "app.sqlite3")
    await assert_deletable(folder)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE _localsync_meta",
        "DELETE FROM _localsync_meta",
        "UPDATE _localsync_meta SET value = 'one'",
        "UPDATE _localsync_stores SET key = 'id'",
        "DROP TABLE _localsync_log",
        "DROP TABLE todos",
    ],
)
async def test_damage_to_localsyncs_own_tables_is_a_storage_error(folder, statement):
    raw(await seed(), statement)
    await seed(name="sound")
    with pytest.raises(localsync.StorageError):
        await contents()
    assert "sound" in [info.name for info in await localsync.list_databases()]
    await assert_deletable(folder)


@pytest.mark.parametrize("value", ["{not json", "[1]", "", b"\xff\x00", 7])
@pytest.mark.parametrize("when", ["before loading", "while following"])
async def test_one_malformed_row_spoils_only_itself(db, value, when):
    path = await seed([{"id": 1}, {"id": 2}])
    todos = db.collection("todos")
    if when == "while following":
        await todos
    raw(path, "UPDATE todos SET value = ? WHERE key = 2", value)
    await todos
    await db.refresh()
    await todos.insert({"id": 3})
    assert (todos.status, todos[1], sorted(todos)) == ("ready", {"id": 1}, [1, 2, 3])
    with pytest.raises(localsync.InvalidRowError, match="2"):
        todos[2]
    assert stored_keys(path) == [1, 2, 3]
    await todos.put({"id": 2})
    assert await todos.export() == [{"id": 1}, {"id": 2}, {"id": 3}]
