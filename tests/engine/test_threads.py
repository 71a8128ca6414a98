"""Another thread may read, and finds a published state, whole."""

import asyncio
import logging
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import msgspec
import pytest

import localsync
from localsync import F, WrongContextError
from tests.gates import PATIENCE, raised

READS = {  # each gives the total of the two accounts
    "key": lambda c, index: c["a"]["v"] + 100,
    "get": lambda c, index: c.get("a")["v"] + 100,
    "in": lambda c, index: 200 * ("extra" not in c),
    "len": lambda c, index: 100 * len(c),
    "keys": lambda c, index: 100 * len(list(c)),
    "values": lambda c, index: sum(row["v"] for row in c.values()),
    "items": lambda c, index: sum(row["v"] for _, row in c.items()),
    "all": lambda c, index: sum(row["v"] for row in c.all()),
    "count": lambda c, index: 100 * c.where(F.v == 100).count(),
    "first": lambda c, index: c.agg(total=F.v.sum()).first()["total"],
    "equal": lambda c, index: 100 * len(index.equal(100)),
    "range": lambda c, index: 100 * len(index.range(gte=100)),
    "take": lambda c, index: 100 * len(index.take(5)),
}


@pytest.fixture
def threads(no_blocking_calls):
    """These tests wait for other threads inside transactions and listeners, on purpose."""
    no_blocking_calls.deactivate()
    with ThreadPoolExecutor(len(READS)) as pool:
        yield pool


async def test_no_read_sees_the_middle_of_a_transaction(db, threads):
    accounts = await db.collection("accounts")
    await accounts.put_many({"id": name, "v": 100} for name in "ab")
    index, reads = accounts.index(F.v), {}

    def move_and_move_back():
        accounts.count()  # from here on, its writes are in the rows that queries read
        accounts.update("a", {"v": 70})
        accounts.put({"id": "extra", "v": 0})
        accounts.put({"id": "more", "v": 1000})
        started = threading.Barrier(len(READS) + 1)

        def read(function):
            started.wait()
            return function(accounts, index)

        reads.update({name: threads.submit(read, function) for name, function in READS.items()})
        started.wait()
        wait(reads.values(), timeout=0.05)  # a read that did not wait has ended by then
        accounts.replace({"id": name, "v": 100} for name in "ab")

    await db.transaction(move_and_move_back)
    assert {name: read.result(PATIENCE) for name, read in reads.items()} == dict.fromkeys(
        READS, 200
    )


async def test_a_busy_reader_and_the_loop_both_get_on(threads):
    async with (
        localsync.connect("app", durability="normal") as db,
        localsync.connect("app", durability="normal") as other,
    ):
        a, b = await db.collection("a", indexes=[F.v]), await db.collection("b")
        rates = localsync.memory_collection("rates")
        for rows in (a, b, rates):
            await rows.put_many({"id": n, "v": 0} for n in range(20))
        joined = a.join(b, on=F.a.id == F.b.id).join(rates, on=F.a.id == F.rates.id)
        query, stop = (
            joined.agg(total=(F.a.v + F.b.v).sum(), n=localsync.count()),
            threading.Event(),
        )

        def read():
            seen = []
            while not stop.is_set():
                seen += query.all() + live.rows
            return seen

        def move(db, n):
            db.collection("a").update(n % 20, lambda row: row.update(v=row["v"] + 1))
            db.collection("b").update(n % 7, lambda row: row.update(v=row["v"] - 1))

        interval = sys.getswitchinterval()
        async with query.live() as live:
            sys.setswitchinterval(1e-5)
            reading = threads.submit(read)
            try:
                for n in range(100):
                    writer = (db, other)[n % 2]
                    await writer.transaction(lambda writer=writer, n=n: move(writer, n))
                    await rates.update(0, {"v": n})
            finally:
                stop.set()
                sys.setswitchinterval(interval)
            seen = await asyncio.wrap_future(reading)
    assert seen and all(row == {"total": 0, "n": 20} for row in seen)


async def test_reads_on_the_loop_do_not_wait_for_another_threads(threads):
    inside, leave = threading.Event(), threading.Event()

    class Row(msgspec.Struct):
        id: int

        def __post_init__(self):
            if threading.current_thread() is not threading.main_thread():
                inside.set()
                leave.wait(PATIENCE)

    rows = localsync.memory_collection("rows", schema=Row)
    await rows.put(Row(1))
    reading = threads.submit(rows.where(F.id == 1).count)
    assert inside.wait(PATIENCE)
    assert (rows[1], len(rows), rows.where(F.id == 1).all()) == (Row(1), 1, [Row(1)])
    assert not reading.done()
    leave.set()
    assert reading.result(PATIENCE) == 1


async def test_a_listener_may_wait_for_a_thread_that_reads(db, threads):
    todos, seen = await db.collection("todos"), []
    todos.subscribe(lambda changes: seen.append(threads.submit(len, todos).result(PATIENCE)))
    await todos.put({"id": 1})
    assert seen == [1]


async def test_writes_from_another_thread_still_raise(db):
    todos = await db.collection("todos")
    for write in (lambda: todos.put({"id": 1}), todos.clear, lambda: db.transaction(int), db.close):
        assert isinstance(await asyncio.to_thread(raised, write), WrongContextError)
    assert (len(todos), db.close_reason) == (0, None)


async def test_a_read_that_a_transaction_waits_for_says_why_it_is_stuck(db, threads, monkeypatch):
    def wait_for_a_read():
        reads.append(threads.submit(todos.get, 1))
        return warnings.get(timeout=PATIENCE)

    reads, warnings = [], queue.SimpleQueue()
    monkeypatch.setattr(logging.getLogger("localsync"), "handle", warnings.put)
    monkeypatch.setattr("localsync._state.threads.LONG_WAIT", 0)
    todos = await db.collection("todos")
    warning = await db.transaction(wait_for_a_read)
    assert "still waiting for an edit or a transaction" in warning.getMessage()
    assert reads[0].result(PATIENCE) is None


async def test_waiting_for_changes_from_another_loop_raises(db):
    async def wait_for_news(iterator):
        async with asyncio.timeout(PATIENCE):
            await anext(iterator)

    todos = await db.collection("todos")
    async with todos.changes() as stream, todos.live() as live:
        results = aiter(live)
        assert await anext(results) == []
        for iterator in (stream, results):
            with pytest.raises(WrongContextError):
                await asyncio.to_thread(asyncio.run, wait_for_news(iterator))
