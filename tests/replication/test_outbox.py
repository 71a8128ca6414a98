"""Every write to a replicated store is queued in its own commit, and nothing gets past that."""

import asyncio
import sqlite3
import subprocess
import sys
from dataclasses import dataclass

import pytest

import localsync
from localsync.replication import MemoryRemote, Page
from tests.connections.support import plain_copy, raw, seed
from tests.gates import PlainTool, answered, gated, raised
from tests.replication.machines import Wire, history


async def test_a_connection_that_never_replicates_queues_its_writes(fleet):
    async with localsync.connect("app") as early:
        todos = await early.collection("todos")
        till = await fleet.start()
        await todos.insert({"id": 1})
    async with localsync.connect("app") as late:
        await late.collection("todos").insert({"id": 2})
    await till.sync()
    assert fleet.server.rows == {"todos": {1: {"id": 1}, 2: {"id": 2}}}
    assert len({mutation.writer for mutation in till.wire.sent}) == 2


@pytest.mark.parametrize("first", ["the first store", "a further store"])
async def test_so_does_one_that_has_not_heard_that_the_store_is_replicated(fleet, mode, first):
    async with gated() as (db, gates, _):
        todos = await db.collection("todos", mode=mode)
        if first == "a further store":
            await (await db.replicate(fleet.server, [db.collection("notes")])).close()
        gates.hold("catch-up")
        till = await fleet.start()
        await asyncio.gather(todos.insert({"id": 1}), todos.update(1, {"n": 1}))
        await till.sync()
    assert fleet.server.rows == {"todos": {1: {"id": 1, "n": 1}}}


@pytest.mark.parametrize("in_a_transaction", [False, True])
async def test_such_a_connection_cannot_clear_it_either(fleet, in_a_transaction):
    await seed()
    async with gated() as (db, gates, _):
        todos = await db.collection("todos")
        gates.hold("catch-up")
        till = await fleet.start()
        clearing = db.transaction(todos.clear) if in_a_transaction else todos.clear()
        with pytest.raises(ValueError, match="'todos' is replicated, so it cannot be cleared"):
            await clearing
        await till.sync()
    assert dict(till.todos) == fleet.server.rows["todos"] == {1: {"id": 1}}


async def test_writes_that_share_a_commit_are_mutations_of_their_own_in_its_order(fleet):
    till = await fleet.start()
    till.go_offline()
    await asyncio.gather(*(till.todos.insert({"id": n}) for n in range(300)))
    assert till.replication.status.unsent == 300
    await till.sync()
    assert [[p.key for p in each.patches] for each in till.wire.sent] == [[n] for n in range(300)]


async def test_so_are_those_that_cancel_out_and_the_leader_hears_of_them(fleet):
    await fleet.start()
    other = await fleet.start()
    other.todos.insert({"id": 1})
    await answered(other.replication.confirm(other.todos.delete(1)))
    assert other.replication.status.unsent == 0


async def test_a_write_that_storage_refuses_leaves_no_mutation(fleet):
    till = await fleet.start()
    till.go_offline()
    tool = PlainTool(till.db.path)
    tool.abort_writes("todos", when="new.key = 2", events=["insert"])
    tool.close()
    writes = [till.todos.insert({"id": n}) for n in (1, 2, 3)]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(outcomes[1], localsync.StorageError)
    assert [patches[0].key for patches in await till.unsent_patches()] == [1, 3]


async def test_a_write_whose_mutation_cannot_be_queued_is_not_stored(fleet):
    till = await fleet.start()
    tool = PlainTool(till.db.path)
    tool.abort_writes("_localsync_patches", events=["insert"])
    tool.close()
    with pytest.raises(localsync.StorageError):
        await till.todos.insert({"id": 1})
    assert (raw(till.db.path, "SELECT * FROM todos"), till.replication.status.unsent) == ([], 0)


async def test_rows_from_before_are_inserts_of_their_own(fleet):
    await seed([{"id": n, "text": "mine"} for n in (3, 1, 2)])
    fleet.server.put("todos", {"id": 1, "text": "theirs"})
    till = await fleet.start()
    sent = [[(p.kind, p.key) for p in each.patches] for each in till.wire.sent]
    assert sent == [[("insert", 3)], [("insert", 1)], [("insert", 2)]]
    assert [till.todos[n]["text"] for n in (1, 2, 3)] == ["theirs", "mine", "mine"]
    [rejection] = await till.replication.rejections()
    assert rejection.rows == {"todos": {1: {"id": 1, "text": "mine"}}}


@pytest.mark.parametrize("text", ["not JSON", "{}", '{"id":3}'])
async def test_a_damaged_row_from_before_is_refused_and_nothing_changes(fleet, text):
    path = await seed()
    raw(path, "INSERT INTO todos VALUES (2, ?)", text)
    with pytest.raises(localsync.InvalidRowError, match="store 'todos'"):
        await fleet.start()
    assert raw(path, "PRAGMA user_version") == [(1,)]
    assert raw(path, "SELECT count(*) FROM todos") == [(2,)]


