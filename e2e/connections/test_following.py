"""A connection hears of every commit, whatever becomes of the rings."""

import asyncio
import errno
import os
import signal
import sqlite3
from contextlib import closing

import localsync
from e2e.connections.support import OPEN, STOP_WHEN_IDLE, is_stopped
from localsync._backends.sqlite import follower
from tests.connections.support import eventually, foreign_handle, lock_files, raw, seed
from tests.format.history import overflow_the_log

RECORD = """
todos.subscribe(lambda changes: note(sorted(((c.kind, c.key, c.row) for c in changes), key=str)))
None
"""


async def next_changes(stream):
    async with asyncio.timeout(20):
        return sorted((change.kind, change.key, change.row) for change in await anext(stream))


async def test_rings_alone_bring_commits_and_closures(tabs, monkeypatch):
    monkeypatch.setattr(follower, "_LOOK_EVERY", 3600)
    tab = await tabs.start(OPEN)
    db = await localsync.connect("app")
    async with db.collection("todos").changes() as stream:
        await db.collection("todos")
        await tab.run("await todos.insert({'id': 1})")
        assert await next_changes(stream) == [("insert", 1, {"id": 1})]
    assert await tab.run("await localsync.delete_database('app', timeout=20)") is True
    assert await db.wait_closed() == "delete"


async def test_with_no_named_pipes_polling_brings_commits_and_closures(tabs, folder, monkeypatch):
    def refuse(path):
        raise OSError(errno.EPERM, "no named pipes on this file system")

    monkeypatch.setattr(os, "mkfifo", refuse)
    monkeypatch.setattr(follower, "_LOOK_EVERY", 3600)
    tab = await tabs.start("import os; del os.mkfifo" + OPEN + RECORD)
    db = await localsync.connect("app")
    todos = await db.collection("todos")
    assert lock_files(folder, "bell-") == []
    await todos.insert({"id": 1})
    await tab.until(bool)
    assert tab.seen == [[("insert", 1, {"id": 1})]]
    async with todos.changes() as stream:
        await tab.run("await todos.delete(1)")
        assert await next_changes(stream) == [("delete", 1, None)]
    await tab.run("await localsync.connect('app', version=1, timeout=20); None")
    assert await db.wait_closed() == "upgrade"


async def test_a_writer_killed_between_its_commit_and_its_ring_is_followed(tabs, db):
    tab = await tabs.start(OPEN)
    todos = await db.collection("todos")
    async with todos.changes() as stream:
        tab.run("""
            from localsync._platform import doorbell

            doorbell.Bells.ring = lambda *args, **options: os.kill(os.getpid(), signal.SIGKILL)
            await todos.insert({"id": 1})
        """)
        assert await next_changes(stream) == [("insert", 1, {"id": 1})]
    assert await tab.leave() == -signal.SIGKILL
    await todos.insert({"id": 2})


async def test_a_plain_tools_writes_reach_every_process(tabs):
    path = await seed([{"id": key} for key in (1, 2, 3, 4)])
    both = await tabs.start_many(2, OPEN + RECORD)
    script = """
        BEGIN;
        INSERT INTO todos (key, value) VALUES ('new', '{"id": "new"}');
        UPDATE todos SET value = json_set(value, '$.n', 1) WHERE key = 1;
        DELETE FROM todos WHERE key = 2;
        REPLACE INTO todos (key, value) VALUES (3, '{"id": 3, "n": 3}');
        UPDATE todos SET key = 5, value = '{"id": 5}' WHERE key = 4;
        COMMIT;
    """
    with closing(foreign_handle(path)) as sql:
        sql.executescript(script)
    for tab in both:
        await tab.until(bool)
        [changes] = tab.seen
        assert {key: (kind, row) for kind, key, row in changes} == {
            "new": ("insert", {"id": "new"}),
            1: ("update", {"id": 1, "n": 1}),
            2: ("delete", None),
            3: ("update", {"id": 3, "n": 3}),
            4: ("delete", None),
            5: ("insert", {"id": 5}),
        }
    assert follower._LOOK_EVERY <= 1, "plain writes must arrive within two seconds"


async def test_a_follower_that_fell_off_the_log_reloads_and_hears_the_difference(tabs, db):
    todos = await db.collection("todos")
    await todos.put_many({"id": key} for key in (1, 2, 3))
    tab = await tabs.start(OPEN + RECORD)
    [(cursor,)] = raw(db.path, "SELECT max(seq) FROM _localsync_log")
    tab.run(STOP_WHEN_IDLE)
    await eventually(lambda: is_stopped(tab))
    await asyncio.gather(todos.delete(1), todos.update(2, {"n": 1}), todos.insert({"id": 4}))
    with closing(sqlite3.connect(db.path)) as sql:
        sql.executescript(overflow_the_log("todos"))
    assert raw(db.path, "SELECT seq FROM _localsync_dropped")[0][0] > cursor + 3
    tab.resume()
    await tab.until(bool)
    await todos.delete(3)
    await tab.until(lambda seen: len(seen) > 1)
    assert tab.seen == [
        [("delete", 1, None), ("insert", 4, {"id": 4}), ("update", 2, {"id": 2, "n": 1})],
        [("delete", 3, None)],
    ]


async def test_a_failed_catch_up_shows_as_an_error_until_one_succeeds(monkeypatch):
    monkeypatch.setattr(follower, "_LOOK_EVERY", 0.01)
    async with localsync.connect("app") as db:
        todos, statuses = await db.collection("todos"), []
        todos.on_status(statuses.append)
        raw(db.path, "ALTER TABLE _localsync_log RENAME TO hidden")
        await eventually(lambda: statuses)
        assert isinstance(todos.error, localsync.StorageError)
        raw(db.path, "INSERT INTO todos VALUES (1, '{\"id\": 1}')")
        raw(db.path, "ALTER TABLE hidden RENAME TO _localsync_log")
        await eventually(lambda: len(statuses) > 1)
        assert (statuses, list(todos)) == (["error", "ready"], [1])
