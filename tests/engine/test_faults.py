"""A fault inside localsync is loud, and wedges nothing. tests/schedules tries one at every step."""

import asyncio
import gc
import logging
import traceback
import weakref

import pytest

import localsync
from localsync import ConnectionClosedError
from localsync._backends import engine
from localsync._backends.sqlite import handles, position
from localsync._platform import doorbell
from localsync._query.table import Table
from localsync._writes.queue import WriteQueue
from tests.connections.support import eventually
from tests.gates import HeldHandler, answered, is_closure, outcome, raised, table


class Bug(Exception):
    pass


def break_step(monkeypatch, owner, name):
    def broken(*args, **options):
        raise Bug(name)

    monkeypatch.setattr(owner, name, broken)


def is_caused_by_the_bug(error):
    return is_closure(error, "error") and isinstance(error.__cause__, Bug)


STEPS = {  # and whether a stale write gets as far as being stored
    "on the writer's thread": (handles, "store_batch", False),
    "while the lock is kept for a rerun": (WriteQueue, "take_back", False),
    "in taking in news": (position, "weigh", False),
    "just after the commit": (doorbell.Bells, "ring", True),
    "in reporting the commit": (WriteQueue, "commit", True),
}


@pytest.mark.parametrize("step", STEPS)
async def test_a_fault_in_a_commit_closes_the_connection_and_tells_the_truth(
    behind, monkeypatch, caplog, step
):
    db, tool, (owner, name, stored) = behind.db, behind.tool, STEPS[step]
    todos = await db.collection("todos")
    undecided = await db.collection("undecided", on_write=(handler := HeldHandler()))
    tool.put("todos", {"id": 1, "n": 5})
    async with todos.changes() as stream:
        break_step(monkeypatch, owner, name)
        waiting = undecided.put({"id": 1})
        write = todos.update(1, lambda row: row.update(n=row["n"] + 1), default={"n": 0})
        result = await answered(outcome(write))

        assert db.close_reason == "error"
        assert result == {"id": 1, "n": 6} if stored else is_caused_by_the_bug(result)
        assert tool.raw_table("todos") == table({"id": 1, "n": 6 if stored else 5})
        assert (todos.get(1, {}).get("n") == 6) == stored and not todos.is_pending(1)
        assert is_caused_by_the_bug(await answered(outcome(waiting)))
        assert is_caused_by_the_bug(todos.error)
        assert is_caused_by_the_bug(raised(todos.put, {"id": 2}))
        behind.gates.open()
        await answered(db.close(), "close()")
        with pytest.raises(ConnectionClosedError) as caught:
            async for _ in stream:
                pass
        assert is_caused_by_the_bug(caught.value)
    assert handler.state == "cancelled" and f"Bug: {name}" in caplog.text
    monkeypatch.undo()
    async with localsync.connect("app", directory=db.path.parent, timeout=0) as other:
        await other.collection("todos").put({"id": 2})


async def test_a_fault_in_following_is_not_a_silent_end_of_news(db, monkeypatch):
    todos = await db.collection("todos")
    async with todos.live() as live:
        break_step(monkeypatch, position.Position, "apply")
        assert await answered(db.wait_closed()) == "error"
        results = aiter(live)
        assert await anext(results) == []
        assert is_caused_by_the_bug(await outcome(anext(results)))


async def test_a_fault_in_publishing_that_keeps_coming_still_ends_the_streams(db, monkeypatch):
    todos, statuses = await db.collection("todos"), []
    todos.on_status(statuses.append)
    async with todos.changes() as stream:
        break_step(monkeypatch, Table, "take_delta")
        assert is_caused_by_the_bug(raised(todos.put, {"id": 1}))
        assert is_caused_by_the_bug(await answered(outcome(anext(stream))))
    assert (statuses, len(todos)) == (["error"], 0)


