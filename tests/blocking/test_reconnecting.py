"""An idle database lets go for any request, and its next call opens whatever is there."""

import gc
import os
import threading

import pytest

from localsync import DatabaseNotFoundError, F, UniqueError, VersionError, blocking
from tests.blocking.support import (
    PATIENCE,
    increment,
    outcome,
    started,
    transaction_elsewhere,
    until,
)
from tests.connections.support import lock_files, plain_copy, raw, stored_keys


def add_one(upgrade):
    upgrade.transform("todos", increment)


def backup_of(tmp_path, rows, *, version=None, **options):
    with blocking.connect("source", version=version) as source:
        source.collection("todos", **options).put_many(rows)
        source.backup(tmp_path / "backup")
    return tmp_path / "backup"


def test_it_goes_on_through_an_upgrade_a_restore_and_a_delete(db, todos, either, tmp_path):
    todos.put({"id": 1, "n": 0})
    query = todos.where(F.n >= 0)
    db.backup(tmp_path / "backup")
    assert outcome(either.restore_database, "app", tmp_path / "backup", timeout=PATIENCE) is None
    assert query.all() == [{"id": 1, "n": 0}]

    either.connect("app", version=2, on_upgrade=add_one).close()
    assert (todos[1], db.version) == ({"id": 1, "n": 1}, 2)
    either.restore_database("app", tmp_path / "backup")
    assert (todos.update(1, {"m": 0}), db.version) == ({"id": 1, "n": 0, "m": 0}, 0)

    assert either.delete_database("app")
    assert either.list_databases() == []  # it waits for its next call
    assert query.all() == []
    assert db.collection("todos") is todos


def test_keys_indexes_and_rules_are_declared_again_by_a_call_on_any_collection(db, todos):
    def definitions():
        return raw(db.path, "SELECT name FROM sqlite_master WHERE tbl_name = 'users' ORDER BY 1")

    users = db.collection("users", key="name", indexes=[F.age], unique=["email"], expires="until")
    users.put({"name": "ann"})
    before = definitions()
    blocking.delete_database("app")
    len(todos)
    assert definitions() == before
    with blocking.connect("app") as other:
        theirs = other.collection("users")
        theirs.put_many([{"name": "ann", "email": "a"}, {"name": "gone", "until": 1}])
        assert type(outcome(theirs.put, {"name": "bob", "email": "a"})) is UniqueError
        assert list(theirs) == ["ann"]


@pytest.mark.parametrize(
    ("option", "error"), [({"key": "n"}, ValueError), ({"unique": ["n"]}, UniqueError)]
)
def test_a_store_that_refuses_its_declaration_harms_no_other(db, tmp_path, option, error):
    todos, notes = db.collection("todos", **option), db.collection("notes")
    todos.put({"id": 1, "n": 1})
    blocking.restore_database("app", backup_of(tmp_path, [{"id": 1, "n": 1}, {"id": 2, "n": 1}]))
    assert notes.put({"id": 1}) == {"id": 1}
    for _ in range(2):
        assert type(outcome(todos.put, {"id": 3, "n": 3})) is error
    blocking.delete_database("app")
    todos.put({"id": 3, "n": 3})
    assert todos.export() == [{"id": 3, "n": 3}]


@pytest.mark.parametrize("by", ["an upgrade", "a plain tool's restore"])
def test_a_version_that_has_become_too_old_is_refused_until_it_fits_again(tmp_path, by):
    with blocking.connect("app", version=1) as db:
        todos = db.collection("todos")
        todos.put({"id": 1})
        assert 1 in todos
        if by == "an upgrade":
            blocking.connect("app", version=2).close()
        else:
            plain_copy(backup_of(tmp_path, [{"id": 1}], version=2), db.path)
        calls = [lambda: todos.get(1), lambda: todos.put({"id": 2}), todos.all, db.info]
        assert [type(outcome(call)) for call in calls] == [VersionError] * 4
        assert stored_keys(db.path) == [1]
        blocking.delete_database("app")
        assert (list(todos), db.version) == ([], 1)


@pytest.mark.parametrize("by", ["a restore", "a plain tool's restore"])
def test_an_older_database_is_upgraded_again_once(tmp_path, by):
    backup = backup_of(tmp_path, [{"id": 1, "n": 0}])
    with blocking.connect("app", version=1, on_upgrade=add_one) as db:
        todos = db.collection("todos")
        assert todos.get(1) is None
        if by == "a restore":
            blocking.restore_database("app", backup)
        else:
            plain_copy(backup, db.path)
        reads = [started(todos.get, 1) for _ in range(4)]
        assert [each.result(PATIENCE) for each in reads] == [{"id": 1, "n": 1}] * 4


