"""Expiry in a file: who deletes, what that races with, and what it costs."""

import asyncio
import json
import logging
from contextlib import closing

import pytest

import localsync
from localsync import F, blocking
from localsync._storage import connection, expiry
from tests import seams
from tests.connections.support import eventually, raw, stored_keys
from tests.gates import PlainTool, answered, raised
from tests.rules.support import ASYNCIO_FILES, FILES, START, failure, on, stored

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture(params=FILES)
def kind(request):
    return request.param


async def leave(site, rows, store="sessions"):
    """Store these under a rule, and start the program again."""
    await (await site.open(store, expires="until")).put_many(rows)
    await site.connect(timeout=0.2)


def lasting(*seconds):
    return [{"id": each, "until": START + each} for each in seconds]


@pytest.fixture
def looks(monkeypatch):
    """The store of each look for due rows."""
    stores = []

    def note(real, sql, store, *args):
        found = real(sql, store, *args)
        stores.append(store)
        return found

    seams.wrap(monkeypatch, expiry.has_due, note)
    return stores


@on(ASYNCIO_FILES)
async def test_what_is_due_is_gone_before_a_collection_is_ready(site, clock, monkeypatch):
    await leave(site, lasting(*range(1, 11)))
    monkeypatch.setattr(expiry, "AT_ONCE", 3)
    monkeypatch.setattr("localsync._backends.sqlite.expirer.LOOK_EVERY", 1e6)
    clock.now += 9
    sessions, heard = await site.name("sessions"), []
    sessions.subscribe(heard.extend)
    await sessions
    assert stored_keys(site.db.path, "sessions") == list(await stored(sessions)) == [10]
    assert {change.key for change in heard if change.kind == "insert"} <= {10}


@on(ASYNCIO_FILES)
@pytest.mark.parametrize("read", ["fetch", "query", "export"])
async def test_a_first_read_finds_nothing_that_is_due(site, clock, read):
    await leave(site, lasting(1))
    clock.now += 1
    sessions = await site.name("sessions")
    reads = {"fetch": lambda: sessions.fetch(1), "query": sessions.query().fetch}
    assert not await reads.get(read, sessions.export)()


async def test_naming_the_rule_deletes_the_rows_that_were_due_before_it(site):
    sessions = await site.open("sessions")
    await sessions.put_many(lasting(0, 1))
    await site.open("sessions", expires="until")
    assert stored_keys(site.db.path, "sessions") == [1]


BLOCKING_CALLS = {
    "get": lambda rows: rows.get(99),
    "in": lambda rows: 99 in rows,
    "len": len,
    "iteration": list,
    "items": lambda rows: dict(rows.items()),
    "export": lambda rows: rows.export(),
    "query": lambda rows: rows.where(F.id == 99).all(),
    "count": lambda rows: rows.query().count(),
    "put": lambda rows: rows.put({"id": 99}),
    "a write that changes nothing": lambda rows: rows.delete(0, missing_ok=True),
    "a write that fails": lambda rows: raised(rows.delete, 0),
    "a query's write": lambda rows: rows.where(F.id == 0).delete(),
}


def test_each_blocking_call_first_deletes_what_is_due(clock):
    with blocking.connect("app", durability="normal") as db:
        sessions, others = db.collection("sessions", expires="until"), db.collection("others")
        for name, use in BLOCKING_CALLS.items():
            sessions.put_many([{"id": 1, "until": clock.now + 1}, {"id": 99}])
            clock.now += 1
            others.put({"id": name})
            assert stored_keys(db.path, "sessions") == [1, 99]
            use(sessions)
            assert stored_keys(db.path, "sessions") == [99], name


def test_a_blocking_transaction_can_renew_a_row_that_it_has_read(clock):
    with blocking.connect("app", durability="normal") as db:
        sessions = db.collection("sessions", expires="until")
        sessions.put_many(lasting(1, 2))
        clock.now += 1
        with db.transaction():
            assert list(sessions) == [2]
            clock.now += 5
            sessions.update(2, {"until": START + 9})
        assert sessions.export() == [{"id": 2, "until": START + 9}]


async def test_a_row_renewed_just_before_the_lock_is_taken_stays(site, clock, monkeypatch):
    sessions = await site.open("sessions", expires="until")
    await sessions.put_many({"id": key, "until": START + 1} for key in (1, 2))
    renewed = {"id": 1, "until": START + 9}

    def renew_after_the_look(real, *args):
        if found := real(*args):
            raw(site.db.path, "UPDATE sessions SET value = ? WHERE key = 1", json.dumps(renewed))
        return found

    seams.wrap(monkeypatch, expiry.has_due, renew_after_the_look)
    clock.now += 1
    await site.until_gone(sessions, 2)
    assert await sessions.export() == [renewed]


async def test_with_nothing_due_nothing_is_written_and_no_lock_is_needed(site, looks, caplog):
    rows = [*lasting(1), {"id": 2, "$ls.odd": 1}, {"id": 3, "until": START + 0.0001}]
    await leave(site, rows)
    with closing(PlainTool(site.db.path)) as tool:
        before = tool.sql.execute("PRAGMA data_version").fetchall()
        for statement in ("BEGIN IMMEDIATE", "ROLLBACK"):
            tool.sql.execute(statement)
            looks.clear()
            sessions = await site.open("sessions", expires="until")
            for _ in range(3):
                assert await sessions.export() == rows
            await eventually(lambda: len(looks) >= 3)
        assert tool.sql.execute("PRAGMA data_version").fetchall() == before
    assert caplog.records == []


