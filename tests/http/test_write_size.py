"""A write that no gateway would take is refused, and any other gets through one."""

import asyncio
import json
import subprocess
import sys
from uuid import UUID

import pytest

import localsync
from localsync import MISSING, InvalidRowError
from tests.gates import answered, outcome
from tests.gateways import over_http
from tests.http.support import MIB
from tests.replication.machines import Wire


def rows(count, mebibytes, letter="x"):
    return [{"id": key, "text": letter * (mebibytes * MIB)} for key in range(count)]


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
async def test_a_write_too_large_to_send_is_refused_at_its_call_and_harms_no_other(fleet, mode):
    machine = await fleet.start(options={"mode": mode})
    todos, large, inner = machine.todos, rows(5, 13), []
    before = todos.insert({"id": "before"})
    with pytest.raises(InvalidRowError, match=r"'todos'.*64 MiB.*smaller writes") as raised:
        todos.put_many(large)
    assert raised.value.store == "todos"
    with pytest.raises(InvalidRowError, match="64 MiB"):
        machine.db.transaction(
            lambda: inner.extend([len(machine.notes), *map(machine.notes.put, large)])
        )
    assert type(await answered(outcome(inner[-1]))) is InvalidRowError
    assert len(machine.notes) == 0
    await before
    await todos.insert({"id": "after"})
    await machine.db.flush()
    await machine.sync()
    assert await todos.export() == [{"id": "after"}, {"id": "before"}]
    assert set(fleet.server.rows["todos"]) == {"after", "before"}


async def test_a_store_that_is_not_replicated_has_no_such_limit(fleet):
    machine = await fleet.start()
    local = await machine.db.collection("local")
    await machine.db.transaction(
        lambda: [local.put_many(rows(5, 1, "[")), machine.todos.put({"id": 1})]
    )
    assert len(local) == 5


async def test_a_write_that_only_the_stored_rows_make_too_large_fails_through_its_await(fleet):
    machine = await fleet.start()
    machine.go_offline()
    for row in rows(5, 1, "["):
        await machine.todos.put(row)
    async with localsync.connect("app") as other:
        todos = await other.collection("todos", mode="on-demand")
        write = other.transaction(lambda: [todos.update(key, {"text": ""}) for key in range(5)])
        beside = todos.insert({"id": "beside"})
        with pytest.raises(InvalidRowError, match="4 million"):  # by the old values that it expects
            await write
        await beside
        assert len((await todos.fetch(0))["text"]) == MIB
    await machine.db.refresh()
    assert machine.replication.status.unsent == 6


async def test_the_write_with_the_most_brackets_that_is_let_in_gets_through_a_gateway(fleet):
    def row(count):
        return {"id": UUID(int=1), "text": "[" * count}

    room = 4_000_000 - 10 - 4  # one for the patch, one for the row, and its key's tag twice
    async with over_http(fleet.server) as http:
        machine = await fleet.start(wire=Wire(http))
        with pytest.raises(InvalidRowError, match="4 million"):
            machine.todos.put(row(room + 1))
        await machine.replication.confirm(machine.todos.put(row(room)))
    assert fleet.server.rows["todos"] == {UUID(int=1): row(room)}


async def test_a_large_write_that_was_rejected_can_be_retried(fleet):
    """With the old values, as a transaction would send them, it would be too large."""
    for row in rows(3, 1, "{"):
        fleet.server.put("todos", row)
    machine = await fleet.start()
    fleet.refuses = lambda mutation: True
    error = await outcome(machine.replication.confirm(machine.todos.put_many(rows(3, 1, "["))))
    machine.go_offline()
    await machine.replication.retry(error.rejection)
    assert (machine.replication.status.unsent, machine.todos[0]["text"][0]) == (1, "[")


async def test_a_row_from_before_that_cannot_be_sent_is_named(fleet, db):
    todos = await db.collection("todos")
    await todos.put_many([{"id": 1}, {"id": 2, "text": "[" * 4_000_000}])
    with pytest.raises(InvalidRowError, match="shrink it") as raised:
        await db.replicate(fleet.server, [todos])
    assert (raised.value.store, raised.value.key) == ("todos", 2)
    await todos.clear()  # which a replicated store would refuse


async def test_an_import_is_one_write_and_has_its_limit(fleet):
    machine = await fleet.start()
    lines = "\n".join(map(json.dumps, rows(4, 1, "["))).encode()
    command = [sys.executable, "-m", "localsync", "import", "app", "todos", "-"]
    result = await asyncio.to_thread(subprocess.run, command, input=lines, capture_output=True)
    assert (result.returncode, b"smaller writes" in result.stderr) == (1, True), result.stderr
    assert b"Traceback" not in result.stderr
    assert (await machine.todos.export(), await machine.replication.unsent()) == ([], [])


async def test_the_largest_write_that_is_let_in_gets_through_a_gateway(fleet):
    """Most of its patches have every part, and keys that grow when they are written."""
    keys = [f'\1"{n}' for n in range(2000)]
    for key in keys:
        fleet.server.put("todos", {"id": key, "a": 1, "b": 1, "n": 1})
    async with over_http(fleet.server) as http:
        machine = await fleet.start(wire=Wire(http), merge={"todos": {"n": "add"}})

        async def write(size):
            def body():
                for key in keys:
                    machine.todos.update(key, {"a": 2, "b": MISSING, "c": 1, "n": 2})
                machine.notes.put_many([*rows(4, 15), {"id": "rest", "text": "x" * size}])

            await machine.replication.confirm(machine.db.transaction(body))

        # Each update is {"a":2,"c":1} less ["b"], {"n":1}, and {"a":1,"b":1} less ["c"].
        updates = sum(100 + len('"todos"') + len(key) + 8 + 21 + 7 + 21 for key in keys)
        puts = 5 * (100 + len('"notes"')) + 4 * (1 + 15 * MIB + 18) + len('"rest"') + 23
        room = 64 * MIB - 1024 - updates - puts
        assert type(await outcome(write(room + 1))) is InvalidRowError
        await write(room)
    assert len(fleet.server.rows["notes"]["rest"]["text"]) == room
