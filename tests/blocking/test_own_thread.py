"""A call that could only wait for its own thread raises, and harms nothing."""

import asyncio
from dataclasses import dataclass

import pytest

import localsync
from localsync import F, WrongContextError, blocking
from tests.blocking.support import PATIENCE, elsewhere, outcome, started, until
from tests.connections.support import lock_files, stored_keys

REQUESTS = {
    "delete": lambda backup: blocking.delete_database("app", timeout=PATIENCE),
    "restore": lambda backup: blocking.restore_database("app", backup, timeout=PATIENCE),
    "upgrade": lambda backup: blocking.connect("app", version=1, timeout=PATIENCE),
}


@pytest.fixture(autouse=True)
def no_blocking_calls():
    """These tests block an event loop on purpose."""


@pytest.fixture
def backup(db, tmp_path):
    db.backup(tmp_path / "backup")
    return tmp_path / "backup"


@pytest.fixture
def other(db):
    with blocking.connect("app", timeout=PATIENCE) as opened:
        yield opened


def test_a_second_connection_can_read_but_not_write_inside_a_transaction(db, todos, other):
    theirs = other.collection("todos")
    theirs.put({"id": 1})
    with db.transaction():
        todos.put({"id": 2})
        assert list(theirs) == [1]
        with pytest.raises(WrongContextError, match="another `connect`"):
            theirs.put({"id": 3})
        with pytest.raises(WrongContextError), other.transaction():
            pass
    theirs.put({"id": 4})
    assert stored_keys(db.path) == [1, 2, 4]


def test_a_link_to_the_file_is_the_same_database(db, todos, folder):
    (folder / "link.sqlite3").symlink_to(db.path)
    with blocking.connect("link", timeout=PATIENCE) as link, db.transaction():
        assert type(outcome(link.collection("todos").put, {"id": 1})) is WrongContextError
        assert type(outcome(blocking.delete_database, "link", timeout=1)) is WrongContextError


def test_another_database_can_be_written_inside_a_transaction(db):
    with blocking.connect("log") as log, db.transaction():
        log.collection("todos").put({"id": 1})
        assert stored_keys(log.path) == [1]


@pytest.mark.parametrize("request_", REQUESTS)
def test_a_request_inside_a_transaction_is_refused(db, todos, backup, request_):
    with db.transaction():
        todos.put({"id": 1})
        with pytest.raises(WrongContextError, match="this very thread"):
            REQUESTS[request_](backup)
        todos.put({"id": 2})
    assert (list(todos), db.version) == ([1, 2], 0)


def test_an_open_behind_a_delete_that_waits_for_the_transaction_is_refused(db, todos, folder):
    with db.transaction():
        deleting = started(blocking.delete_database, "app")
        until(lambda: lock_files(folder, "marker-"))
        with pytest.raises(WrongContextError):
            blocking.connect("app", timeout=PATIENCE)
    assert deleting.result(PATIENCE)


def test_wait_inside_a_transaction_gives_the_rows_or_is_refused(db, todos):
    with db.transaction():
        with pytest.raises(WrongContextError, match="in vain"):
            todos.wait(PATIENCE)
        todos.put({"id": 1})
        assert todos.wait() == [{"id": 1}]


def test_so_is_a_wait_through_a_second_connection(db, other):
    theirs = other.collection("todos")
    len(theirs)
    with db.transaction():
        assert type(outcome(theirs.wait, 0.2)) is WrongContextError


def test_a_transaction_or_an_edit_cannot_close_its_database(db, todos):
    todos.put({"id": 1})
    with db.transaction(), pytest.raises(RuntimeError, match="cannot close"):
        db.close()
    with pytest.raises(RuntimeError, match="cannot close"):
        todos.update(1, lambda row: db.close())
    assert todos[1] == {"id": 1}


