"""Writes that an `on_write` handler decides."""

import asyncio

import pytest

from localsync import (
    AlreadyCommittedError,
    ConflictError,
    DuplicateKeyError,
    LocalSyncError,
    NotReadyError,
    StorageError,
)
from tests.gates import Rejected, answered, outcome, table


class Desk:
    """A handler that leaves each proposal for the test to decide."""

    def __init__(self):
        self.proposals, self._verdicts = [], []

    async def __call__(self, proposal):
        self.proposals.append(proposal)
        self._verdicts.append(verdict := asyncio.get_running_loop().create_future())
        await verdict

    def approve(self, number):
        self._verdicts[number].set_result(None)

    def reject(self, number):
        self._verdicts[number].set_exception(Rejected())


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def todos(behind, desk, mode):
    collection = await behind.db.collection("todos", on_write=desk, mode=mode)
    await collection.replace([{"id": 1, "n": 0}])
    return collection


def add_one(row):
    row["n"] += 1


async def test_a_rejected_change_leaves_the_view_and_the_later_write(behind, desk, todos):
    first, second = todos.update(1, {"bad": 1}), todos.update(1, {"good": 1})
    await behind.gates.quiet()
    assert sorted(list(p.changes[0].fields) for p in desk.proposals) == [["bad"], ["good"]]
    bad = "good" in desk.proposals[0].changes[0].fields
    desk.approve(not bad)
    desk.reject(bad)
    assert isinstance(await outcome(first), Rejected)
    assert await todos.fetch(1) == {"id": 1, "n": 0, "good": 1}
    assert table(await second) == behind.tool.raw_table("todos") == table(await todos.fetch(1))


async def test_a_write_waits_behind_its_own_collections_only(behind, desk, todos):
    first, second = (asyncio.ensure_future(todos.put({"id": key})) for key in (2, 3))
    await behind.gates.quiet()
    [later] = [n for n, p in enumerate(desk.proposals) if p.changes[0].key == 3]
    desk.approve(later)
    await answered(behind.db.collection("other").put({"id": 1}))
    assert not second.done() and list(behind.tool.raw_table("todos")) == [1]
    desk.approve(1 - later)
    await asyncio.gather(first, second)
    assert list(behind.tool.raw_table("todos")) == [1, 2, 3]


async def test_a_replacement_overtakes_an_undecided_write_and_has_no_handler(behind, desk, todos):
    write = todos.put({"id": 2})
    await answered(todos.replace([{"id": 3}]))
    await behind.gates.quiet()
    assert len(desk.proposals) == 1 and await todos.fetch(2) == {"id": 2}
    desk.approve(0)
    await write
    assert await todos.export() == [{"id": 2}, {"id": 3}]


async def test_a_handler_is_asked_only_about_real_changes(behind, desk, todos):
    assert await todos.update(1, {"n": 0}) == {"id": 1, "n": 0}
    assert isinstance(await outcome(todos.insert({"id": 1})), DuplicateKeyError)
    assert desk.proposals == []
    behind.tool.put("todos", {"id": 1, "n": 5})
    write = todos.update(1, {"n": 0})
    await behind.gates.quiet()
    assert desk.proposals[0].changes[0].previous == {"id": 1, "n": 5}
    desk.approve(0)
    assert table(await write) == behind.tool.raw_table("todos") == table({"id": 1, "n": 0})


@pytest.mark.parametrize(
    ("edit", "theirs", "expected"),
    [
        ({"a": 1}, {"n": 0, "b": 2}, {"n": 0, "b": 2, "a": 1}),
        ({"n": 7}, {"n": 5}, {"n": 7}),
        (add_one, {"n": 0, "b": 2}, {"n": 1, "b": 2}),
        (add_one, {"n": 1}, ConflictError),
    ],
)
async def test_an_approved_write_merges_or_conflicts(behind, desk, todos, edit, theirs, expected):
    write = todos.update(1, edit)
    await behind.gates.quiet()
    behind.tool.put("todos", {"id": 1, **theirs})
    desk.approve(0)
    result = await outcome(write)
    if expected is ConflictError:
        assert isinstance(result, ConflictError)
        expected = theirs
    assert await todos.export() == [{"id": 1, **expected}]


