"""`check` on missing triggers and stale indexes, and `check --repair`."""

import json

import pytest

import localsync
from localsync import F
from tests.connections.support import behind_the_indexes, foreign_writer, plain_copy, raw, seed

SCHEMA = "SELECT name, sql FROM sqlite_master ORDER BY name"
MOVE_ROW = """UPDATE todos SET value = '{"id":1,"n":9}' WHERE key = 1"""


@pytest.mark.parametrize(
    "part", ["TRIGGER _localsync_update_todos", "TRIGGER _localsync_trim", "TABLE _localsync_kept"]
)
async def test_a_missing_part_is_found_and_put_back(cli, part):
    path = await seed()
    whole = raw(path, SCHEMA)
    raw(path, f"DROP {part}")
    lacking = raw(path, SCHEMA)
    outcome = await cli("check", "app")
    assert outcome.status == 1 and part.split()[1] in outcome.out and "--repair" in outcome.out
    assert raw(path, SCHEMA) == lacking
    outcome = await cli("check", "app", "--repair", "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["ok"], len(report["repaired"])) == (0, True, 1)
    assert raw(path, SCHEMA) == whole


async def test_a_stale_index_is_found_and_rebuilt_under_a_live_query(cli, db):
    todos = await db.collection("todos", mode="on-demand", indexes=[F.n])
    await todos.put({"id": 1, "n": 1})
    behind_the_indexes(db.path, MOVE_ROW)
    await db.refresh()
    async with todos.where(F.n == 9).live() as live:
        outcome = await cli("check", "app")
        assert outcome.status == 1 and "--repair" in outcome.out
        assert "Repaired" in (await cli.ok("check", "app", "--repair")).out
        await db.refresh()
        assert live.rows == [{"id": 1, "n": 9}]
    assert raw(db.path, "PRAGMA integrity_check") == [("ok",)]


async def test_an_import_gets_past_a_stale_index(cli):
    async with localsync.connect("app") as db:
        await db.collection("todos", mode="on-demand", indexes=[F.n]).put({"id": 1, "n": 1})
    behind_the_indexes(db.path, MOVE_ROW)
    outcome = await cli("import", "app", "todos", "-", stdin=b'{"id": 0}\n{"id": 1, "n": 2}')
    assert outcome.status == 0, outcome.err
    assert (await cli.ok("export", "app", "todos")).lines == [{"id": 0}, {"id": 1, "n": 2}]


async def test_repair_leaves_a_damaged_row_and_waits_for_no_lock_with_nothing_to_do(cli):
    path = await seed()
    raw(path, "INSERT INTO todos VALUES (2, 'oops')")
    with foreign_writer(path):
        outcome = await cli("check", "app", "--repair")
    assert outcome.status == 1 and "key 2" in outcome.out and "Repaired" not in outcome.out
    assert raw(path, "SELECT value FROM todos WHERE key = 2") == [("oops",)]


async def test_watch_resets_a_store_that_a_plain_restore_took_away(cli, db, tmp_path):
    plain_copy(db.path, tmp_path / "backup")
    await seed()
    watching = await cli.start("watch", "app")
    assert b"Watching" in await watching.stderr.readline()
    plain_copy(tmp_path / "backup", db.path)
    line = json.loads(await watching.stdout.readline())
    assert (line["store"], line["kind"]) == ("todos", "reset")


async def test_watch_says_that_a_missing_trigger_may_hide_changes(cli):
    path = await seed()
    watching = await cli.start("watch", "app")
    assert b"Watching" in await watching.stderr.readline()
    raw(path, "DROP TRIGGER _localsync_insert_todos")
    assert b"'todos' lacks a trigger" in await watching.stderr.readline()
