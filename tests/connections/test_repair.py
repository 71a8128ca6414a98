"""Triggers that a tool dropped, and indexes that another version of SQLite left stale."""

import asyncio
import sqlite3

import pytest

import localsync
from localsync import F
from tests.connections.support import behind_the_indexes, foreign_writer, raw, seed
from tests.format.history import overflow_the_log
from tests.gates import answered

CHANGES = {
    "insert": ("""INSERT INTO todos VALUES (2, '{"id":2}')""", [{"id": 1}, {"id": 2}]),
    "update": ("""UPDATE todos SET value = '{"id":1,"n":5}'""", [{"id": 1, "n": 5}]),
    "delete": ("DELETE FROM todos", []),
}


@pytest.mark.parametrize("event", CHANGES)
@pytest.mark.parametrize("dropped", ["before connecting", "meanwhile"])
async def test_a_missing_trigger_cuts_no_follower_off(mode, caplog, event, dropped):
    statement, expected = CHANGES[event]
    path = await seed()
    drop = f"DROP TRIGGER _localsync_{event}_todos"
    if dropped == "before connecting":
        raw(path, drop)
    async with localsync.connect("app") as db:
        todos = await db.collection("todos", mode=mode)
        async with todos.order_by(F.id).live() as live:
            if dropped == "meanwhile":
                raw(path, drop)
            await db.refresh()
            raw(path, statement)
            await db.refresh()
            assert live.rows == expected
    assert ["triggers of the store 'todos'" in text for text in caplog.messages] == [True]


async def test_a_fetch_that_puts_a_trigger_back_gives_its_row(behind):
    todos = await behind.db.collection("todos", mode="on-demand")
    await todos.put({"id": 1})
    behind.tool.sql.execute("DROP TRIGGER _localsync_insert_todos")
    assert await todos.fetch(1) == {"id": 1}


async def test_an_idle_follower_hears_of_what_went_unlogged(db):
    todos = await db.collection("todos")
    raw(db.path, "DROP TRIGGER _localsync_insert_todos")
    raw(db.path, CHANGES["insert"][0])
    assert await answered(todos.query().wait()) == [{"id": 2}]


async def test_a_tool_that_keeps_the_lock_stalls_only_the_store_that_lacks_a_trigger():
    async with localsync.connect("app", timeout=0.05) as db:
        todos, other = await db.collection("todos"), await db.collection("other")
        lazy = await db.collection("lazy", mode="on-demand")
        statuses = asyncio.Queue()
        todos.on_status(statuses.put_nowait)
        raw(db.path, "DROP TRIGGER _localsync_insert_todos")
        with foreign_writer(db.path) as tool:
            tool.execute(CHANGES["insert"][0])
            assert await answered(statuses.get()) == "error"
            assert isinstance(todos.error, localsync.LockTimeoutError)
            assert (await lazy.fetch(1), other.status) == (None, "ready")
            tool.commit()
        assert (await answered(statuses.get()), list(todos)) == ("ready", [2])


async def test_a_missing_trigger_loses_no_update(behind):
    todos = await behind.db.collection("todos")
    await todos.put({"id": 1, "n": 0})
    behind.tool.sql.execute("DROP TRIGGER _localsync_update_todos")
    behind.tool.put("todos", {"id": 1, "n": 5})
    await todos.update(1, lambda row: row.update(n=row["n"] + 1))
    behind.tool.put("todos", {"id": 1, "n": behind.tool.raw_table("todos")[1]["n"] + 10})
    assert await todos.update(1, lambda row: row.update(n=row["n"] + 1)) == {"id": 1, "n": 17}


async def test_a_missing_part_of_the_trimming_hides_no_change(behind):
    todos = await behind.db.collection("todos")
    await behind.db.collection("other").put({"id": 1})
    behind.tool.sql.execute("DROP TRIGGER _localsync_trim_drop")
    behind.tool.sql.executescript(overflow_the_log("todos"))
    await behind.db.refresh()
    behind.tool.put("todos", {"id": 7})
    behind.tool.sql.executescript(overflow_the_log("todos"))
    await behind.db.refresh()
    assert list(todos) == [7]


async def indexed(db):
    todos = await db.collection("todos", mode="on-demand", indexes=[F.n])
    await todos.put_many({"id": n, "n": n + 0.5} for n in range(9))
    return todos


async def test_a_row_whose_index_entry_is_stale_can_still_be_written(db):
    todos = await indexed(db)
    behind_the_indexes(db.path, """UPDATE todos SET value = '{"id":3,"n":3.75}' WHERE key = 3""")
    await todos.update(3, {"n": 20})
    assert await todos.where(F.n > 10).fetch() == [{"id": 3, "n": 20}]
    assert [row["id"] for row in await todos.where(F.n < 4).fetch()] == [0, 1, 2]
    if sqlite3.sqlite_version_info >= (3, 32):  # an older one reports nothing, and leaves the entry
        assert raw(db.path, "PRAGMA integrity_check") == [("ok",)]


async def test_an_upgrade_and_a_backup_get_past_a_stale_index(db, tmp_path):
    await indexed(db)
    behind_the_indexes(db.path, """UPDATE todos SET value = '{"id":3,"n":3.75}' WHERE key = 3""")
    behind_the_indexes(db.path, "DELETE FROM todos WHERE key = 4")
    await db.backup(tmp_path / "backup")
    assert raw(tmp_path / "backup", "SELECT count(*) FROM todos NOT INDEXED") == [(8,)]

    async def migrate(upgrade):
        await upgrade.transform("todos", {"n": 1})

    async with localsync.connect("app", version=1, on_upgrade=migrate) as new:
        todos = new.collection("todos", mode="on-demand", indexes=[F.n])
        assert len(await todos.where(F.n < 9).fetch()) == 8


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("moved_to", [99, -99, None])
async def test_an_entry_left_from_an_old_value_misplaces_no_row(db, descending, moved_to):
    """As SQLite before 3.32 leaves one: it does not find the old entry, and adds the new."""
    todos = await indexed(db)
    [(rowid,)] = raw(db.path, "SELECT rowid FROM todos WHERE key = 4")
    behind_the_indexes(db.path, "DELETE FROM todos WHERE key = 4")
    insert = "INSERT INTO todos (rowid, key, value) VALUES (?, 4, json_object('id', 4, 'n', ?))"
    raw(db.path, insert, rowid, moved_to)
    order = [8, 7, 6, 5, 3, 2, 1, 0] if descending else [0, 1, 2, 3, 5, 6, 7, 8]
    comes_first = moved_to == (99 if descending else -99)
    order = [4, *order] if comes_first else [*order, 4]
    term = F.n.desc(nulls="last") if descending else F.n.asc(nulls="last")
    for limit in range(1, 10):
        rows = await todos.order_by(term).limit(limit).fetch()
        assert [row["id"] for row in rows] == order[:limit]