async def test_a_store_stays_replicated_and_its_queue_outlasts_the_connection(fleet):
    till = await fleet.start()
    await till.replication.close()
    await till.todos.insert({"id": 1})
    assert (till.replication.status.state, till.replication.status.unsent) == ("stopped", 1)
    await till.db.close()
    async with localsync.connect("app") as db, db.replicate(fleet.server, []) as replication:
        await answered(replication.sync())
    assert fleet.server.rows == {"todos": {1: {"id": 1}}}


# Exactly once


async def add_one(machine):
    await machine.todos.update(1, lambda row: row.update(n=row["n"] + 1))


@pytest.fixture
async def counter(fleet):
    fleet.server.put("todos", {"id": 1, "n": 0})
    machine = await fleet.start(merge={"todos": {"n": "add"}})
    machine.go_offline()
    await add_one(machine)
    return machine


async def test_a_copied_file_sends_its_old_writes_once_and_its_new_ones_too(fleet, counter, folder):
    await counter.db.backup(folder / "copy.sqlite3")
    await add_one(counter)
    await counter.sync()
    copy = await fleet.start("copy", loaded=False)
    await add_one(copy)
    await copy.sync()
    assert fleet.server.rows["todos"][1] == copy.todos[1] == {"id": 1, "n": 3}


async def test_a_write_that_a_copy_pushes_during_a_pull_does_not_show_twice(fleet, folder):
    fleet.server.put("todos", {"id": 1, "n": 0})
    till = await fleet.start(merge={"todos": {"n": "add"}})
    seen, pulls = history(till.todos, 1, "n"), len(till.wire.pulls)
    till.wire.hold("pull")
    fleet.server.put("notes", {"id": 1})
    await till.wire.until(lambda: len(till.wire.pulls) > pulls)
    await add_one(till)
    await till.db.backup(folder / "copy.sqlite3")
    await fleet.start("copy")
    await till.sync()
    assert seen == [1]


async def test_a_restored_file_sends_each_write_once(fleet, counter, tmp_path):
    await counter.db.backup(tmp_path / "backup")
    await add_one(counter)
    await counter.sync()
    await localsync.restore_database("app", tmp_path / "backup")
    restored = await fleet.start(loaded=False)
    await add_one(restored)
    await restored.sync()
    assert fleet.server.rows["todos"][1] == restored.todos[1] == {"id": 1, "n": 3}


async def test_and_one_that_a_tool_restores_under_the_running_program(fleet, counter, tmp_path):
    plain_copy(counter.db.path, tmp_path / "backup")
    await add_one(counter)
    await counter.sync()
    plain_copy(tmp_path / "backup", counter.db.path)
    await add_one(counter)
    await counter.sync()
    assert fleet.server.rows["todos"][1] == counter.todos[1] == {"id": 1, "n": 3}


async def test_a_write_that_such_a_restore_wiped_out_is_not_confirmed(counter, tmp_path):
    plain_copy(counter.db.path, tmp_path / "backup")
    write, repeat = counter.notes.put({"id": 1}), counter.notes.put({"id": 1})
    await repeat
    plain_copy(tmp_path / "backup", counter.db.path)
    await add_one(counter)
    await counter.sync()
    for each in (write, repeat):
        with pytest.raises(localsync.StorageError, match="not known whether the server has it"):
            await counter.replication.confirm(each)


@pytest.mark.parametrize("when", ["before", "after"])
async def test_but_a_tools_harmless_change_hides_no_outcome(counter, when):
    write = counter.notes.put({"id": 1})
    await write
    if when == "before":
        raw(counter.db.path, "VACUUM")
    await counter.sync()
    raw(counter.db.path, "ANALYZE")
    await answered(counter.replication.confirm(write))
    assert counter.replication.status.unsent == 0


async def test_a_restore_from_before_replication_closes_the_connection(fleet, tmp_path):
    plain_copy(await seed(), tmp_path / "backup")
    till = await fleet.start()
    plain_copy(tmp_path / "backup", till.db.path)
    assert await answered(till.db.wait_closed()) == "restore"


async def test_a_dump_restores_with_its_outbox(fleet, counter, tmp_path):
    old, new = sqlite3.connect(counter.db.path), sqlite3.connect(tmp_path / "rebuilt")
    new.executescript("\n".join(old.iterdump()))
    old.close()
    new.close()
    await localsync.restore_database("other", tmp_path / "rebuilt")
    other = await fleet.start("other")
    assert (other.todos[1]["n"], raw(other.db.path, "PRAGMA user_version")) == (1, [(2,)])


# The server owns the store


