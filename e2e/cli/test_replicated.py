"""The commands, on a database whose store is replicated."""

import asyncio
import json
import shutil

import pytest

from e2e.cli.support import in_one_process, plain_sql
from localsync.replication import MemoryRemote, Refusal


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


async def refuse(mutation):
    return Refusal(code="nope", message="no")


async def test_delete_and_restore_count_the_kept_rejections(db, tmp_path):
    todos, server = db.collection("todos"), MemoryRemote(review=refuse)
    async with db.replicate(server, [todos]) as replication:
        await todos.put({"id": 1})
        await replication.sync()
    await todos.put({"id": 2})
    await db.backup(tmp_path / "copy")  # which keeps one, and has yet to send the other
    await todos.put({"id": 3})
    async with db.replicate(server, [todos]) as replication:
        await replication.sync()
    commands = [("delete", "app"), ("restore", "app", str(tmp_path / "copy"))]
    delete, restore = await asyncio.to_thread(in_one_process, commands)
    assert "destroys 3 rejected writes" in delete.err and "unsent" not in delete.err
    assert "destroys 1 rejected write " in restore.err


async def test_a_damaged_record_of_replication_is_named_and_stops_no_delete_or_restore(
    db, folder, tmp_path
):
    todos, backup = db.collection("todos"), str(tmp_path / "copy")
    async with db.replicate(MemoryRemote(review=refuse), [todos]) as replication:
        await todos.put({"id": 1})
        await replication.sync()
    await db.backup(backup)
    await db.close()
    change = "UPDATE _localsync_replication SET"
    damages = [
        f"""{change} merges = CAST('{{"todos";{{}}}}' AS BLOB)""",
        f"""{change} merges = CAST('{{"todos":5}}' AS BLOB)""",
        f"{change} merges = 5",
        f"{change} settled = 'x'",
        f"{change} synced_at = 1e300",
        "DELETE FROM _localsync_replication",
        "DROP TABLE _localsync_outbox",
        "UPDATE _localsync_rejections SET refusal = x'7b'",
    ]
    commands = []
    for number, damage in enumerate(damages):
        name, twin = f"app{number}", f"twin{number}"
        for each in (name, twin):
            plain_sql(shutil.copy(db.path, folder / f"{each}.sqlite3"), damage)
        commands += [("status", name), ("info", name), ("check", name)]
        commands += [("restore", name, backup, "--yes"), ("delete", twin, "--yes")]
    outcomes = iter(await asyncio.to_thread(in_one_process, commands))
    for damage in damages:
        status, info, check, restore, delete = (next(outcomes) for _ in range(5))
        status.failed(1, "is damaged")
        if "rejections" not in damage:
            info.failed(1, "is damaged")
            assert (check.status, "is damaged" in check.out) == (1, True)
        assert (restore.out[:8], delete.out[:7]) == ("Restored", "Deleted")