async def test_an_approved_transaction_that_would_change_another_row_conflicts(behind, desk):
    jobs = await behind.db.collection("jobs")
    await jobs.put({"id": 5})
    write = behind.db.transaction(lambda: jobs.delete(min(jobs)), on_write=desk)
    await behind.gates.quiet()
    behind.tool.put("jobs", {"id": 1})
    desk.approve(0)
    assert isinstance(await outcome(write), ConflictError)
    assert sorted(jobs) == [1, 5]


async def test_a_transaction_must_bring_its_own_handler(behind, desk, todos):
    with pytest.raises(ValueError, match="on_write"):
        await behind.db.transaction(lambda: todos.delete(1))
    write = behind.db.transaction(lambda: todos.delete(1), on_write=(own := Desk()))
    await behind.gates.quiet()
    own.approve(0)
    await write
    assert (desk.proposals, await todos.export()) == ([], [])


@pytest.mark.parametrize("wait", ["flush", "a later write"])
async def test_a_handler_that_would_wait_for_itself_gets_an_error(db, wait):
    async def handler(proposal):
        if proposal.changes[0].key == 1:
            await (db.flush() if wait == "flush" else todos.put({"id": 2}))

    todos = await db.collection("todos", on_write=handler)
    assert isinstance(await answered(outcome(todos.put({"id": 1}))), RuntimeError)


@pytest.mark.parametrize("ending", ["returns", "raises"])
async def test_accept_commits_early_and_the_caller_waits_for_the_handler(behind, desk, ending):
    todos = await behind.db.collection("todos", on_write=desk)
    caller = asyncio.ensure_future(outcome(todos.put({"id": 1})))
    await behind.gates.quiet()
    await desk.proposals[0].accept()
    await behind.gates.quiet()
    assert behind.tool.raw_table("todos") == table({"id": 1}) and not caller.done()
    (desk.approve if ending == "returns" else desk.reject)(0)
    result = await caller
    if ending == "returns":
        assert result == {"id": 1}
    else:
        assert isinstance(result, AlreadyCommittedError) and isinstance(result.__cause__, Rejected)
    assert list(todos) == [1]


async def test_accept_raises_the_failure_of_the_commit(behind):
    todos = await behind.db.collection("todos", on_write=lambda proposal: proposal.accept())
    behind.tool.abort_writes("todos")
    assert isinstance(await outcome(todos.put({"id": 1})), StorageError)
    assert len(todos) == 0


async def test_proposals_come_in_call_order_and_build_on_one_another(db, mode):
    async def handler(proposal):
        shown.append(proposal.changes[0].row["n"])

    todos, shown = await db.collection("todos", mode=mode, on_write=handler), []
    await todos.replace([{"id": 1, "n": 0}])
    for _ in range(20):
        await asyncio.gather(*(todos.update(1, add_one) for _ in range(4)))
    assert shown == list(range(1, 81))


async def test_a_transaction_with_a_handler_can_replace_a_store(behind, todos):
    write = behind.db.transaction(lambda: todos.replace([{"id": 2}]), on_write=lambda p: p.accept())
    await answered(write)
    assert await todos.export() == [{"id": 2}]


async def test_handlers_that_would_wait_for_each_other_get_an_error(db):
    a = await db.collection("a", on_write=lambda p: b.put({"id": p.changes[0].key}))
    b = await db.collection("b", on_write=lambda p: a.put({"id": 2}))
    assert isinstance(await answered(outcome(a.put({"id": 1}))), RuntimeError)
    await db.close()


async def test_a_cancelled_handler_fails_the_write_and_does_not_cancel_its_caller(db):
    async def handler(proposal):
        raise asyncio.CancelledError

    todos = await db.collection("todos", on_write=handler)
    with pytest.raises(LocalSyncError, match="cancelled"):
        await todos.put({"id": 1})
    assert len(todos) == 0