async def test_clear_and_replace_are_refused(fleet):
    fleet.server.put("todos", {"id": 1})
    till = await fleet.start()
    for write in (till.todos.clear, lambda: till.todos.replace([{"id": 2}])):
        with pytest.raises(ValueError, match="'todos' is replicated"):
            write()
        with pytest.raises(ValueError, match="'todos' is replicated"):
            await till.db.transaction(write)
    await till.db.collection("local").replace([{"id": 2}])
    assert (dict(till.todos), till.replication.status.unsent) == ({1: {"id": 1}}, 0)


@pytest.mark.parametrize(
    "statement",
    ["INSERT INTO todos VALUES (2, '{}')", "UPDATE todos SET value = '{}'", "DELETE FROM todos"],
)
async def test_a_plain_tool_can_read_but_not_write(fleet, statement):
    fleet.server.put("todos", {"id": 1})
    till = await fleet.start()
    await till.db.collection("local")
    assert "this store is replicated" in str(raised(raw, till.db.path, statement))
    raw(till.db.path, statement.replace("todos", "local"))
    assert raw(till.db.path, "SELECT * FROM todos") == [(1, '{"id":1}')]


async def test_a_dropped_guard_is_put_back_and_what_got_past_it_is_undone(fleet):
    till = await fleet.start()
    raw(till.db.path, "DROP TRIGGER _localsync_guard_insert_todos")
    raw(till.db.path, """INSERT INTO todos VALUES (2, '{"id":2}')""")
    await till.sync()
    assert dict(till.todos) == {}
    with pytest.raises(sqlite3.OperationalError):
        raw(till.db.path, "INSERT INTO todos VALUES (2, '{}')")


@pytest.mark.parametrize(
    "step",
    [
        lambda upgrade: upgrade.put_many("todos", [{"id": 2}]),
        lambda upgrade: upgrade.transform("todos", {"a": 1}),
        lambda upgrade: upgrade.rename_store("todos", "tasks"),
    ],
)
async def test_an_upgrade_cannot_change_it(fleet, step):
    await fleet.start()
    with pytest.raises(ValueError, match="'todos' is replicated"):
        await localsync.connect("app", version=1, on_upgrade=step)


async def test_dropping_it_ends_its_replication_once_nothing_is_unsent(fleet):
    async def drop(upgrade):
        await upgrade.put_many("local", [{"id": 1}])
        await upgrade.rename_store("local", "renamed")
        await upgrade.drop_store("todos")

    till = await fleet.start()
    till.go_offline()
    await till.todos.insert({"id": 1})
    with pytest.raises(ValueError, match=r"unsent writes \(1\)"):
        await localsync.connect("app", version=1, on_upgrade=drop)
    await fleet.start()

    wire = Wire(fleet.server)
    async with localsync.connect("app", version=1, on_upgrade=drop) as db:
        await db.collection("todos").replace([{"id": 2}])
        async with db.replicate(wire, []) as replication:
            await answered(replication.sync())
    first = wire.pulls[0]
    assert (first.stores, first.cursor, first.version) == ({"notes": "id"}, None, 1)
    assert fleet.server.rows == {"todos": {1: {"id": 1}}}


async def test_a_pulled_row_that_fails_the_schema_is_damaged_and_stops_nothing(fleet):
    @dataclass
    class Todo:
        id: int
        n: int

    fleet.server.put("todos", {"id": 1, "n": "many"})
    fleet.server.put("todos", {"id": 2, "n": 2})
    till = await fleet.start(options={"schema": Todo})
    with pytest.raises(
        localsync.InvalidRowError, match="mend the schema, or the row on the server"
    ):
        till.todos[1]
    assert till.todos[2] == Todo(2, 2)


async def test_one_that_cannot_be_stored_is_left_out_and_logged(db, caplog):
    class Remote(MemoryRemote):
        pages = iter([[{"id": 1}], [{"id": 1, "v": object()}, {"id": 1.5}, {}, {"id": 2}]])

        async def pull(self, request):
            return Page(rows={"todos": next(self.pages, [])}, cursor="c")

        wait = None

    todos = await db.collection("todos")
    async with db.replicate(Remote(), [todos], poll=1e6) as replication:
        await answered(replication.wait_loaded())
        await answered(replication.sync())
    assert dict(todos) == {2: {"id": 2}}
    assert "left out 3 of the server's rows" in caplog.text


# The format


async def test_only_a_replicated_file_leaves_the_first_format(fleet):
    path = await seed()
    assert raw(path, "PRAGMA user_version") == [(1,)]
    await fleet.start()
    assert raw(path, "PRAGMA user_version") == [(2,)]


def test_a_program_that_does_not_replicate_imports_none_of_it():
    program = """if True:
        import asyncio, sys, localsync
        async def main():
            async with localsync.connect("app") as db:
                await db.collection("todos").put({"id": 1})
        asyncio.run(main())
        print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "localsync._api.database" in modules
    assert [name for name in modules if "replication" in name or "psycopg" in name] == []
