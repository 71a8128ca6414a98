"""What listeners and streams hear."""

import asyncio
import dataclasses

import pytest

import localsync
from localsync import MISSING, Change, ConnectionClosedError
from tests.format.history import overflow_the_log
from tests.gates import HeldHandler, Witness, answered, outcome, table


async def test_a_change_tells_the_rows_and_the_fields(db):
    todos, heard = await db.collection("todos"), []
    todos.subscribe(heard.extend)
    first, second = {"id": 1, "a": 1, "b": 1}, {"id": 1, "a": 2}
    await todos.insert(first)
    await todos.update(1, {"a": 2, "b": MISSING})
    await todos.delete(1)
    assert heard == [
        Change("todos", "insert", 1, first, None, first),
        Change("todos", "update", 1, second, first, {"a": 2, "b": MISSING}),
        Change("todos", "delete", 1, None, second, {"id": MISSING, "a": MISSING}),
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        heard[0].key = 2


async def test_each_listener_gets_rows_of_its_own(db):
    todos, heard = await db.collection("todos"), []
    todos.subscribe(lambda changes: changes[0].row["tags"].append("spoilt"))
    todos.subscribe(heard.extend)
    await todos.put({"id": 1, "tags": []})
    assert heard[0].row == todos[1] == {"id": 1, "tags": []}


async def test_a_committed_listener_hears_only_what_is_stored(db):
    todos = await db.collection("todos", on_write=(handler := HeldHandler()))
    await todos.replace([{"id": 1}])
    write, shown, stored = todos.put({"id": 2}), [], []
    todos.subscribe(shown.extend, initial=True)
    todos.subscribe(stored.extend, initial=True, committed=True)
    handler.end(approve=False)
    await outcome(write)
    assert [(c.kind, c.key) for c in shown] == [("insert", 1), ("insert", 2), ("delete", 2)]
    assert [(c.kind, c.key) for c in stored] == [("insert", 1)]


async def test_a_listener_may_write_and_all_hear_one_history(db):
    todos = await db.collection("todos")
    todos.subscribe(lambda changes: changes[0].row["n"] < 3 and todos.update(1, add_one))
    witness = Witness(todos, {})

    def add_one(row):
        row["n"] += 1

    todos.put({"id": 1, "n": 0})
    await db.flush()
    assert [rows[1]["n"] for rows in witness.shown] == [0, 1, 2, 3]


async def test_a_listener_that_raises_is_logged_and_harms_no_one(db, caplog):
    todos, heard = await db.collection("todos"), []
    todos.subscribe(lambda changes: 1 / 0)
    todos.subscribe(heard.extend)
    assert await todos.put({"id": 1}) == {"id": 1}
    assert len(heard) == 1 and "ZeroDivisionError" in caplog.text


async def test_unsubscribing_takes_effect_at_once(db):
    todos, heard = await db.collection("todos"), []
    todos.subscribe(lambda changes: unsubscribe())
    unsubscribe = todos.subscribe(heard.extend)
    await todos.put({"id": 1})
    assert heard == []


async def test_all_collections_are_current_before_any_listener_runs(db):
    a, b, seen = await db.collection("a"), await db.collection("b"), []
    for collection in (a, b):
        collection.subscribe(lambda _: seen.append((len(a), len(b))))
    async with localsync.connect("app") as other:
        await other.transaction(lambda: [other.collection(n).put({"id": 1}) for n in "ab"])
    await db.refresh()
    assert seen == [(1, 1), (1, 1)]


async def test_a_slow_stream_gets_changes_merged_by_key(db):
    todos = await db.collection("todos")
    await todos.put_many([{"id": "kept", "n": 0}, {"id": "reverted", "n": 0}])
    async with todos.changes() as stream:
        for n in range(1, 50):
            todos.update("kept", {"n": n})
            todos.update("reverted", {"n": n % 7})
        todos.insert({"id": "brief"})
        todos.delete("brief")
        [change] = await anext(stream)
    assert (change.key, change.previous["n"], change.row["n"]) == ("kept", 0, 49)


async def test_a_stream_starts_an_idle_collection(db):
    async with localsync.connect("app") as other:
        await other.collection("todos").put({"id": 1})
    async with db.collection("todos").changes(initial=True) as stream:
        assert [change.key for change in await answered(anext(stream))] == [1]


@pytest.mark.parametrize("reason", ["explicit", "delete"])
async def test_a_stream_gives_the_last_changes_and_then_ends_as_its_connection_did(db, reason):
    todos = await db.collection("todos")
    async with todos.changes(committed=True) as stream, todos.live() as live:
        todos.put({"id": 1})
        await (db.close() if reason == "explicit" else localsync.delete_database("app"))
        await db.wait_closed()
        for iterator in (stream, aiter(live)):
            assert len(await anext(iterator)) == 1
            end = await answered(outcome(anext(iterator, "quietly")))
            if reason == "explicit":
                assert end == "quietly"
            else:
                assert isinstance(end, ConnectionClosedError) and end.reason == reason


@pytest.mark.parametrize("news", ["rows", "replacement", "gap in the log"])
async def test_a_pending_write_hides_only_its_own_row(behind, news):
    todos = await behind.db.collection("todos", on_write=(handler := HeldHandler()))
    write, theirs = todos.put({"id": 1, "by": "me"}), [{"id": 1, "by": "them"}, {"id": 2}]
    async with localsync.connect("app", durability="normal") as other:
        rows = other.collection("todos")
        await (rows.replace if news == "replacement" else rows.put_many)(theirs)
        if news == "gap in the log":
            behind.tool.sql.executescript(overflow_the_log("todos"))
        await behind.db.refresh()
        assert dict(todos) == table({"id": 1, "by": "me"}, {"id": 2})
        handler.end(approve=False)
        await asyncio.gather(write, return_exceptions=True)
        assert dict(todos) == table(*theirs)
        behind.gates.open()
