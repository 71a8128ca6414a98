"""A lock that is not free, a file that is removed, a stale index and a disk that is full."""

import os
import sqlite3

import pytest

from localsync import ConnectionClosedError, F, LockTimeoutError, StorageError, blocking
from tests.blocking.support import elsewhere, outcome, transaction_elsewhere
from tests.connections.support import behind_the_indexes, foreign_writer, raw, stored_keys


def test_a_write_times_out_behind_another_threads_transaction_and_names_the_process():
    with blocking.connect("app", timeout=0.1) as db:
        todos = db.collection("todos")
        with transaction_elsewhere(db, lambda: todos.put({"id": 1})):
            with pytest.raises(LockTimeoutError, match=f"process {os.getpid()}"):
                todos.put({"id": 2})
            with pytest.raises(LockTimeoutError), db.transaction():
                pytest.fail("the block ran without the lock")
        todos.put({"id": 3})
        assert list(todos) == [1, 3]


def test_a_write_times_out_behind_a_plain_tool_and_keeps_no_lock():
    with blocking.connect("app", timeout=0.1) as db, blocking.connect("app") as other:
        todos = db.collection("todos")
        with foreign_writer(db.path), pytest.raises(LockTimeoutError, match="outside localsync"):
            todos.put({"id": 1})
        elsewhere(other.collection("todos").put, {"id": 2})
        assert list(todos) == [2]


def test_no_write_is_reported_stored_in_a_file_that_was_removed_meanwhile(db, todos):
    with pytest.raises(ConnectionClosedError) as caught, db.transaction():
        todos.put({"id": 1})
        os.remove(db.path)
    assert caught.value.reason == "removed"
    assert list(todos) == []


BIG = {"id": "big", "text": "x" * 500_000}


@pytest.fixture
def small_disk(monkeypatch):
    """To SQLite, a file at its limit of pages is on a full disk."""
    connect = sqlite3.connect

    def limited(*args, **options):
        sql = connect(*args, **options)
        sql.execute("PRAGMA max_page_count = 40").fetchall()
        return sql

    blocking.connect("app").close()
    monkeypatch.setattr(sqlite3, "connect", limited)


def test_a_full_disk_fails_only_the_write_that_does_not_fit(small_disk, db, todos):
    todos.put({"id": 1})
    with pytest.raises(StorageError, match="free space") as caught:
        todos.put(BIG)
    assert caught.value.__cause__.sqlite_errorcode == sqlite3.SQLITE_FULL
    todos.put({"id": 2})
    assert stored_keys(db.path) == [1, 2]


def test_a_transaction_that_ignores_a_full_disk_is_never_stored_in_part(small_disk, db, todos):
    def work():
        with db.transaction():
            todos.put({"id": 1})
            assert type(outcome(todos.put, BIG)) is StorageError
            outcome(todos.put, {"id": 2})

    len(todos)
    error = outcome(work)  # SQLite may undo the statement, or the whole transaction
    assert (type(error), stored_keys(db.path)) in [(type(None), [1, 2]), (StorageError, [])]
    todos.put({"id": 3})
    assert 3 in stored_keys(db.path)


@pytest.fixture
def stale():
    """A collection whose index lacks the entry of its one row."""
    with blocking.connect("app") as db:
        db.collection("todos", indexes=[F.n]).put({"id": 1, "n": 1})
    behind_the_indexes(db.path, """UPDATE todos SET value = '{"id":1,"n":2}'""")
    with blocking.connect("app") as db:
        yield db, db.collection("todos", indexes=[F.n])


def test_a_write_that_meets_a_stale_index_rebuilds_it_and_succeeds(stale):
    db, todos = stale
    assert todos.update(1, {"n": 3}) == {"id": 1, "n": 3}
    if sqlite3.sqlite_version_info >= (3, 32):  # an older one reports nothing, and leaves the entry
        assert raw(db.path, "PRAGMA integrity_check") == [("ok",)]


def test_a_transaction_that_fails_on_one_succeeds_when_run_again(stale):
    db, todos = stale

    def work():
        with db.transaction():
            todos.insert({"id": 2})
            todos.update(1, {"n": 3})

    if error := outcome(work):  # some versions of SQLite get past the entry by themselves
        assert isinstance(error, StorageError)
        assert "run the transaction again" in str(error)
        work()
    assert todos.export() == [{"id": 1, "n": 3}, {"id": 2}]