def test_closing_in_the_middle_of_this_threads_read_does_not_wait_for_it():
    """As a signal handler would. It may close the database or be refused."""
    db, tries = blocking.connect("app"), []

    @dataclass
    class Todo:
        id: int

        def __post_init__(self):
            tries.append(outcome(db.close))

    with blocking.connect("app") as other:
        other.collection("todos").put({"id": 1})
    reading = started(db.collection("todos", schema=Todo).where(F.id > 0).all)
    assert reading.result(PATIENCE) == [Todo(1)]
    assert tries[0] is None or isinstance(tries[0], RuntimeError)
    db.close()


def test_an_upgrade_cannot_open_or_use_its_own_database(db, todos):
    errors = []

    def migrate(upgrade):
        errors.extend([outcome(blocking.connect, "app"), outcome(len, todos)])
        errors.append(outcome(blocking.delete_database, "app"))

    elsewhere(blocking.connect, "app", version=1, on_upgrade=migrate).close()
    assert [isinstance(error, RuntimeError) for error in errors] == [True] * 3
    assert (len(todos), db.version) == (0, 1)


def test_an_upgrades_edit_may_read_while_a_unique_rule_is_broken_half_way(db):
    db.collection("seats", unique=["n"]).put_many({"id": n, "n": n} for n in range(1100))

    def shift(upgrade):
        upgrade.transform("seats", lambda row: row.update(n=row["n"] + len(upgrade.stores())))

    with blocking.connect("app", version=1, on_upgrade=shift) as upgraded:
        assert [row["n"] for row in upgraded.collection("seats").export()] == list(range(1, 1101))


def test_a_callback_must_be_a_plain_function(folder):
    async def callback(argument):
        pass

    for on_upgrade in (callback, lambda upgrade: callback(upgrade)):
        with pytest.raises(TypeError, match="plain function"):
            blocking.connect("app", version=1, on_upgrade=on_upgrade)
    with pytest.raises(TypeError, match="plain function"):
        blocking.delete_database("app", on_blocked=callback)
    assert (blocking.list_databases(), lock_files(folder)) == ([], [])


@pytest.mark.parametrize("request_", REQUESTS)
async def test_a_request_is_refused_while_this_threads_loop_has_a_connection(backup, request_):
    async with localsync.connect("app"):
        with pytest.raises(WrongContextError, match="asyncio connection"):
            REQUESTS[request_](backup)
    REQUESTS[request_](backup)


async def test_so_is_reopening_behind_a_delete_that_waits_for_this_threads_loop(todos, folder):
    connection = await localsync.connect("app")
    deleting = started(blocking.delete_database, "app")
    until(lambda: lock_files(folder, "marker-") and len(lock_files(folder, "lease-")) == 1)
    with pytest.raises(WrongContextError):
        len(todos)
    assert await asyncio.wrap_future(deleting)
    await connection.close()
    assert len(todos) == 0


async def test_a_blocking_write_on_the_loop_gets_the_lock_from_that_loops_writes(todos):
    async with localsync.connect("app") as connection:
        theirs = await connection.collection("todos")
        for n in range(3):
            todos.put({"id": n, "n": 1})  # unheard of so far, so that the edit must run again
            write = theirs.update(n, lambda row: row.update(n=row["n"] + 1), default={"n": 0})
            await asyncio.sleep(0)
            todos.put({"id": "beside", "n": n})
            assert (await write)["n"] == 2


async def test_an_asyncio_edit_or_transaction_cannot_make_a_blocking_write(db, todos):
    todos.put({"id": 1})
    async with localsync.connect("app") as connection:
        theirs = await connection.collection("todos")
        with pytest.raises(WrongContextError, match="afterwards"):
            await theirs.update(1, lambda row: todos.put({"id": 2}))
        with pytest.raises(WrongContextError, match="afterwards"):
            await connection.transaction(lambda: todos.put({"id": 2}))
        assert await connection.transaction(lambda: todos[1]) == {"id": 1}
    assert stored_keys(db.path) == [1]
