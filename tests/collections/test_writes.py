"""Single writes: what shows at once, what is decided against storage, and what is reported."""

import asyncio
import decimal
import gc

import pytest

from localsync import DuplicateKeyError, InvalidRowError, KeyNotFoundError, StorageError
from tests.connections.support import raw
from tests.gates import Witness, outcome, table


def add_one(row):
    row["n"] += 1


async def test_each_write_gives_its_outcome_any_number_of_times(db, mode):
    todos = db.collection("todos", mode=mode)
    writes = [
        todos.replace([{"id": 0}]),
        todos.insert({"id": 1, "n": 0}),
        todos.put({"id": 1, "n": 5}),
        todos.update(1, add_one),
        todos.update(2, add_one, default={"n": 10}),
        todos.put_many([{"id": 3}, {"id": 4}]),
        todos.delete(3),
        todos.delete(9, missing_ok=True),
    ]
    rows = [{"id": 1, "n": 0}, {"id": 1, "n": 5}, {"id": 1, "n": 6}, {"id": 2, "n": 11}]
    assert await asyncio.gather(*writes) == [await w for w in writes] == [None, *rows, *[None] * 3]
    assert await todos.export() == [{"id": 0}, *rows[2:], {"id": 4}]
    assert (await todos.clear(), await todos.export()) == (None, [])


async def test_what_depends_on_the_rows_comes_through_the_await(db, mode):
    todos = db.collection("todos", mode=mode)
    await todos.insert({"id": 1})
    for write, error in [
        (todos.insert({"id": 1}), DuplicateKeyError),
        (todos.update(2, {"n": 1}), KeyNotFoundError),
        (todos.delete(2), KeyNotFoundError),
        (todos.update(1, {"id": 2}), InvalidRowError),
        (todos.update(1, lambda row: {**row, "n": 1}), TypeError),
        (todos.update(1, lambda row: 1 / 0), ZeroDivisionError),
    ]:
        with pytest.raises(error):
            await write
    assert await todos.export() == [{"id": 1}]


async def test_bad_arguments_raise_at_the_call(db):
    async def awaits(*row):
        pass

    todos = await db.collection("todos")
    for call, error in [
        (lambda: todos.put_many([{"id": 1}, {"id": 2, "x": object()}]), InvalidRowError),
        (lambda: todos.put_many({"id": 1}), TypeError),
        (lambda: todos.replace([{"id": 1}, {"id": 1}]), DuplicateKeyError),
        (lambda: todos.update(1, awaits), TypeError),
        (lambda: todos.update(1, {}, default={"id": 2}), InvalidRowError),
        (lambda: todos.delete(None), InvalidRowError),
        (lambda: db.transaction(awaits), TypeError),
    ]:
        with pytest.raises(error):
            call()
    await db.flush()
    assert len(todos) == 0


async def test_a_write_shows_at_once_and_succeeds_only_once_stored_and_published(behind):
    todos = await behind.db.collection("todos")
    witness = Witness(todos, {})
    behind.gates.hold("commit")
    caller = asyncio.ensure_future(todos.put({"id": 1}))
    assert todos.all() == [{"id": 1}] and witness.shown == [table({"id": 1})]
    commit = await behind.gates.arrival("commit")
    await behind.gates.quiet()
    assert not caller.done() and witness.committed == [] and behind.tool.raw_table("todos") == {}
    commit.release()
    await caller
    assert witness.committed == witness.shown == [behind.tool.raw_table("todos")]
    assert not todos.is_pending(1)


async def test_a_clear_shows_when_it_commits(db):
    todos = await db.collection("todos")
    await todos.put({"id": 1})
    clear, later = todos.clear(), todos.put({"id": 2})
    assert sorted(todos) == [1, 2]
    await asyncio.gather(clear, later)
    assert list(todos) == [2]


STALE = {  # what this connection believes of row 1, what is stored, its write, and the result
    "increment": (0, 5, lambda c: c.update(1, add_one), 6),
    "update of a row that seems absent": (None, 5, lambda c: c.update(1, add_one), 6),
    "update with a default": (None, 5, lambda c: c.update(1, add_one, default={"n": 0}), 6),
    "insert of a key that seems taken": (0, None, lambda c: c.insert({"id": 1, "n": 7}), 7),
    "put that seems a no-op": (0, 5, lambda c: c.put({"id": 1, "n": 0}), 0),
    "update that seems a no-op": (0, 5, lambda c: c.update(1, {"n": 0}), 0),
    "delete that seems a no-op": (None, 5, lambda c: c.delete(1, missing_ok=True), None),
    "insert of a key that seems free": (None, 5, lambda c: c.insert({"id": 1}), DuplicateKeyError),
    "update of a row that is gone": (0, None, lambda c: c.update(1, add_one), KeyNotFoundError),
}


