"""A rejected write is undone and kept, until it is retried or dismissed."""

import asyncio
import pickle
from datetime import UTC, datetime

import pytest

import localsync
from localsync.replication import Refusal
from tests.gates import answered, gated, outcome
from tests.replication.machines import until_row

ROW = {"id": 1, "text": "milk", "done": False}


def shout(row):
    row["text"] += "!"


@pytest.fixture
async def till(fleet, mode):
    fleet.server.put("todos", ROW)
    machine = await fleet.start(options={"mode": mode})
    machine.go_offline()
    return machine


@pytest.fixture
async def rejection(fleet, till):
    """Of an edit of the text, which the server changed meanwhile."""
    await till.db.transaction(lambda: till.todos.update(1, shout), meta={"user": 7})
    fleet.server.put("todos", ROW | {"text": "tea"})
    await till.sync()
    [rejected] = await till.replication.rejections()
    return rejected


async def test_all_its_effect_leaves_and_later_writes_go_on(fleet, till, caplog):
    local = till.db.collection("local")

    def body():
        till.todos.update(1, shout)
        till.notes.insert({"id": "n"})
        local.put({"id": 1})

    before = datetime.now(UTC)
    write, later = till.db.transaction(body), till.todos.update(1, {"done": True})
    await later
    [mutation, _] = await till.replication.unsent()
    fleet.refuses = lambda each: each.id == mutation.id
    await till.sync()

    assert await till.codes() == ["ours"]
    with pytest.raises(localsync.RejectedError, match=r"\(ours\): no") as caught:
        await till.replication.confirm(write)
    await till.replication.confirm(later)
    rejection = caught.value.rejection
    assert await till.replication.rejections() == [rejection]
    assert (rejection.mutation, rejection.refusal) == (mutation, Refusal(code="ours", message="no"))
    assert before <= rejection.at <= datetime.now(UTC)
    assert rejection.rows == {
        "todos": {1: {"id": 1, "text": "milk!", "done": True}},
        "notes": {"n": {"id": "n"}},
    }
    assert await till.todos.export() == [ROW | {"done": True}]
    assert (len(till.notes), len(local)) == (0, 1)
    assert (till.replication.status.unsent, till.replication.status.rejected) == (0, 1)
    assert mutation.id in caplog.text
    assert mutation.writer not in caplog.text
    assert pickle.loads(pickle.dumps(caught.value)).rejection == rejection


async def test_it_outlasts_the_connection(fleet, till, rejection):
    await till.db.close()
    again = await fleet.start()
    assert await again.replication.rejections() == [rejection]
    assert again.replication.status.rejected == 1


async def test_the_row_is_kept_though_it_vanished_before_the_answer_came(fleet, till):
    await till.sync()
    till.wire.push_error = ConnectionError()
    await till.todos.update(1, shout)
    fleet.server.delete("todos", 1)
    await until_row(till.todos, 1, None)
    await till.sync()
    [rejection] = await till.replication.rejections()
    assert (rejection.refusal.code, rejection.rows) == (
        "gone",
        {"todos": {1: ROW | {"text": "milk!"}}},
    )


async def test_or_was_deleted_here_afterwards(fleet, till):
    fleet.refuses = lambda mutation: True
    await till.todos.update(1, shout)
    await till.todos.delete(1)
    await till.sync()
    rows = [rejection.rows for rejection in await till.replication.rejections()]
    assert rows == [{"todos": {1: ROW | {"text": "milk!"}}}, {}]
    assert await till.todos.fetch(1) == ROW


async def test_one_whose_answer_is_lost_leaves_whole_and_is_kept_when_that_comes(fleet, till):
    await till.sync()
    fleet.refuses = lambda mutation: True
    till.wire.loses_replies, till.wire.push_error = True, ConnectionError()
    await till.db.transaction(lambda: (till.todos.update(1, shout), till.notes.put({"id": "n"})))
    await till.until(lambda status: status.state == "offline")
    fleet.server.put("todos", ROW | {"done": True})
    await until_row(till.todos, 1, ROW | {"done": True})
    assert (len(till.notes), await till.codes()) == (0, [])
    await till.sync()
    [rejection] = await till.replication.rejections()
    assert rejection.rows == {"todos": {1: ROW | {"text": "milk!"}}, "notes": {"n": {"id": "n"}}}


