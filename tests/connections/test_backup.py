"""Writing a backup."""

import asyncio
import os
import stat
import threading

import pytest

import localsync
from localsync._storage import copying
from tests import seams
from tests.connections.support import raw, resources, stored_keys


@pytest.fixture
def shelf(tmp_path):
    (tmp_path / "shelf").mkdir()
    return tmp_path / "shelf"


async def test_a_backup_is_one_file_with_what_is_still_in_the_wal(db, shelf):
    await db.collection("todos").put_many([{"id": 1}, {"id": 2}])
    await db.backup(str(shelf / "it's a ?#% copy"))
    assert stored_keys(shelf / "it's a ?#% copy") == [1, 2]
    assert raw(shelf / "it's a ?#% copy", "PRAGMA journal_mode") == [("delete",)]
    assert os.listdir(shelf) == ["it's a ?#% copy"]


async def test_it_replaces_an_older_backup_and_is_as_private_as_the_database(db, shelf):
    (shelf / "old").write_text("older")
    (shelf / "latest").symlink_to("old")
    db.path.chmod(0o600)
    await db.collection("todos").put({"id": 1})
    await db.backup(shelf / "latest")
    assert stored_keys(shelf / "old") == [1]
    assert stat.S_IMODE((shelf / "old").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("data/app.sqlite3", "own file"),
        ("data/app.sqlite3-wal", "own file"),
        ("link", "own file"),
        ("data/other.sqlite3", "in use"),
        ("shelf", "not a plain file"),
        ("pipe", "not a plain file"),
        ("missing/copy", "No such file"),
    ],
)
async def test_a_path_that_cannot_take_it_is_refused(db, shelf, tmp_path, target, words):
    (tmp_path / "link").symlink_to(db.path)
    os.mkfifo(tmp_path / "pipe")
    async with localsync.connect("other") as other:
        await other.collection("todos").put({"id": 7})
        with pytest.raises(localsync.StorageError, match=words) as caught:
            await db.backup(tmp_path / target)
        assert str(tmp_path / target) in str(caught.value)
        await db.collection("todos").put({"id": 1})
        assert (stored_keys(db.path), stored_keys(other.path)) == ([1], [7])


@pytest.mark.parametrize(
    ("path", "kind"), [(None, TypeError), ("", ValueError), ("a/", ValueError)]
)
async def test_an_argument_that_names_no_file_is_refused(db, path, kind):
    with pytest.raises(kind, match="path must"):
        await db.backup(path)


async def test_a_damaged_database_does_not_replace_a_good_backup(db, shelf):
    await db.collection("todos").put_many({"id": n, "pad": "x" * 99} for n in range(500))
    await db.backup(shelf / "copy")
    await db.close()
    with open(db.path, "r+b") as file:
        file.seek(-5 * 4096, os.SEEK_END)
        file.write(b"\xff" * 4096)
    async with localsync.connect("app") as damaged:
        with pytest.raises(localsync.CorruptDatabaseError):
            await damaged.backup(shelf / "copy")
    assert (os.listdir(shelf), stored_keys(shelf / "copy")) == (["copy"], list(range(500)))


@pytest.mark.parametrize("ending", ["cancelled", "closed", "deleted"])
async def test_a_backup_under_way_is_given_up_and_leaves_nothing(
    folder, shelf, monkeypatch, ending
):
    loop, begun = asyncio.get_running_loop(), asyncio.Event()

    def slow(real, source, database, copy, is_given_up):
        loop.call_soon_threadsafe(begun.set)
        while not is_given_up():
            threading.Event().wait(0.001)
        real(source, database, copy, is_given_up)

    seams.wrap(monkeypatch, copying.write_backup, slow)
    before = resources(folder)
    db = await localsync.connect("app")
    backup = asyncio.create_task(db.backup(shelf / "copy"))
    await begun.wait()
    if ending == "cancelled":
        backup.cancel()
    else:
        await (db.close() if ending == "closed" else localsync.delete_database("app"))
    expected = asyncio.CancelledError if ending == "cancelled" else localsync.ConnectionClosedError
    with pytest.raises(expected):
        await backup
    await db.close()
    assert (os.listdir(shelf), resources(folder)) == ([], before)
