"""A program that reads, hashes or copies the files of the database that it has open."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import localsync
from e2e.connections.support import OPEN, SUPPORT
from localsync._storage import copying
from tests import seams
from tests.connections.support import contents, foreign_handle, raw, resources, seed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the locks for it")

READ_THEM = """
for suffix in {suffixes}:
    with open(f"{{path}}{{suffix}}", "rb") as file:
        file.read()
"""
READ_ALL = READ_THEM.format(suffixes=["", "-wal", "-shm"])

COME_AND_GO = """
import sqlite3, sys
sql = sqlite3.connect(sys.argv[1])
sql.execute("SELECT * FROM sqlite_master").fetchall()
sql.close()
"""


def come_and_go(path):
    """Another process, which removes the WAL at its end if it finds no one else there."""
    subprocess.run([sys.executable, "-c", COME_AND_GO, path], check=True)


@pytest.mark.parametrize("suffixes", [[""], ["-shm"], ["", "-wal", "-shm"]], ids=str)
async def test_it_keeps_its_connection_and_its_writes(tabs, folder, suffixes):
    tab = await tabs.start(OPEN)
    path = folder / "app.sqlite3"
    for turn in range(3):
        await tab.run("await todos.put_many({'id': n, 'turn': t} for n in range(500))", t=turn)
        await tab.run(READ_THEM.format(suffixes=suffixes), path=path)
        # Starting the shared memory afresh would set back the count of commits in its header.
        header = (folder / "app.sqlite3-shm").read_bytes()[:48]
        come_and_go(path)
        assert (folder / "app.sqlite3-shm").read_bytes()[:48] == header
        await seed([{"id": "other", "turn": turn}])
        assert await tab.run("await db.refresh(); todos['other']['turn']") == turn
    await tab.run("await db.close()")
    assert sorted(os.listdir(folder)) == [".locks", "app.sqlite3"]
    assert {row["turn"] for row in (await contents())[1]["todos"]} == {2}


async def test_closing_one_connection_leaves_the_other_protected(tabs, folder):
    tab = await tabs.start(OPEN)
    await tab.run("second = await localsync.connect('app'); await db.close()")
    await tab.run(READ_ALL, path=folder / "app.sqlite3")
    come_and_go(folder / "app.sqlite3")
    await tab.run("await second.collection('todos').put({'id': 1})")


async def test_an_upgrade_may_copy_the_file_first(tabs, folder):
    path = await seed()
    tab = await tabs.start(SUPPORT)
    upgrading = tab.run(
        """
        async def migrate(upgrade):
            path.read_bytes()
            note("copied")
            await go_on.wait()
            await upgrade.put_many("todos", [{"id": 2}])

        go_on = asyncio.Event()
        db = await localsync.connect("app", version=1, on_upgrade=migrate)
        """,
        path=path,
    )
    await tab.until(lambda seen: seen)
    come_and_go(path)
    await tab.run("go_on.set()")
    await upgrading
    assert await contents() == (1, {"todos": [{"id": 1}, {"id": 2}]})


REWRITE_ALL = """
import sqlite3, sys
sql = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=0)
for _ in range(2):
    sql.execute("UPDATE todos SET value = json_set(value, '$.n', 1)")
    sql.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
"""


async def test_a_backup_stays_one_snapshot_though_the_files_are_read_meanwhile(
    db, tmp_path, monkeypatch
):
    await db.collection("todos").put_many({"id": n, "n": 0, "pad": "x" * 900} for n in range(400))
    turns = []

    def meddle():
        turns.append(None)
        if len(turns) == 3:  # a part of the rows is copied
            Path(f"{db.path}-shm").read_bytes()
            subprocess.run([sys.executable, "-c", REWRITE_ALL, db.path], check=True)
        return False

    monkeypatch.setattr(copying, "_PAGES_AT_ONCE", 20)
    seams.wrap(monkeypatch, copying.write_backup, lambda real, *args: real(*args[:-1], meddle))
    await db.backup(tmp_path / "backup")
    total = "SELECT count(*), sum(json_extract(value, '$.n')) FROM todos"
    assert (raw(tmp_path / "backup", total), raw(db.path, total)) == ([(400, 0)], [(400, 400)])


async def test_closing_takes_no_lock_from_the_programs_own_sqlite_connection(folder):
    path = await seed()
    before = resources(folder)
    with closing(foreign_handle(path)):
        await seed([{"id": 2}])
        come_and_go(path)
        assert os.path.exists(f"{path}-wal")
    await localsync.list_databases()
    assert resources(folder) == before