@on(ASYNCIO_FILES)
async def test_a_store_that_is_not_loaded_is_left_alone(site, clock):
    for store in ("unnamed", "idle", "closed", "sessions"):
        await leave(site, lasting(1, 2), store)
    await site.name("idle")
    await (await site.open("closed")).close()
    sessions = await site.open("sessions")
    for key in (1, 2):
        clock.now += 1
        await site.until_gone(sessions, key)
    assert (await site.db.info()).stores == {"unnamed": 2, "idle": 2, "closed": 2, "sessions": 0}


@on(ASYNCIO_FILES)
async def test_a_rule_that_another_program_adds_binds_a_loaded_store(site, clock):
    sessions = await site.open("sessions")
    await sessions.put_many(lasting(1, 2))
    async with localsync.connect("app") as other:
        await other.collection("sessions", expires="until")
    clock.now += 1
    await site.until_gone(sessions, 1)
    assert stored_keys(site.db.path, "sessions") == [2]


@on(["eager"])
async def test_a_lock_that_cannot_be_had_is_logged_and_tried_again(site, clock, caplog):
    await leave(site, lasting(1))
    sessions = await site.open("sessions")
    with closing(PlainTool(site.db.path)) as tool:
        tool.sql.execute("BEGIN IMMEDIATE")
        clock.now += 1
        await eventually(lambda: "cannot delete the expired rows" in caplog.text)
    await site.until_gone(sessions, 1)
    assert (site.db.close_reason, sessions.status) == (None, "ready")
    assert caplog.records[-1].levelno == logging.WARNING


async def test_a_plain_tools_rows_expire_and_its_damaged_rows_stay(site):
    sessions = await site.open("sessions", expires="until")
    texts = [
        '{ "id" : 0, "until" : 1e3 }',
        r'{"id": 1, "unti\u006c": 5}',
        r'{"id": 2, "until": 5, "text": "\u0000"}',
        b'{"id": 3, "until": 5}',
        '{"id": 4, "until": 5',
        '[{"until": 5}]',
        '{"id": 6, "until": {"$ls.instant": ["now", 0]}}',
        '{"id": 7, "until": {"$ls.instant": ["2000-13-45T00:00:00.000000", 0]}}',
        '{"id": 8, "until": 99999999999999999999}',
        '{"id": 9, "until": -9223372036854775808}',
    ]
    for key, text in reversed(list(enumerate(texts))):
        raw(site.db.path, "INSERT INTO sessions VALUES (?, ?)", key, text)
    await site.use(sessions)
    await eventually(lambda: 0 not in stored_keys(site.db.path, "sessions"))
    assert stored_keys(site.db.path, "sessions") == [4, 5, 6, 7, 8, 9]


@pytest.fixture
def steps(monkeypatch):
    """One entry for each ten steps that SQLite takes, on any connection opened from now on."""
    taken = []

    def count(real, *args, **options):
        sql = real(*args, **options)
        sql.set_progress_handler(lambda: taken.append(None), 10)
        return sql

    seams.wrap(monkeypatch, connection.open_sqlite, count)
    return taken


async def sized(site, store, size):
    """Ten rows that last a second, among others that last longer or for ever."""
    rows = [{"id": n, "name": n, "until": START + 1 + (n >= 10)} for n in range(size)]
    rows += [{"id": f"no time {n}"} for n in range(size)]
    await (await site.open(store, unique=["name"], expires="until")).put_many(rows)


@on(["on-demand", "blocking"])
@pytest.mark.parametrize("tidying", ["SELECT 1", "ANALYZE"])
async def test_the_work_fits_the_expired_rows(site, clock, steps, monkeypatch, tidying):
    await sized(site, "small", 20)
    await sized(site, "large", 1000)
    await site.aclose()
    raw(site.db.path, tidying)
    monkeypatch.setattr("localsync._backends.sqlite.expirer.LOOK_EVERY", 1e6)
    clock.now += 1
    work = {}
    for store, size in [("small", 20), ("large", 1000)]:
        await site.connect()
        steps.clear()
        rows = await site.open(store)
        await rows.put({"id": "new", "name": "new"})
        assert isinstance(await failure(rows.put, {"id": 0, "name": 19}), localsync.UniqueError)
        work[store] = len(steps)
        assert len(stored_keys(site.db.path, store)) == 2 * size - 10 + 1
    assert 0 < work["large"] < 1.5 * work["small"]


@on(ASYNCIO_FILES)
async def test_closing_does_not_wait_for_the_next_look(site, monkeypatch):
    monkeypatch.setattr("localsync._backends.sqlite.expirer.LOOK_EVERY", 1e6)
    others = asyncio.all_tasks()
    await site.open("sessions", expires="until")
    await answered(site.db.close())
    assert asyncio.all_tasks() <= others
