"""Inserts and puts that follow one another share their work, and nothing else."""

import asyncio
import gc
import itertools
import tracemalloc

import pytest

import localsync
from localsync import DuplicateKeyError, LockTimeoutError, StorageError
from localsync._writes.pending import PendingWrite
from localsync.replication import MemoryRemote
from tests import seams
from tests.gates import HeldHandler, answered, gated, outcome


def rows(*keys, n=0):
    return [{"id": key, "n": n} for key in keys]


async def endings(writes):
    results = await answered(asyncio.gather(*map(outcome, writes)))
    return [type(each) if isinstance(each, Exception) else each for each in results]


async def test_each_shows_at_once_and_gives_its_own_row(db):
    todos, heard = await db.collection("todos"), []
    todos.subscribe(lambda changes: heard.append([change.key for change in changes]))
    writes = [todos.insert(row) for row in rows(1, 2, 3)]
    assert (heard, list(todos.values())) == ([[1], [2], [3]], rows(1, 2, 3))
    assert [todos.is_pending(key) for key in (1, 2, 3, 4)] == [True, True, True, False]
    await db.flush()
    assert all(write.done() for write in writes) and not todos.is_pending(3)
    assert await endings(writes) == rows(1, 2, 3)


@pytest.mark.parametrize("taken", [1, 2, 3])
@pytest.mark.parametrize("is_heard_first", [False, True])
async def test_one_whose_key_was_taken_elsewhere_fails_alone(behind, taken, is_heard_first):
    todos = await behind.db.collection("todos")
    behind.gates.hold("commit")
    todos.put({"id": 0, "n": 0})
    earlier = await behind.gates.arrival("commit")
    writes = [todos.insert(row) for row in rows(1, 2, 3)]
    if not is_heard_first:
        await earlier.run()
    behind.tool.put("todos", {"id": taken, "n": 9})
    behind.gates.let_pass("commit")
    await earlier.report()
    expected = [DuplicateKeyError if row["id"] == taken else row for row in rows(1, 2, 3)]
    assert await endings(writes) == expected
    stored = {key: {"id": key, "n": 9 * (key == taken)} for key in range(4)}
    assert dict(todos) == behind.tool.raw_table("todos") == stored


@pytest.mark.parametrize("refused", [1, 2, 5])
async def test_one_that_storage_refuses_fails_alone(behind, refused):
    todos = await behind.db.collection("todos")
    behind.tool.abort_writes("todos", f"new.key = {refused}", ["insert"])
    given = rows(1, 2, 3, 4, 5)
    writes = [todos.put(row) for row in given]
    assert await endings(writes) == [StorageError if r["id"] == refused else r for r in given]
    assert set(todos) == set(behind.tool.raw_table("todos")) == {1, 2, 3, 4, 5} - {refused}


async def test_one_that_was_built_on_a_failed_write_runs_again(behind):
    todos = await behind.db.collection("todos")
    await todos.put({"id": 2, "n": 9})
    behind.tool.abort_writes("todos", "true", ["delete"])
    behind.gates.hold("commit")
    writes = [todos.delete(2)]
    deleting = await behind.gates.arrival("commit")
    writes += [todos.insert(row) for row in rows(1, 2, 3)]
    await deleting.report()
    assert todos[2]["n"] == 9
    behind.gates.open()
    assert await endings(writes) == [StorageError, *rows(1), DuplicateKeyError, *rows(3)]
    assert dict(todos) == behind.tool.raw_table("todos")


async def test_a_failure_of_them_all_reaches_each_caller_or_else_the_log(caplog):
    async with gated(timeout=0.01) as (db, _, tool):
        todos = await db.collection("todos")
        tool.sql.execute("BEGIN IMMEDIATE")
        awaited = [todos.insert(row) for row in rows(1, 2)]
        todos.insert({"id": 3})
        assert await endings(awaited) == [LockTimeoutError] * 2
        tool.sql.execute("ROLLBACK")
        with pytest.raises(LockTimeoutError):
            await db.flush()
        assert (caplog.text.count("nothing awaited it"), len(todos)) == (1, 0)


@pytest.mark.parametrize("faulty", [1, 2, 3])
async def test_a_fault_in_telling_of_their_failure_makes_none_seem_stored(monkeypatch, faulty):
    calls = itertools.count(1)

    def wake_and_fail(real, write):
        real(write)
        if next(calls) == faulty:
            raise ZeroDivisionError

    async with gated(timeout=0.01) as (db, _, tool):
        todos = await db.collection("todos")
        seams.wrap(monkeypatch, PendingWrite.wake, wake_and_fail)
        tool.sql.execute("BEGIN IMMEDIATE")
        ended = await endings([todos.insert(row) for row in rows(1, 2, 3)])
        tool.sql.execute("ROLLBACK")
        assert ended == [LockTimeoutError] * 3
        assert (db.close_reason, tool.raw_table("todos")) == ("error", {})