def test_without_create_it_does_not_bring_a_deleted_database_back():
    blocking.connect("app").close()
    with blocking.connect("app", create=False) as db:
        todos = db.collection("todos")
        todos.put({"id": 1})
        blocking.delete_database("app")
        assert type(outcome(todos.put, {"id": 2})) is DatabaseNotFoundError
        assert blocking.list_databases() == []
        blocking.connect("app").close()
        assert list(todos) == []


def test_it_reopens_in_the_folder_that_it_was_given_at_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with blocking.connect("app", directory="here") as db:
        blocking.delete_database("app", directory="here")
        monkeypatch.chdir(tmp_path / "here")
        db.collection("todos").put({"id": 1})
    assert stored_keys(tmp_path / "here" / "app.sqlite3") == [1]


def test_a_transaction_under_way_finishes_first_and_a_later_call_waits(db, todos, folder):
    def last():
        todos.put({"id": 2, "n": 0})
        db.collection("notes").put({"id": 3})

    with transaction_elsewhere(db, lambda: todos.put({"id": 1, "n": 0}), last):
        upgrading = started(blocking.connect, "app", version=1, on_upgrade=add_one)
        until(lambda: lock_files(folder, "marker-"))

        def call_until_upgraded():
            while db.version == 0:
                db.info()
            return todos.export()

        later = started(call_until_upgraded)
        until(lambda: len(lock_files(folder, "ticket-")) == 2)
    upgrading.result(PATIENCE).close()
    assert later.result(PATIENCE) == [{"id": 1, "n": 1}, {"id": 2, "n": 1}]
    assert stored_keys(db.path, "notes") == [3]


def test_a_delete_tells_whose_transaction_it_waits_for(db, todos):
    told = []
    with transaction_elsewhere(db, lambda: todos.put({"id": 1})):
        deleting = started(blocking.delete_database, "app", on_blocked=told.append)
        until(lambda: told)
    assert deleting.result(PATIENCE)
    assert [each.pids for each in told] == [(os.getpid(),)]


def test_busy_threads_neither_hold_up_upgrades_nor_notice_them(db, todos):
    todos.put({"id": 1, "n": 0})
    stop = threading.Event()

    def work():
        count = 0
        while not stop.is_set():
            assert todos.update(1, increment)["n"] <= todos[1]["n"]
            count += 1
        return count

    workers = [started(work) for _ in range(3)]
    try:
        for version in range(1, 6):
            blocking.connect("app", version=version, on_upgrade=add_one).close()
            until(lambda new=version: db.version == new or any(w.done() for w in workers))
    finally:
        stop.set()
    assert sum(each.result(PATIENCE) for each in workers) + 5 == todos[1]["n"]


def held(folder):
    threads = {each for each in threading.enumerate() if each.name.startswith("localsync")}
    return threads, set(os.listdir("/dev/fd")), set(lock_files(folder))


@pytest.mark.parametrize("end", ["closed", "dropped"])
def test_a_database_that_is_closed_or_dropped_leaves_nothing(folder, end):
    gc.collect()
    before = held(folder)
    db = blocking.connect("app")
    todos = db.collection("todos")
    for _ in range(2):
        blocking.delete_database("app")
        with db.transaction():
            todos.put({"id": 1})
            assert started(db.info).result(PATIENCE)  # on a second SQLite connection
    assert all(now - then for now, then in zip(held(folder), before, strict=True))

    def is_all_released():
        return all(now <= then for now, then in zip(held(folder), before, strict=True))

    if end == "closed":
        db.close()
        assert is_all_released()
    else:
        del db, todos
        gc.collect()
        until(is_all_released)
    assert sorted(os.listdir(folder)) == [".locks", "app.sqlite3"]


def test_a_query_works_on_when_its_database_is_dropped():
    with blocking.connect("app") as db:
        query = blocking.connect("app").collection("todos").query()
        gc.collect()
        db.collection("todos").put({"id": 1})
    assert query.all() == [{"id": 1}]
    blocking.delete_database("app")  # so that nothing is left open for other tests to count
