"""A collection as a mapping, its status, and the options that it is opened with."""

import asyncio
from collections.abc import Mapping

import pytest

import localsync
from localsync import ConnectionClosedError, NotReadyError, StorageError
from tests.connections.support import raw, seed
from tests.gates import table

ROWS = [{"id": 2}, {"id": "1"}, {"id": 1, "tags": ["a"]}]


async def test_a_collection_is_a_read_only_mapping_compared_by_identity(db):
    todos, twin = await db.collection("todos"), await db.collection("twin")
    await todos.put_many(ROWS)
    await twin.put_many(ROWS)
    assert isinstance(todos, Mapping)
    assert dict(todos) == dict(todos.items()) == table(*ROWS)
    assert (len(todos), todos.get(3), 1 in todos, True in todos) == (3, None, True, False)
    assert todos != twin and len({todos, twin}) == 2
    with pytest.raises(KeyError, match="todos"):
        todos[3]
    with pytest.raises(TypeError):
        todos[3] = {"id": 3}


async def test_iterating_is_safe_while_it_changes(db):
    todos = await db.collection("todos")
    await todos.put_many(ROWS)
    for key in todos:
        todos.delete(key)
    todos.put_many(ROWS)
    seen = []
    for row in todos.values():
        seen.append(row)
        db.transaction(todos.clear)
    assert table(*seen) == table(*ROWS)


async def test_reading_waits_for_the_first_load():
    await seed(ROWS)
    async with localsync.connect("app") as db:
        todos, statuses = db.collection("todos"), []
        todos.on_status(statuses.append)
        assert (todos.name, todos.status, todos.error) == ("todos", "idle", None)
        for read in (len, list, lambda c: c[1], lambda c: 1 in c, lambda c: c.all()):
            with pytest.raises(NotReadyError, match="await"):
                read(todos)
        assert await todos is todos
        assert statuses == ["loading", "ready"]
        assert dict(todos) == table(*ROWS)


async def test_fetch_sees_pending_writes_and_export_only_committed_rows(behind, mode):
    todos = await behind.db.collection("todos", mode=mode)
    await todos.put_many(ROWS)
    behind.gates.hold("commit")
    todos.put({"id": 3})
    assert (await todos.fetch(3), await todos.fetch(4)) == ({"id": 3}, None)
    assert (todos.is_pending(3), todos.is_pending(1)) == (True, False)
    assert await todos.export() == [ROWS[2], ROWS[0], ROWS[1]]


async def test_a_write_starts_the_load_and_does_not_wait_for_it(behind):
    await seed(ROWS)
    behind.gates.hold("read")
    todos = behind.db.collection("todos")
    assert await todos.update(2, {"n": 1}) == {"id": 2, "n": 1}
    assert todos.status == "loading"
    behind.gates.open()
    assert dict(await todos) == table(*ROWS, {"id": 2, "n": 1})


@pytest.mark.parametrize("recovery", ["preload", "replace"])
async def test_a_failed_load_can_be_retried_or_replaced(behind, recovery):
    path = await seed(ROWS)
    await behind.db.refresh()
    raw(path, "ALTER TABLE todos RENAME TO hidden")
    todos = behind.db.collection("todos")
    with pytest.raises(StorageError):
        await todos
    assert todos.status == "error" and isinstance(todos.error, StorageError)
    raw(path, "ALTER TABLE hidden RENAME TO todos")
    await (todos.preload() if recovery == "preload" else todos.replace(ROWS))
    assert (todos.status, todos.error, dict(todos)) == ("ready", None, table(*ROWS))


async def test_closing_a_collection_settles_its_writes_and_frees_its_rows(db):
    todos = await db.collection("todos")
    write = todos.put({"id": 1})
    await todos.close()
    assert (todos.status, len(todos), await write) == ("closed", 0, {"id": 1})
    with pytest.raises(NotReadyError, match="closed"):
        todos.put({"id": 2})
    again = await db.collection("todos")
    assert again is not todos and list(again) == [1]


async def test_asking_again_gives_the_same_object_unless_an_option_contradicts(db):
    todos = db.collection("todos", key="name", mode="on-demand")
    assert db.collection("todos") is db.collection("todos", key="name") is todos
    for option in ({"key": "id"}, {"mode": "eager"}, {"schema": dict}, {"on_write": print}):
        with pytest.raises(ValueError, match="already open"):
            db.collection("todos", **option)


async def test_a_store_remembers_its_key(db):
    await db.collection("pairs", key=("a", "b")).put({"a": 1, "b": "x"})
    async with localsync.connect("app") as other:
        with pytest.raises(ValueError, match="has the key"):
            other.collection("pairs", key="id")
        assert list(await other.collection("pairs")) == [(1, "x")]


@pytest.mark.parametrize("name", ["_mine", "sqlite_x", "TODOS", "", "a\0"])
async def test_a_reserved_or_clashing_name_is_refused(db, name):
    await db.collection("todos")
    with pytest.raises(ValueError, match="store"):
        db.collection(name)


@pytest.mark.parametrize("name", ['a"; DROP TABLE x; --', "it's", "日本", "select"])
async def test_an_odd_store_name_is_only_a_name(db, name, mode):
    await db.collection(name, mode=mode, indexes=[localsync.F.n]).put({"id": 1})
    assert (await db.info()).stores == {name: 1}


async def test_a_closed_connections_collection_is_readable_and_serves_nothing_else(db):
    todos = await db.collection("todos")
    await todos.put_many(ROWS)
    await db.close()
    assert (todos.status, dict(todos), todos.count()) == ("error", table(*ROWS), 3)
    for use in (todos.preload, todos.export, lambda: todos.fetch(1), todos.clear):
        with pytest.raises(ConnectionClosedError):
            await use()


async def test_closing_a_collection_as_it_starts_is_no_error(db):
    todos, statuses = db.collection("todos"), []
    todos.on_status(statuses.append)
    todos.put({"id": 1})
    await todos.close()
    assert statuses == ["loading", "closed"]


async def test_a_fetch_that_a_close_overtakes_does_not_deny_the_row(behind):
    todos = await behind.db.collection("todos", mode="on-demand")
    await todos.put({"id": 1})
    behind.gates.hold("read")
    fetching = asyncio.create_task(todos.fetch(1))
    await behind.gates.arrival("read")
    await todos.close()
    behind.gates.open()
    with pytest.raises(NotReadyError):
        await fetching