async def test_none_overtakes_a_write_that_waits_for_its_handler(db):
    todos, handler = await db.collection("todos"), HeldHandler()
    first = todos.put({"id": 1})
    held = db.transaction(lambda: todos.put({"id": 2, "n": 1}), on_write=handler)
    behind_it = todos.put({"id": 2, "n": 2})
    await first
    assert not behind_it.done()
    handler.end()
    await answered(asyncio.gather(held, behind_it))
    assert await todos.export() == [{"id": 1}, {"id": 2, "n": 2}]


async def test_each_is_a_mutation_of_its_own_if_the_store_has_just_become_replicated(behind):
    todos, remote = await behind.db.collection("todos"), MemoryRemote()
    remote.offline = True
    async with (
        localsync.connect("app") as other,
        other.replicate(remote, [other.collection("todos")]) as replication,
    ):
        await endings([todos.put(row) for row in rows(1, 2, 3)])
        behind.gates.open()
        unsent = await replication.unsent()
    patches = [[(patch.key, patch.checked) for patch in each.patches] for each in unsent]
    assert patches == [[(1, False)], [(2, False)], [(3, False)]]


async def test_they_leave_no_cycles_for_the_garbage_collector(db):
    def alive():
        return sum(type(each) is PendingWrite for each in gc.get_objects())

    todos = await db.collection("todos")
    gc.disable()
    try:
        before = alive()
        writes = [todos.put(row) for row in rows(*range(500))]
        assert alive() > before + 400
        await db.flush()
        del writes
        assert alive() < before + 10
    finally:
        gc.enable()


@pytest.mark.parametrize("awaited", [1, 2, 3])
def test_those_that_an_ended_loop_left_are_stored_on_the_next(awaited):
    todos, loop, left = localsync.memory_collection("todos"), asyncio.new_event_loop(), {}

    def write_and_stop():
        left.update({key: todos.put({"id": key}) for key in (1, 2)})
        loop.stop()

    async def go_on():
        return await answered(outcome(left.get(awaited) or todos.put({"id": awaited})))

    loop.call_soon(write_and_stop)
    loop.run_forever()
    loop.close()
    assert asyncio.run(go_on()) == {"id": awaited}
    assert not any(map(todos.is_pending, (1, 2, 3)))


def test_tasks_that_an_ended_loop_left_waiting_do_no_harm():
    todos, loop, writes = localsync.memory_collection("todos"), asyncio.new_event_loop(), []

    async def write_and_stop(key):
        writes.append(todos.put({"id": key}))
        loop.stop()
        await writes[-1]

    async def go_on():
        return await endings([*writes, todos.put({"id": 3})])

    left = [loop.create_task(write_and_stop(key)) for key in range(3)]
    loop.set_exception_handler(lambda *_: None)  # it would log that they never ended
    loop.run_forever()
    loop.close()
    assert not any(task.done() for task in left)
    assert (asyncio.run(go_on()), todos.status) == ([{"id": key} for key in range(4)], "ready")


async def test_their_callers_resume_in_the_order_of_the_writes(db):
    todos, resumed = await db.collection("todos"), []

    async def resume(write):
        resumed.append((await write)["id"])

    writes = [todos.put(row) for row in rows(1, 2, 3, 4)]
    await asyncio.gather(*map(resume, reversed(writes)))
    assert resumed == [1, 2, 3, 4]


async def test_a_scan_above_them_does_not_run_again_for_a_refusal_elsewhere(behind):
    async def refuse(proposal):
        raise ValueError("no")

    todos, counts = await behind.db.collection("todos"), []
    others = await behind.db.collection("others", on_write=refuse)
    behind.gates.hold("commit")
    todos.put({"id": 1, "n": 0})
    earlier = await behind.gates.arrival("commit")
    writes = [todos.put(row) for row in rows(2, 3)]
    writes.append(behind.db.transaction(lambda: counts.append(len(todos))))
    assert await endings([others.put({"id": 1})]) == [ValueError]
    behind.gates.let_pass("commit")
    await earlier.report()
    assert await endings(writes) == [*rows(2, 3), None]
    assert counts == [3]


async def test_one_that_is_kept_does_not_keep_the_rows_of_the_others(db):
    todos = await db.collection("todos")
    tracemalloc.start()
    try:
        kept = [todos.put({"id": key, "text": "x" * 100_000}) for key in range(50)][-1]
        await kept
        await todos.clear()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_000_000 and kept.done()


async def test_one_that_was_stored_before_replication_began_cannot_be_confirmed(db):
    todos = await db.collection("todos")
    writes = [todos.put(row) for row in rows(1, 2)]
    await db.flush()
    async with db.replicate(MemoryRemote(), [todos]) as replication:
        for write in writes:
            with pytest.raises(ValueError, match="stored before"):
                await replication.confirm(write)
