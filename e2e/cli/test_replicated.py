"""The commands, on a database whose store is replicated."""

import asyncio
import json

import pytest

from e2e.cli.support import plain_sql
from localsync.replication import MemoryRemote


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
async def server(db):
    """It has one row, which the database has loaded. No one is replicating."""
    remote = MemoryRemote()
    remote.put("todos", {"id": 1, "text": "milk"})
    async with db.replicate(remote, [db.collection("todos")]) as replication:
        await replication.wait_loaded()
    return remote


async def test_an_import_is_one_mutation_of_the_rows_that_it_changed(cli, db, server):
    rows = [{"id": n, "text": "milk"} for n in range(600)]
    await cli.ok("import", "app", "todos", "-", stdin=lines(rows))
    await cli.ok("import", "app", "todos", "-", "--number", stdin=lines([{"text": "tea"}]))
    server.offline = True
    async with db.replicate(server, []) as replication:
        first, second = await replication.unsent()
        server.offline = False
        await replication.sync()
    assert [(p.kind, p.key) for p in first.patches] == [("put", n) for n in range(600) if n != 1]
    assert [(p.kind, p.key, p.checked) for p in second.patches] == [("insert", 600, True)]
    assert len(server.rows["todos"]) == 601


async def test_clear_and_replace_are_refused(cli, db, server):
    (await cli("clear", "app", "todos", "--yes")).failed(1, "'todos' is replicated")
    outcome = await cli("import", "app", "todos", "-", "--replace", stdin=lines([{"id": 2}]))
    outcome.failed(1, "'todos' is replicated")
    assert (await cli.ok("export", "app", "todos")).lines == [{"id": 1, "text": "milk"}]


async def test_check_finds_a_dropped_guard_and_puts_it_back(cli, db, server):
    await cli.ok("check", "app")
    await db.close()
    plain_sql(db.path, "DROP TRIGGER _localsync_guard_update_todos")
    outcome = await cli("check", "app")
    assert (outcome.status, "_localsync_guard_update_todos" in outcome.out) == (1, True)
    await cli("check", "app", "--repair")
    await cli.ok("check", "app")


async def test_info_delete_and_restore_count_the_unsent_writes(cli, db, server, tmp_path):
    todos = db.collection("todos")
    await todos.put({"id": 2})
    await db.backup(tmp_path / "copy")  # which keeps that one
    await asyncio.gather(todos.put({"id": 3}), todos.put_many([{"id": 4}, {"id": 5}]))
    fields, text, delete, restore = await asyncio.gather(
        cli.json("info", "app"),
        cli.ok("info", "app"),
        cli.on_terminal("delete", "app", typed=b"n\n"),
        cli.on_terminal("restore", "app", tmp_path / "copy", typed=b"n\n"),
    )
    assert (fields["unsent"], "unsent writes   3\n" in text.out) == (3, True)
    assert delete.err.index("destroys 3 unsent writes") < delete.err.index("Really")
    assert restore.err.index("destroys 2 unsent writes") < restore.err.index("Really")
    assert db.close_reason is None

    await cli("restore", "app", tmp_path / "copy", "--yes")
    outcome = await cli("delete", "app", "--yes")
    assert (outcome.status, "destroys 1 unsent write " in outcome.err) == (0, True)


async def test_with_nothing_unsent_delete_says_nothing_of_it(cli, server):
    await cli.ok("delete", "app", "--yes")
