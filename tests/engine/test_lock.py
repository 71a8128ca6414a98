"""The write lock does not wait for an event loop, and long reruns let other writers in."""

import asyncio

import localsync
from localsync._backends.sqlite import committer, handles
from tests.gates import answered, gated, outcome, table


def add_one(row):
    row["n"] += 1


async def test_the_lock_is_given_up_while_the_loop_does_not_come_for_it():
    patience = handles.FIRST_PATIENCE
    assert patience == 0.1
    async with localsync.connect("app", timeout=5) as other:
        theirs = await other.collection("todos")
        await theirs.put({"id": 1, "n": 0})
        async with gated() as (db, gates, tool):
            gates.patch.setattr(handles, "FIRST_PATIENCE", patience)
            await db.collection("other")  # each commit sets the patience anew
            todos = await db.collection("todos", mode="on-demand")
            gates.hold("commit")
            write = todos.update(1, add_one)
            stale = await gates.arrival("commit")
            await stale.run()  # and the loop is not told, as if it were blocked
            gates.let_pass("commit")
            assert await outcome(theirs.update(1, add_one)) == {"id": 1, "n": 1}
            await stale.report()
            assert (
                table(await answered(write)) == tool.raw_table("todos") == table({"id": 1, "n": 2})
            )


async def test_a_loop_that_is_always_late_is_given_twice_as_long_each_time(behind, monkeypatch):
    """This loop takes 0.7 s to come, and each time that the lock is free a tool writes."""
    gates, tool, waits = behind.gates, behind.tool, []
    todos = await behind.db.collection("todos")
    gates.patch.setattr(handles, "FIRST_PATIENCE", 0.1)
    monkeypatch.setattr(handles.Reruns, "begin_within", lambda _, s: waits.append(s) or s > 0.7)
    await todos.put({"id": 1, "n": 0})
    for start in (10, 20):  # the second time it begins afresh
        gates.hold("commit")
        tool.put("todos", {"id": 1, "n": start})
        write = todos.update(1, add_one)
        for late in range(1, 4):
            await (stale := await gates.arrival("commit")).run()
            tool.put("todos", {"id": 1, "n": start + late})
            await stale.report()
        gates.let_pass("commit")
        await gates.find("commit").report()
        assert await answered(write) == {"id": 1, "n": start + 4}
    assert waits == [0.1, 0.2, 0.4, 0.8] * 2


async def test_long_reruns_commit_in_parts_with_the_lock_free_between(behind, mode):
    gates, tool = behind.gates, behind.tool
    todos = await behind.db.collection("todos", mode=mode)
    await todos.put({"id": 1, "n": 0})
    gates.patch.setattr(committer, "RERUN_SECONDS", -1)  # so that each rerun is a long one
    tool.sql.execute("PRAGMA busy_timeout = 0")
    tool.put("todos", {"id": 1, "n": 100})
    gates.hold("commit")
    writes, turns = [todos.update(1, add_one) for _ in range(5)], []
    for write in writes:
        while not write.done():
            await (await gates.arrival("commit")).report()
        turns.append([write.done() for write in writes].count(True))
        tool.put("todos", {"id": 1, "n": tool.raw_table("todos")[1]["n"] + 100})
    assert turns == [1, 2, 3, 4, 5]
    assert [row["n"] for row in await asyncio.gather(*writes)] == [101, 202, 303, 404, 505]
