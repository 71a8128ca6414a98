import asyncio

import pytest

import localsync
from localsync import DuplicateKeyError, F, StorageError
from tests.gates import HeldHandler, Witness, answered, table


async def test_a_transaction_sees_its_writes_and_listeners_run_after_it(db):
    a, b, order = await db.collection("a"), await db.collection("b"), []
    a.subscribe(lambda changes: order.append(("heard", len(changes), len(b))))

    def body():
        a.put_many([{"id": 1, "n": 1}, {"id": 2, "n": 2}])
        a.update(1, {"n": 3})
        b.put({"id": "sum", "n": a.agg(n=F.n.sum()).first()["n"]})
        order.append("ran")
        return b["sum"]["n"]

    assert await db.transaction(body) == 5
    assert order == ["ran", ("heard", 2, 1)]


@pytest.mark.parametrize("fault", ["raises", "aborts in SQLite"])
async def test_a_failed_transaction_leaves_nothing_in_any_collection(behind, fault):
    a, b = await behind.db.collection("a"), await behind.db.collection("b")
    behind.tool.abort_writes("b")
    witness = Witness(a, {})

    def body():
        a.put({"id": 1})
        b.put({"id": 1})
        return 1 / (fault != "raises")

    with pytest.raises(ZeroDivisionError if fault == "raises" else StorageError):
        await behind.db.transaction(body)
    assert dict(a) == dict(b) == behind.tool.raw_table("a") == {}
    assert witness.committed == []


async def test_inner_errors_raise_at_the_call_and_inner_writes_settle_with_it(db, mode):
    todos, inner = db.collection("todos", mode=mode), []
    await todos.put({"id": 1, "n": 0})

    def body():
        try:
            todos.insert({"id": 1, "n": -1})
        except DuplicateKeyError:
            inner.append(todos.update(1, {"n": 1}))

    await db.transaction(body)
    assert [await inner[-1]] == await todos.export() == [{"id": 1, "n": 1}]


async def test_a_nested_transaction_joins_the_outer_and_is_undone_alone_if_it_raises(db):
    todos = await db.collection("todos")

    def outer():
        db.transaction(lambda: todos.put({"id": "kept"}))
        with pytest.raises(ZeroDivisionError):
            db.transaction(lambda: (todos.put({"id": "undone"}), 1 / 0))
        return list(todos)

    assert await db.transaction(outer) == ["kept"]
    assert await todos.export() == [{"id": "kept"}]


async def test_writing_elsewhere_is_refused(db):
    memory = localsync.memory_collection("memory")
    async with localsync.connect("app") as other:
        for target in (memory, await other.collection("todos")):
            with pytest.raises(ValueError, match="after the transaction"):
                await db.transaction(lambda target=target: target.put({"id": 1}))
            assert len(target) == 0


async def test_a_query_depends_on_rows_that_it_did_not_see(behind):
    jobs = await behind.db.collection("jobs", indexes=[F.priority])
    await jobs.put({"id": "seen", "priority": 5})
    behind.tool.put("jobs", {"id": "urgent", "priority": 1})

    def claim():
        job = jobs.order_by(F.priority).first()
        jobs.delete(job["id"])
        return job["id"]

    assert await behind.db.transaction(claim) == "urgent"
    assert list(jobs) == list(behind.tool.raw_table("jobs")) == ["seen"]


async def test_a_row_that_is_only_read_is_checked_too(behind, mode):
    rates, bills = (behind.db.collection(name, mode=mode) for name in ("rates", "bills"))
    await rates.put({"id": "tax", "n": 1})
    behind.tool.put("rates", {"id": "tax", "n": 2})
    await behind.db.transaction(lambda: bills.put({"id": 1, "n": 10 * rates["tax"]["n"]}))
    assert behind.tool.raw_table("bills") == table({"id": 1, "n": 20})


async def test_news_that_arrives_while_a_write_waits_makes_it_run_again(behind):
    todos = await behind.db.collection("todos", on_write=(handler := HeldHandler()))
    counts = await behind.db.collection("counts")
    await counts.put({"id": 1, "n": 0})
    first = todos.put({"id": 1})
    second = behind.db.transaction(
        lambda: (len(todos), counts.update(1, {"n": counts[1]["n"] + 1}))
    )
    behind.tool.put("counts", {"id": 1, "n": 10})
    await behind.db.refresh()
    handler.end()
    await asyncio.gather(first, second)
    assert counts[1]["n"] == 11


async def test_a_transaction_can_query_a_collection_that_is_not_loaded(db, mode):
    async with localsync.connect("app") as other:
        await other.collection("todos").put_many([{"id": 1}, {"id": 2}])
    assert await db.transaction(db.collection("todos", mode=mode).count) == 2


async def test_a_transaction_can_clear_two_on_demand_stores(behind):
    """Only its second run finds that it needs the second."""
    a, b = [await behind.db.collection(name, mode="on-demand") for name in "ab"]
    await asyncio.gather(a.put({"id": 1}), b.put({"id": 2}))
    await answered(behind.db.transaction(lambda: (a.clear(), b.get(2) and b.clear())))
    assert behind.tool.raw_table("a") == behind.tool.raw_table("b") == {}


async def test_a_query_does_not_see_what_a_nested_transaction_undid(db):
    rows = await db.collection("rows")
    await rows.put({"id": 1})

    def inner():
        rows.delete(1)
        rows.put({"id": 3})
        assert rows.order_by(F.id).all() == [{"id": 2}, {"id": 3}]
        raise LookupError

    def outer():
        rows.put({"id": 2})
        with pytest.raises(LookupError):
            db.transaction(inner)
        return rows.order_by(F.id).all()

    assert await db.transaction(outer) == await rows.export() == [{"id": 1}, {"id": 2}]
    assert rows.keys() == {1, 2}
