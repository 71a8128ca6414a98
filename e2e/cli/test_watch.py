"""`watch`, beside a running program."""

import json
import signal
from datetime import date

import localsync
from e2e.cli.support import finish, plain_sql


async def watching(cli, *args):
    process = await cli.start("watch", "app", *args)
    assert (await process.stderr.readline()).startswith(b"Watching")
    return process


async def heard(process, count=1):
    return [tuple(json.loads(await process.stdout.readline()).values()) for _ in range(count)]


async def test_every_committed_change_is_a_line_until_ctrl_c(cli, db):
    todos = await db.collection("todos")
    await todos.put({"id": 0})
    process = await watching(cli)
    await todos.insert({"id": 1})
    line = json.loads(await process.stdout.readline())
    assert line == {"store": "todos", "kind": "insert", "key": 1, "row": {"id": 1}}
    await todos.update(1, {"due": date(2025, 3, 1)})
    row = {"id": 1, "due": {"$ls.date": "2025-03-01"}}
    assert await heard(process) == [("todos", "update", 1, row)]
    await db.collection("later", key=("a", "b")).put({"a": 1, "b": "\x9b"})
    assert await heard(process) == [("later", "insert", [1, "\x9b"], {"a": 1, "b": "\x9b"})]
    plain_sql(db.path, "UPDATE todos SET key = 2, value = 'oops' WHERE key = 0")
    gone, damaged = await heard(process, 2)
    assert gone == ("todos", "delete", 0, None)
    assert damaged[:4] == ("todos", "insert", 2, None) and "does not decode" in damaged[4]
    await todos.clear()
    assert set(await heard(process, 2)) == {("todos", "delete", key, None) for key in (1, 2)}
    process.send_signal(signal.SIGINT)
    outcome = await finish(process)
    assert (outcome.status, outcome.out, outcome.err) == (0, "", "")


async def test_a_large_commit_resets_only_its_own_store(cli, db):
    quiet, feed = await db.collection("quiet"), await db.collection("feed")
    process = await watching(cli)
    await db.transaction(
        lambda: (quiet.put({"id": 1}), feed.put_many({"id": n} for n in range(11_000)))
    )
    await quiet.put({"id": 2})
    assert await heard(process, 3) == [
        ("feed", "reset", None, None),
        ("quiet", "insert", 1, {"id": 1}),
        ("quiet", "insert", 2, {"id": 2}),
    ]


async def test_one_store_is_followed_from_its_making_until_closure(cli, db):
    process = await watching(cli, "todos")
    assert (await db.info()).stores == {}
    await db.collection("notes").put({"id": 1})
    todos = db.collection("todos")
    await todos.put_many({"id": n} for n in range(3))
    assert await heard(process, 3) == [("todos", "insert", n, {"id": n}) for n in range(3)]
    await todos.put_many({"id": n} for n in range(3, 11_000))  # more than the log keeps
    assert await heard(process) == [("todos", "reset", None, None)]
    await todos.delete(0)
    assert await heard(process) == [("todos", "delete", 0, None)]
    await localsync.delete_database("app")
    outcome = await finish(process)
    assert (outcome.status, outcome.out) == (0, "")
    assert "reason: delete" in outcome.err
