"""A plain SQLite tool restores a backup under a connection."""

import asyncio
import random

import pytest

import localsync
from localsync import F
from tests.connections.support import plain_copy, raw, seed, stored_keys
from tests.gates import answered, gated, is_closure, outcome


def put(path, key, n):
    raw(path, "REPLACE INTO todos VALUES (?1, json_object('id', ?1, 'n', ?2))", key, n)


@pytest.mark.parametrize("later_writes", [0, 1, 5], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("noticed_by", ["a refresh", "a write"])
async def test_it_is_noticed_however_far_the_log_has_grown_again(
    behind, mode, tmp_path, later_writes, noticed_by
):
    db = behind.db
    todos = await db.collection("todos", mode=mode)
    await todos.put({"id": 0, "n": 0})
    plain_copy(db.path, tmp_path / "backup")
    async with todos.order_by(F.id).live() as live:
        await todos.update(0, {"n": 100})
        plain_copy(tmp_path / "backup", db.path)
        for key in range(1, later_writes + 1):
            put(db.path, key, 0)
        expected = [{"id": key, "n": 0} for key in range(later_writes + 1)]
        if noticed_by == "a write":
            await todos.update(0, lambda row: row.update(n=row["n"] + 1))
            expected[0]["n"] = 1
            await db.flush()
        else:
            await db.refresh()
        assert live.rows == await todos.export() == expected


async def test_an_idle_connection_notices_by_itself(db, tmp_path):
    todos = await db.collection("todos")
    await todos.put({"id": 1})
    plain_copy(db.path, tmp_path / "backup")
    await todos.delete(1)
    plain_copy(tmp_path / "backup", db.path)
    assert await answered(todos.query().wait()) == [{"id": 1}]


async def test_a_copy_that_went_its_own_way_is_noticed_too(behind, folder):
    """Its log is as long, and its schema is one change ahead, just as a restore leaves it."""
    todos = await behind.db.collection("todos")
    plain_copy(behind.db.path, folder / "copy.sqlite3")
    await todos.put({"id": 1, "n": "here"})
    async with localsync.connect("copy") as copy:
        await copy.collection("todos", mode="on-demand", indexes=[F.n]).put({"id": 1, "n": "there"})
    plain_copy(copy.path, behind.db.path)
    await behind.db.refresh()
    assert todos[1]["n"] == "there"


@pytest.mark.parametrize("first", ["refresh", "query", "export", "fetch", "write"])
async def test_a_store_and_an_index_that_it_lacks_are_made_again(behind, tmp_path, first):
    db = behind.db
    plain_copy(db.path, tmp_path / "backup")
    todos = await db.collection("todos", mode="on-demand", indexes=[F.n])
    await todos.put({"id": 1, "n": 1})
    query = todos.where(F.n == 1)
    async with query.live() as live:
        plain_copy(tmp_path / "backup", db.path)
        actions = {"refresh": db.refresh, "query": query.fetch, "export": todos.export}
        actions |= {"fetch": lambda: todos.fetch(1), "write": todos.clear}
        assert not await actions[first]()
        await todos.insert({"id": 2, "n": 1})
        await db.refresh()
        assert live.rows == [{"id": 2, "n": 1}]
    assert (await query.explain()).index is not None


async def test_a_store_that_it_lacks_is_emptied_though_it_was_loaded_after_the_request(
    behind, mode, tmp_path
):
    db = behind.db
    todos = await db.collection("todos")
    plain_copy(db.path, tmp_path / "backup")
    async with localsync.connect("app") as other:
        await other.collection("accounts").put({"id": 1, "balance": 100})
    await db.refresh()
    behind.gates.hold("commit")
    write = todos.put({"id": 1})
    await behind.gates.arrival("commit")
    accounts = await db.collection("accounts", mode=mode)
    async with accounts.query().live() as live:
        plain_copy(tmp_path / "backup", db.path)
        behind.gates.let_pass("commit")
        behind.gates.find("commit").release()
        await write
        await db.refresh()
        assert (live.rows, await accounts.fetch(1)) == ([], None)


async def test_a_dropped_table_harms_no_other_store(db):
    old, todos = await db.collection("old"), await db.collection("todos")
    await old.put({"id": 1})
    raw(db.path, "DROP TABLE old")
    await todos.put({"id": 1})
    assert (list(old), list(todos), todos.status) == ([], [1], "ready")


async def another_version(tmp_path):
    return await seed([{"id": 9}], directory=tmp_path, version=2)


async def another_programs(tmp_path):
    raw(tmp_path / "other", "CREATE TABLE todos (key PRIMARY KEY, value)")
    raw(tmp_path / "other", """INSERT INTO todos VALUES (9, '{"id":9}')""")
    return tmp_path / "other"


@pytest.mark.parametrize("source", [another_version, another_programs])
@pytest.mark.parametrize("noticed_by", ["refresh", "write", "query", "info", "backup"])
async def test_another_version_closes_the_connection(behind, tmp_path, source, noticed_by):
    db = behind.db
    todos = await db.collection("todos")
    lazy = await db.collection("lazy", mode="on-demand")
    await todos.put({"id": 1})
    plain_copy(await source(tmp_path), db.path)
    actions = {"refresh": db.refresh, "write": lambda: todos.put({"id": 2}), "info": db.info}
    actions |= {"query": lazy.query().fetch, "backup": lambda: db.backup(tmp_path / "copy")}
    assert is_closure(await outcome(actions[noticed_by]()), "restore")
    assert db.close_reason == "restore"
    assert (list(todos), stored_keys(db.path)) == ([1], [9])


async def test_our_own_changes_of_the_schema_reload_nothing(db):
    heard = []
    todos = await db.collection("todos", mode="on-demand")
    todos.subscribe(heard.extend)
    async with localsync.connect("app") as other:
        await other.collection("new").put({"id": 1})
        await other.collection("todos", mode="on-demand", indexes=[F.n]).put({"id": 1})
    await db.refresh()
    assert [change.kind for change in heard] == ["insert"]


@pytest.mark.parametrize("number", range(12))
async def test_news_from_before_a_restore_never_brings_its_rows_back(mode, tmp_path, number):
    """Reads run, and are reported, in a seeded order around a tool's writes and restores."""
    chance = random.Random(number)
    async with gated() as (db, gates, tool):
        todos = await db.collection("todos", mode=mode)
        model = {}
        plain_copy(db.path, tmp_path / "backup")
        saved = {}
        async with todos.order_by(F.id).live() as live:
            gates.hold("read", "catch-up")
            refreshes = []
            for step in range(40):
                action = chance.choice(["put", "put", "save", "restore", "ask", "run", "report"])
                if action == "put":
                    row = {"id": chance.randrange(3), "n": step}
                    tool.put("todos", row)
                    model[row["id"]] = row
                elif action == "save":
                    plain_copy(db.path, tmp_path / "backup")
                    saved = dict(model)
                elif action == "restore":
                    plain_copy(tmp_path / "backup", db.path)
                    model = dict(saved)
                elif action == "ask":
                    refreshes.append(asyncio.create_task(db.refresh()))
                    await gates.quiet()
                elif gates.held:
                    held = chance.choice(gates.held)
                    await (held.run() if action == "run" else held.report())
            gates.open()
            await answered(asyncio.gather(*refreshes))
            await db.refresh()
            assert live.rows == [model[key] for key in sorted(model)]