async def test_and_a_later_write_to_the_row_does_not_take_its_place(fleet, till):
    await till.sync()
    fleet.refuses = lambda mutation: True
    till.wire.loses_replies, till.wire.push_error = True, ConnectionError()
    await till.todos.update(1, shout)
    await till.until(lambda status: status.state == "offline")
    fleet.server.put("todos", ROW | {"text": "theirs"})
    await until_row(till.todos, 1, ROW | {"text": "theirs"})
    await till.todos.delete(1)
    await till.sync()
    rows = [rejection.rows for rejection in await till.replication.rejections()]
    assert rows == [{"todos": {1: ROW | {"text": "milk!"}}}, {}]


async def test_a_retry_sends_the_same_patches_and_can_be_rejected_again(till, rejection):
    till.go_offline()
    write = till.replication.retry(rejection)
    await write
    [mutation] = await till.replication.unsent()
    assert (mutation.patches, mutation.meta) == (rejection.mutation.patches, {"user": 7})
    assert mutation.id != rejection.mutation.id
    assert (await till.codes(), till.replication.status.rejected) == ([], 0)
    assert (await till.todos.fetch(1))["text"] == "milk!"
    await till.sync()
    with pytest.raises(localsync.RejectedError, match="conflict"):
        await till.replication.confirm(write)
    assert (await till.todos.fetch(1))["text"] == "tea"


async def test_a_forced_retry_wins(fleet, till, rejection):
    await answered(till.replication.confirm(till.replication.retry(rejection, force=True)))
    assert fleet.server.rows["todos"][1]["text"] == "milk!"


async def test_and_makes_an_insert_a_put(fleet, till):
    await till.todos.insert({"id": 2, "text": "mine"})
    fleet.server.put("todos", {"id": 2, "text": "theirs", "done": True})
    await till.sync()
    [rejection] = await till.replication.rejections()
    await answered(till.replication.confirm(till.replication.retry(rejection, force=True)))
    assert await till.todos.fetch(2) == {"id": 2, "text": "mine", "done": True}


async def approve(proposal):
    pass


@pytest.mark.parametrize("handler", [None, approve])
async def test_a_retry_that_changes_nothing_here_is_sent_and_keeps_its_row(fleet, mode, handler):
    fleet.server.put("todos", ROW)
    till = await fleet.start(options={"mode": mode, "on_write": handler})
    till.go_offline()
    await till.todos.update(1, shout)
    fleet.server.delete("todos", 1)
    await till.sync()
    [rejection] = await till.replication.rejections()
    with pytest.raises(localsync.RejectedError, match="gone") as caught:
        await answered(till.replication.confirm(till.replication.retry(rejection)))
    assert caught.value.rejection.rows == {"todos": {1: ROW | {"text": "milk!"}}}


async def test_of_two_retries_in_any_processes_one_fails(fleet, till, rejection):
    other = await fleet.start()
    till.go_offline()
    first, second = (till.replication.retry(rejection, force=True) for _ in range(2))
    await first
    for write in (second, other.replication.retry(rejection)):
        with pytest.raises(ValueError, match="retried or dismissed already"):
            await write
    assert len(await till.replication.unsent()) == 1


async def test_a_retry_asks_no_handler_again(fleet):
    asked = []

    async def handler(proposal):
        asked.append(proposal)

    till = await fleet.start(options={"on_write": handler})
    fleet.refuses = lambda mutation: True
    await till.todos.put(ROW)
    await till.sync()
    fleet.refuses = lambda mutation: False
    [rejection] = await till.replication.rejections()
    await answered(till.replication.confirm(till.replication.retry(rejection)))
    assert (len(asked), fleet.server.rows["todos"]) == (1, {1: ROW})


async def test_a_dismissed_write_is_gone_and_never_passes_for_accepted(fleet, till):
    fleet.refuses = lambda mutation: True
    write = till.todos.delete(1)
    await till.sync()
    [rejection] = await till.replication.rejections()
    for _ in range(2):
        await till.replication.dismiss(rejection)
        assert (await till.codes(), till.replication.status.rejected) == ([], 0)
    with pytest.raises(localsync.RejectedError):
        await till.replication.confirm(write)


