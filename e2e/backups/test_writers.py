"""Backups and restores under running writers, of this release and of 0.1.0."""

import asyncio
import json
import os

import pytest

import localsync
from e2e.harness import Tabs
from tests.connections.support import contents, plain_copy, raw, seed

RELEASED = os.environ.get("LOCALSYNC_RELEASED_PYTHON")
needs_release = pytest.mark.skipif(not RELEASED, reason="LOCALSYNC_RELEASED_PYTHON is not set")

# Each transaction counts itself in one store and leaves a receipt in another.
KEEP_WRITING = """
import itertools, os

async def keep_writing():
    numbers = itertools.count()
    while True:
        try:
            async with localsync.connect("app", durability="normal") as db:
                count, receipts = await db.collection("count"), await db.collection("receipts")
                while True:
                    if stop.is_set():
                        return
                    key = f"{os.getpid()}-{next(numbers)}"

                    def pay():
                        count.update(0, lambda row: row.update(n=row["n"] + 1))
                        receipts.insert({"id": key, "era": count[0]["era"]})
                        return count[0]["era"]

                    note((key, await db.transaction(pay)))
        except localsync.ConnectionClosedError as error:
            note((error.reason, None))

stop = asyncio.Event()
writing = asyncio.create_task(keep_writing())
"""

OPEN = """
db = await localsync.connect("app")
todos = await db.collection("todos")
"""


@pytest.fixture
async def old_tabs():
    async with Tabs(RELEASED) as started:
        yield started


def receipts_in(path):
    """They must agree with the count."""
    [(text,)] = raw(path, "SELECT value FROM count")
    keys = {key for (key,) in raw(path, "SELECT key FROM receipts")}
    assert json.loads(text)["n"] == len(keys)
    return keys


def acknowledged(writers, era):
    return {key for tab in writers for key, written_in in tab.seen if written_in == era}


@pytest.mark.parametrize("release", ["this", pytest.param("0.1.0", marks=needs_release)])
async def test_backups_are_whole_and_restores_lose_no_later_write(
    tabs, old_tabs, tmp_path, release
):
    async with localsync.connect("app") as db:
        await db.collection("count").put({"id": 0, "n": 0, "era": 0})
    other = tabs if release == "this" else old_tabs
    writers = [await tabs.start(KEEP_WRITING), await other.start(KEEP_WRITING)]
    backup, saved = tmp_path / "backup", set()

    async def until_all_have_written(era):
        for tab in writers:
            await tab.until(lambda seen: sum(written_in == era for _, written_in in seen) >= 20)

    for era in range(4):
        await until_all_have_written(era)
        async with localsync.connect("app") as db:
            for _ in range(3):
                due = saved | acknowledged(writers, era)
                await db.backup(backup)
                assert due <= receipts_in(backup)
        saved = receipts_in(backup)
        raw(backup, "UPDATE count SET value = json_set(value, '$.era', ?)", era + 1)
        await localsync.restore_database("app", backup)
    await until_all_have_written(4)
    await asyncio.gather(*(tab.run("stop.set(); await writing") for tab in writers))
    assert receipts_in(db.path) == saved | acknowledged(writers, 4)
    closures = [[key for key, era in tab.seen if era is None] for tab in writers]
    assert closures == [["restore"] * 4, ["restore" if release == "this" else "delete"] * 4]


@needs_release
@pytest.mark.parametrize("maker", ["this", "0.1.0"])
async def test_both_releases_follow_each_other_in_format_1(tabs, old_tabs, folder, maker):
    if maker == "this":
        await seed(())
    old = await old_tabs.start(OPEN)
    assert await old.run("hasattr(localsync, 'restore_database')") is False
    new = await tabs.start(OPEN)
    for number, (writer, reader) in enumerate([(old, new), (new, old)] * 2):
        await writer.run(
            """
            await db.collection(f"store{n}", mode="on-demand", indexes=[F.n]).put({"id": n})
            await todos.put({"id": n})
            """,
            n=number,
        )
        await reader.run("await todos.where(F.id == n).wait()", n=number)
        assert await reader.run("await db.collection(f'store{n}').export()", n=number) == [
            {"id": number}
        ]
    assert raw(folder / "app.sqlite3", "PRAGMA user_version") == [(1,)]


@needs_release
@pytest.mark.parametrize("asker", ["this", "0.1.0"])
@pytest.mark.parametrize(
    ("request_", "reason"),
    [("delete_database('app')", "delete"), ("connect('app', version=1)", "upgrade")],
)
async def test_a_request_of_either_release_closes_both(tabs, old_tabs, asker, request_, reason):
    both = [await tabs.start(OPEN), await old_tabs.start(OPEN)]
    await both[asker == "0.1.0"].run(f"await localsync.{request_}\nNone")
    assert [await tab.run("await db.wait_closed()") for tab in both] == [reason, reason]


@needs_release
async def test_a_file_that_only_0_1_0_wrote_is_restored_and_follows_a_repair(old_tabs, tmp_path):
    old = await old_tabs.start(OPEN + "await todos.put({'id': 1})")
    path = await old.run("db.path")
    plain_copy(path, tmp_path / "backup")
    raw(path, "DROP TRIGGER _localsync_insert_todos")
    raw(path, """INSERT INTO todos VALUES (2, '{"id":2}')""")
    await seed([{"id": 3}])
    await old.run("await todos.where(F.id == 2).wait()")
    await localsync.restore_database("app", tmp_path / "backup")
    await old.run(OPEN + "await todos.put({'id': 4})")
    assert await contents() == (0, {"todos": [{"id": 1}, {"id": 4}]})
