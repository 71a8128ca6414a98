"""Rules among real processes, of this release and of 0.1.0, by the real clock."""

import asyncio
import time

import pytest

import localsync
from e2e.backups.test_writers import needs_release, old_tabs  # noqa: F401
from localsync import F
from tests.connections.support import raw
from tests.rules.support import emails, user, users_of

ASYNCIO = """
db = await localsync.connect("app", durability="normal")
users = db.collection("users", mode=mode, unique=["email"])

async def insert(row):
    await users.insert(row)
"""

BLOCKING = """
from localsync import blocking

users = blocking.connect("app", durability="normal").collection("users", unique=["email"])

async def insert(row):
    users.insert(row)
"""

CLAIM = """
won = []
for email in emails:
    try:
        await insert({"id": f"{me} {email}", "email": email})
        won.append(email)
    except localsync.UniqueError:
        pass
won
"""


async def test_of_racing_processes_one_wins_each_value(tabs, db):
    racers = await asyncio.gather(
        tabs.start(ASYNCIO, mode="eager"),
        tabs.start(ASYNCIO, mode="on-demand"),
        tabs.start(BLOCKING),
    )
    winners = {}
    for start in range(0, 60, 5):  # the first round also races to make the store and its rule
        wanted = range(start, start + 5)
        claims = [tab.run(CLAIM, me=me, emails=wanted) for me, tab in enumerate(racers)]
        results = await asyncio.gather(*claims)
        assert sorted(email for won in results for email in won) == list(wanted)
        winners |= {f"{me} {email}": email for me, won in enumerate(results) for email in won}
    assert await emails(db.collection("users")) == winners


async def test_a_process_killed_in_the_middle_of_a_swap_leaves_the_rule_in_force(tabs, db):
    users = await db.collection("users", unique=["email"])
    await users.put_many(users_of(ann="a", bob="b"))
    tab = await tabs.start("""
        from localsync import blocking

        db = blocking.connect("app")
        (transaction := db.transaction()).__enter__()
        db.collection("users").update("ann", {"email": "b"})
    """)
    await tab.kill()
    with pytest.raises(localsync.UniqueError):
        await users.put(user("cy", "a"))
    assert await emails(users) == {"ann": "a", "bob": "b"}


async def test_a_row_outlives_its_writer_and_others_delete_it_once(tabs, db):
    watcher = await tabs.start("""
        db = await localsync.connect("app")
        sessions = await db.collection("sessions")
        sessions.subscribe(lambda changes: [note((c.kind, c.key)) for c in changes])
        None
    """)
    async with localsync.connect("app") as writer:
        sessions = await writer.collection("sessions", expires="until")
        await sessions.put_many([{"id": 1}, {"id": 2, "until": time.time() + 3600}])
        await watcher.until(lambda seen: len(seen) == 2)
        ours = await db.collection("sessions", mode="on-demand")
        await sessions.update(1, {"until": (due := time.time() + 0.2)})
    await watcher.until(lambda seen: ("delete", 1) in seen)
    assert time.time() >= due
    assert [row["id"] for row in await ours.where(F.id > 0).fetch()] == [2]
    assert raw(db.path, "SELECT key FROM _localsync_log WHERE kind = 2") == [(1,)]


ATTEMPT = """
async def attempt(awaitable):
    try:
        await awaitable
    except localsync.LocalSyncError as error:
        return type(error).__name__

db = await localsync.connect("app")
users = await db.collection("users")
await users.put({"id": "ann", "email": "a"})
"""


@needs_release
async def test_the_old_release_cannot_break_a_rule(old_tabs):  # noqa: F811
    old = await old_tabs.start(ATTEMPT)
    async with localsync.connect("app") as db:
        await db.collection("users", unique=[]).put(user("bob", "b"))
        db.collection("guests", unique=["email"])
        assert await old.run("await attempt(localsync.connect('app'))") is None

        users = await db.collection("users", unique=["email"])
        for write in [
            "users.put({'id': 'cy', 'email': 'a'})",
            "users.put({'id': 'cy', 'email': 0.5})",
            "users.put({'id': 'cy', 'email': 'a', '$ls.odd': 1})",
            "users.update('bob', {'email': 'a'})",
            "users.replace([{'id': n, 'email': 'a'} for n in (1, 2)])",
        ]:
            assert await old.run(f"await attempt({write})") is not None, write
        assert await old.run("await attempt(localsync.connect('app'))") == "VersionError"
        await users.put(user("cy", "c"))
        assert await emails(users) == {"ann": "a", "bob": "b", "cy": "c"}
    assert await old.run("await attempt(localsync.connect('app', version=1))") == "VersionError"


@needs_release
async def test_rows_that_the_old_release_still_writes_expire(old_tabs, db):  # noqa: F811
    old = await old_tabs.start(ATTEMPT)
    users = await db.collection("users", expires="until")
    assert await old.run("await attempt(localsync.connect('app'))") == "VersionError"
    async with users.changes(committed=True) as stream:
        assert await old.run("await attempt(users.put({'id': 'bob'}))") is None
        await users.where(F.id == "bob").wait()
        await old.run("await users.update('bob', {'until': 0})")
        while "bob" in users:
            await anext(stream)
    assert list(users) == ["ann"]