async def test_handlers_that_each_write_behind_the_other_are_answered(db):
    def copy_to(name):
        async def handler(proposal):
            if proposal.changes[0].key == 1:
                await stores[name].put({"id": 2})

        return handler

    stores = {n: await db.collection(n, on_write=copy_to(other)) for n, other in ("ab", "ba")}
    writes = [store.put({"id": 1}) for store in stores.values()]
    first, second = await answered(asyncio.gather(*map(outcome, writes)))
    assert first == {"id": 1} and isinstance(second, RuntimeError)


async def test_a_wait_that_a_handler_gave_up_is_no_deadlock(db):
    async def wait_for_b(proposal):
        await gave_up.wait()
        await in_b

    async def give_up_on_a(proposal):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await in_a
        gave_up.set()
        await log.put({"id": 1})

    gave_up, log = asyncio.Event(), await db.collection("log")
    a = await db.collection("a", on_write=wait_for_b)
    b = await db.collection("b", on_write=give_up_on_a)
    in_a, in_b = a.put({"id": 1}), b.put({"id": 2})
    assert await answered(asyncio.gather(outcome(in_a), outcome(in_b))) == [{"id": 1}, {"id": 2}]


async def test_a_close_given_up_does_not_undo_another(behind, desk, todos):
    stored = await todos.export()
    write = todos.put({"id": 99})
    kept, given_up = (asyncio.ensure_future(todos.close()) for _ in range(2))
    await behind.gates.quiet()
    given_up.cancel()
    await behind.gates.quiet()
    desk.approve(0)
    await answered(asyncio.gather(write, kept))
    with pytest.raises(NotReadyError, match="closed"):
        todos.insert({"id": 1})
    assert behind.tool.raw_table("todos") == table(*stored, {"id": 99})


async def test_a_circle_of_waits_that_only_a_rerun_makes_is_refused(behind):
    async def await_the_transaction(proposal):
        await transaction

    async def never_asked(proposal):
        raise AssertionError

    db = behind.db
    flags = await db.collection("flags")
    rows = await db.collection("rows", on_write=await_the_transaction)
    behind.tool.put("flags", {"id": "look"})
    write = rows.put({"id": 1})
    transaction = db.transaction(lambda: flags.get("look") and rows.get(1), on_write=never_asked)
    for refused in (transaction, write):
        assert isinstance(await answered(outcome(refused)), RuntimeError)
    assert behind.tool.raw_table("rows") == {}


async def test_closing_a_collection_waits_for_a_proposal_that_changed_it(behind, desk, todos):
    """Neither the first run of the transaction uses that collection, nor the last."""

    def note_if_one():
        todos.put({"id": 2})
        if todos.get(1)["n"] == 1:
            notes.put({"id": 1})

    db = behind.db
    notes = await db.collection("notes")
    async with todos.live():  # so that its rows are in memory
        writes = [todos.update(1, {"n": 1}), todos.update(1, {"n": 2})]
        await behind.gates.quiet()
        desk.reject(1)
        transaction = db.transaction(note_if_one, on_write=desk)
        await behind.gates.quiet()
        assert {change.collection for change in desk.proposals[2].changes} == {"todos", "notes"}
        desk.reject(0)
        closing = asyncio.create_task(notes.close())
        await behind.gates.quiet()
        desk.approve(2)
        outcomes = [await answered(outcome(write)) for write in (*writes, transaction)]
        await answered(closing)
    assert list(map(type, outcomes)) == [Rejected, Rejected, ConflictError]
    assert db.close_reason is None


async def test_a_handler_cancelled_before_it_starts_holds_up_no_later_write(db):
    async def approve(proposal):
        pass

    todos = await db.collection("todos", on_write=approve)
    earlier_tasks = asyncio.all_tasks()
    write = todos.put({"id": 1})
    [task] = asyncio.all_tasks() - earlier_tasks
    task.cancel()
    assert "cancelled" in str(await answered(outcome(write)))
    assert await answered(todos.put({"id": 2})) == {"id": 2}
    assert todos.keys() == {2}