async def test_a_withdrawn_write_shows_until_its_turn_and_is_then_rejected(fleet, till):
    await till.todos.update(1, shout)
    await till.notes.put({"id": "n"})
    [mutation, _] = await till.replication.unsent()
    await answered(till.replication.withdraw(mutation))
    assert (await till.replication.unsent())[0] == mutation
    assert (await till.todos.fetch(1))["text"] == "milk!"
    await till.sync()
    [rejection] = await till.replication.rejections()
    assert (rejection.mutation, rejection.refusal.code) == (mutation, "withdrawn")
    assert fleet.server.rows == {"todos": {1: ROW}, "notes": {"n": {"id": "n"}}}
    assert await till.todos.fetch(1) == ROW


async def test_also_if_it_was_being_read_for_a_push(fleet):
    async with gated() as (db, gates, _):
        todos = await db.collection("todos")
        replication = await db.replicate(fleet.server, [todos])
        await answered(replication.sync())
        gates.hold("read")
        await todos.put(ROW)
        batch = await gates.arrival("read")
        gates.let_pass("read")
        await batch.run()
        await answered(replication.withdraw(*await replication.unsent()))
        await batch.report()
        await answered(replication.sync())
        codes = [rejection.refusal.code for rejection in await replication.rejections()]
    assert (codes, fleet.server.rows.get("todos", {})) == (["withdrawn"], {})


async def test_unless_the_server_had_it_already(fleet, till):
    await till.sync()
    till.wire.loses_replies, till.wire.push_error = True, ConnectionError()
    write = till.todos.update(1, shout)
    await till.until(lambda status: status.state == "offline")
    await till.replication.withdraw(*await till.replication.unsent())
    await till.sync()
    await till.replication.confirm(write)
    assert (await till.codes(), fleet.server.rows["todos"][1]["text"]) == ([], "milk!")


@pytest.mark.parametrize("handler", [None, approve])
@pytest.mark.parametrize("refused", [None, "done", "text"])
async def test_a_write_that_repeats_an_undecided_one_shares_its_outcome(fleet, refused, handler):
    fleet.server.put("todos", ROW)
    till = await fleet.start(options={"on_write": handler})
    till.go_offline()
    fleet.refuses = lambda mutation: refused in mutation.patches[0].set
    till.todos.update(1, {"done": True})
    till.todos.update(1, {"note": "later"})
    till.notes.put({"id": 1, "text": "another row"})
    again = till.todos.update(1, {"done": True})
    confirming = asyncio.create_task(outcome(till.replication.confirm(again)))
    await again
    assert len(await till.replication.unsent()) == 3
    assert not confirming.done()
    await till.sync()
    assert isinstance(await answered(confirming), localsync.RejectedError) == (refused == "done")
    for rejection in await till.replication.rejections():
        await till.replication.dismiss(rejection)
    assert (await outcome(till.replication.confirm(again)) is None) == (refused != "done")


async def test_misuse_is_refused_with_its_cause(fleet, till, rejection):
    replication = till.replication
    other = await fleet.start("other")
    with pytest.raises(TypeError, match="keep it before you await it"):
        await replication.confirm(await till.todos.put(ROW))
    with pytest.raises(ValueError, match="another connection's"):
        await replication.confirm(other.todos.put(ROW))
    with pytest.raises(localsync.KeyNotFoundError):
        await replication.confirm(till.todos.delete(9))
    with pytest.raises(TypeError, match="Mutation"):
        await replication.withdraw(rejection)
    with pytest.raises(TypeError, match="Rejection"):
        replication.retry(rejection.mutation)
    with pytest.raises(RuntimeError, match="part of a transaction"):
        await till.db.transaction(lambda: replication.retry(rejection))
    await till.todos.close()
    with pytest.raises(ValueError, match=r"call db.collection\('todos'\) first"):
        replication.retry(rejection)


async def test_a_write_from_before_replication_cannot_pass_for_confirmed(fleet, db):
    todos = db.collection("todos")
    write = todos.put(ROW)
    await write
    fleet.server.offline = True
    async with db.replicate(fleet.server, [todos]) as replication:
        with pytest.raises(ValueError, match="stored before 'todos' was replicated"):
            await replication.confirm(write)