async def test_a_fault_in_a_memory_collection_fails_its_writes(monkeypatch):
    rows = localsync.memory_collection("rows")
    break_step(monkeypatch, WriteQueue, "dispatch")
    assert is_caused_by_the_bug(await answered(outcome(rows.put({"id": 1}))))
    assert (rows.status, len(rows)) == ("error", 0)


async def test_ctrl_c_in_a_first_run_is_raised_at_the_call_and_harms_nothing(db):
    def interrupted():
        todos.put({"id": len(todos)})
        raise KeyboardInterrupt

    todos = await db.collection("todos")
    with pytest.raises(KeyboardInterrupt):
        db.transaction(interrupted)
    await todos.put({"id": 1})
    assert list(todos) == [1]


class Payload:
    pass


@pytest.mark.parametrize("dropped", ["before it fails", "after it has failed"])
async def test_failed_writes_that_were_dropped_keep_nothing_alive(db, monkeypatch, dropped):
    def fail(number):
        payload = Payload()
        alive.add(payload)
        raise LookupError(number)

    logged = []
    monkeypatch.setattr(logging.getLogger("localsync"), "handle", lambda r: logged.append(r.msg))
    alive, todos = weakref.WeakSet(), await db.collection("todos")
    writes = [db.transaction(lambda n=n: fail(n)) for n in range(300)]
    if dropped == "after it has failed":
        await todos.put({"id": 1})
        assert len(alive) == 300 and logged == []
    del writes
    await todos.put({"id": 2})
    gc.collect()
    assert len(alive) == 0 and len(logged) == 300
    with pytest.raises(LookupError, match=r"^0$"):
        await db.flush()
    await db.flush()


async def test_a_dropped_failure_leaves_the_programs_own_traceback_alone(db):
    def work():
        raise ValueError

    todos = await db.collection("todos")
    try:
        work()
    except ValueError as error:
        todos.delete("missing")
        own = error
    with pytest.raises(localsync.KeyNotFoundError):
        await db.flush()
    assert traceback.extract_tb(own.__traceback__)[-1].name == "work"


async def test_a_write_made_by_a_handler_does_not_keep_the_earlier_ones_alive(db):
    def write(key):
        payload = Payload()
        alive.add(payload)
        db.transaction(lambda: (todos.put({"id": key}), payload), on_write=write_the_next)

    async def write_the_next(proposal):
        await proposal.accept()
        if proposal.changes[0].key < 50:
            write(proposal.changes[0].key + 1)
        else:
            gc.collect()
            survivors.set_result(len(alive))

    alive, survivors = weakref.WeakSet(), asyncio.get_running_loop().create_future()
    todos = await db.collection("todos")
    write(0)
    assert await answered(survivors) <= 2


async def test_leaving_says_which_handler_it_waits_for(monkeypatch, caplog):
    async def send_until_it_works(proposal):
        await eventually(lambda: caplog.text)

    monkeypatch.setattr(engine, "LONG_WAIT", 0)
    async with localsync.connect("app") as db:
        todos = await db.collection("todos", on_write=send_until_it_works)
        writes = [todos.put({"id": 1}), todos.put({"id": 2})]
    assert "closing 'app' waits for its writes: 2 for the on_write handler" in caplog.text
    assert "send_until_it_works (on 'todos')" in caplog.text
    assert len(await asyncio.gather(*writes)) == 2


@pytest.mark.parametrize("wait", ["closing a collection", "flushing another connection"])
async def test_a_handler_that_waits_for_a_write_behind_it_in_any_way_is_told(db, wait):
    async def handler(proposal):
        await started.wait()
        await (b.close() if wait == "closing a collection" else other.flush())

    started = asyncio.Event()
    a, b = await db.collection("a", on_write=handler), await db.collection("b")
    first, behind = a.put({"id": 1}), db.transaction(lambda: b.put({"id": len(a)}) and None)
    async with localsync.connect("other") as other:

        async def wait_for_behind(proposal):
            started.set()
            await behind

        (await other.collection("c", on_write=wait_for_behind)).put({"id": 1})
        assert isinstance(await answered(outcome(first)), RuntimeError)
    assert list(b) == [0]
