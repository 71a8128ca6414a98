"""`list`, `info`, `check`, `clear` and `delete`, beside running programs."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from unittest.mock import ANY

import localsync
from e2e.cli.support import finish, plain_sql


async def test_list_and_info_describe_databases_and_their_users(cli, tmp_path):
    place = tmp_path / "elsewhere"
    async with localsync.connect("shop", directory=place, version=3) as db:
        await db.collection("seats", key=("row", "n")).put_many({"row": 1, "n": n} for n in (1, 2))
        (place / "junk.sqlite3").write_text("not a database" * 100)
        listed, info = await asyncio.gather(
            cli("list", "--json", "--dir", place), cli.ok("info", "shop", "--json", "--dir", place)
        )
        text = (await cli.ok("info", "shop", "--dir", place)).out
    size = sum(path.stat().st_size for path in place.glob("shop.*"))
    facts = {"name": "shop", "path": str(db.path), "version": 3, "stores": {"seats": 2}}
    assert (listed.status, json.loads(listed.out)) == (0, [facts | {"size": ANY}])
    assert "junk.sqlite3" in listed.err
    shown = json.loads(info.out)
    assert shown == facts | {"size": ANY, "keys": {"seats": ["row", "n"]}, "pids": [os.getpid()]}
    assert shown["size"] >= size
    assert f"connected pids  {os.getpid()}\n" in text
    assert "seats  row, n  2\n" in text


async def test_check_names_each_damaged_or_misfiled_row(cli, db):
    await db.collection("todos").put_many({"id": n} for n in range(7))
    assert (await cli.ok("check", "app")).out == "Checked 7 rows in 'app': ok.\n"
    plain_sql(
        db.path,
        """UPDATE todos SET value = '{"id":' WHERE key = 1;
        UPDATE todos SET value = '[2]' WHERE key = 2;
        UPDATE todos SET value = '{"id":"3"}' WHERE key = 3;
        UPDATE todos SET value = '{}' WHERE key = 4;
        UPDATE todos SET key = 5.0 WHERE key = 5;
        INSERT INTO todos VALUES (CAST(x'ff' AS TEXT), CAST(x'ff' AS TEXT))""",
    )
    checked, exported = await asyncio.gather(
        cli("check", "app", "--json"), cli("export", "app", "todos")
    )
    report = json.loads(checked.out)
    assert (checked.status, report["ok"], report["rows"]) == (1, False, 8)
    causes = ["not decode", "not a JSON object", "disagrees", "lacks", "disagrees", "not decode"]
    assert [problem["key"] for problem in report["problems"]] == [1, 2, 3, 4, 5, ANY]
    for problem, cause in zip(report["problems"], causes, strict=True):
        assert problem["store"] == "todos" and cause in problem["problem"]
    assert exported.lines == [{"id": 0}, {"id": "3"}, {}, {"id": 5}, {"id": 6}]
    assert (exported.status, len(exported.err.splitlines())) == (1, 6)


async def test_check_finds_a_damaged_file_and_delete_removes_it(cli, db):
    await db.collection("todos").put_many({"id": f"key {n}"} for n in range(9))
    await db.close()
    sound = db.path.read_bytes()
    db.path.write_bytes(b"key 3".join(sound.rsplit(b"key 4", 1)))  # in the key column's index
    outcome = await cli("check", "app")
    assert outcome.status == 1 and "SQLite's integrity check" in outcome.out
    db.path.write_bytes(b"garbage" + sound)
    outcome = await cli("check", "app", "--json")
    assert outcome.status == 1 and "is damaged" in json.loads(outcome.out)["problems"][0]["problem"]
    await cli.ok("delete", "app", "--yes")
    assert db.path.stat().st_size == 0


async def test_nothing_is_removed_without_a_yes(cli, db):
    await db.collection("todos").put({"id": 1})
    delete, clear, declined = await asyncio.gather(
        cli("delete", "app", stdin=b"y\n"),
        cli("clear", "app", "todos", stdin=b"y\n"),
        cli.on_terminal("delete", "app", typed=b"\n"),
    )
    delete.failed(2, "--yes")
    clear.failed(2, "--yes")
    assert declined.status == 1 and "Really delete the database 'app'" in declined.err
    assert (await db.info()).stores == {"todos": 1}


async def test_clear_empties_one_store_under_a_program_that_stays_connected(cli, db):
    todos = await db.collection("todos")
    await asyncio.gather(todos.put({"id": 1}), db.collection("notes").put({"id": 1}))
    async with todos.changes() as stream:
        assert (await cli.on_terminal("clear", "app", "todos", typed=b"y\n")).status == 0
        assert [(change.kind, change.key) for change in await anext(stream)] == [("delete", 1)]
    assert (await db.info()).stores == {"notes": 1, "todos": 0}


async def test_a_blocked_delete_says_why_and_ends_when_it_is_let_go(cli, db):
    await db.collection("todos").put({"id": 1})
    with closing(sqlite3.connect(db.path)) as foreign:
        foreign.execute("SELECT * FROM todos").fetchall()
        outcome = await cli("delete", "app", "--yes", "--timeout", "0.5")
        outcome.failed(3, "data is intact", "connections were closed")
        assert await db.wait_closed() == "delete"
        assert foreign.execute("SELECT key FROM todos").fetchall() == [(1,)]
        process = await cli.start("delete", "app", "--yes")
        assert b"Waiting for a SQLite connection outside" in await process.stderr.readline()
    outcome = await finish(process)
    assert (outcome.status, outcome.out) == (0, "Deleted the database 'app'.\n")
    assert await localsync.list_databases() == []