@pytest.mark.parametrize("case", STALE)
async def test_a_write_is_decided_against_storage_and_not_the_view(behind, mode, case):
    def as_rows(n):
        return [] if n is None else [{"id": 1, "n": n}]

    believed, stored, write, expected = STALE[case]
    todos = await behind.db.collection("todos", mode=mode)
    await todos.put_many(as_rows(believed))
    async with todos.live() as live:
        behind.tool.sql.execute("DELETE FROM todos")
        for row in as_rows(stored):
            behind.tool.put("todos", row)
        assert live.rows == as_rows(believed)
        result = await outcome(write(todos))
        if isinstance(expected, type):
            assert isinstance(result, expected)
            expected = stored
        else:
            assert [result] == (as_rows(expected) or [None])
        assert live.rows == list(behind.tool.raw_table("todos").values()) == as_rows(expected)


async def test_a_rerun_sees_its_variables_and_arguments_as_they_were_at_the_call(behind, mode):
    todos = await behind.db.collection("todos", mode=mode)
    for key in range(3):
        behind.tool.put("todos", {"id": key})
    writes = [todos.update(i, lambda row: row.update(rank=i)) for i in range(3)]  # noqa: B023
    writes.append(todos.update(0, fields := {"tags": ["a"]}))
    fields["tags"].append("late")
    await asyncio.gather(*writes)
    expected = [{"id": 0, "rank": 0, "tags": ["a"]}, {"id": 1, "rank": 1}, {"id": 2, "rank": 2}]
    assert await todos.export() == expected


async def test_a_stale_write_runs_again_under_the_lock_and_so_only_once(behind):
    todos, runs = await behind.db.collection("todos"), []
    await todos.put({"id": 1, "n": 0})
    behind.tool.put("todos", {"id": 1, "n": 5})
    behind.gates.hold("commit")
    write = todos.update(1, lambda row: runs.append(row["n"]) or add_one(row))
    await (await behind.gates.arrival("commit")).report()
    behind.tool.sql.execute("PRAGMA busy_timeout = 0")
    with pytest.raises(Exception, match="locked"):
        behind.tool.put("todos", {"id": 1, "n": 50})
    behind.gates.open()
    assert (await write, runs) == ({"id": 1, "n": 6}, [0, 5])


async def test_writes_that_share_a_commit_share_no_failure_and_no_failed_change(behind, mode):
    todos = await behind.db.collection("todos", mode=mode)
    await todos.put({"id": 1})
    behind.tool.abort_writes("todos", "new.value LIKE '%bad%'", ["insert", "update"])
    writes = [todos.put({"id": 2}), todos.update(1, {"bad": 1}), todos.update(1, {"good": 1})]
    first, second, third = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(second, StorageError)
    assert [third, first] == await todos.export() == [{"id": 1, "good": 1}, {"id": 2}]


async def test_put_many_is_all_or_nothing(behind):
    todos = await behind.db.collection("todos")
    behind.tool.abort_writes("todos", "new.key = 700", ["insert"])
    with pytest.raises(StorageError):
        await todos.put_many({"id": key} for key in range(1000))
    assert dict(todos) == behind.tool.raw_table("todos") == {}


async def test_a_write_that_changes_nothing_stores_and_publishes_nothing(db):
    todos = await db.collection("todos")
    await todos.put(row := {"id": 1, "n": 0})
    log, witness = raw(db.path, "SELECT * FROM _localsync_log"), Witness(todos, table(row))
    await asyncio.gather(todos.put(row), todos.update(1, {"n": 0}), todos.replace([row]))
    assert raw(db.path, "SELECT * FROM _localsync_log") == log
    assert witness.shown == witness.committed == []


async def test_a_failure_that_nobody_awaits_is_logged_and_raised_by_one_flush(db, caplog):
    (await db.collection("todos")).delete(1)
    with pytest.raises(KeyNotFoundError):
        await db.flush()
    await db.flush()
    gc.collect()
    assert caplog.text.count("nothing awaited it") == 1


async def test_a_rerun_sees_the_callers_context_variables(behind, mode):
    todos = await behind.db.collection("todos", mode=mode)
    behind.tool.put("todos", {"id": 1})
    with decimal.localcontext(prec=2):
        write = todos.update(1, lambda row: row.update(third=decimal.Decimal(1) / 3))
    assert str((await write)["third"]) == "0.33"


async def test_a_value_that_refuses_comparison_can_be_overwritten(db):
    todos = await db.collection("todos")
    await todos.put({"id": 1, "n": decimal.Decimal("sNaN")})
    assert await todos.update(1, {"n": 1}) == {"id": 1, "n": 1}


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_bulk_write_leaves_the_garbage_collector_as_it_was(db, enabled):
    todos = await db.collection("todos")
    gc.enable() if enabled else gc.disable()
    try:
        await todos.put_many([{"id": 1}])
        assert gc.isenabled() is enabled
        with pytest.raises(ValueError, match="'id'"):
            todos.put_many([{"no": "key"}])
        assert gc.isenabled() is enabled
    finally:
        gc.enable()
