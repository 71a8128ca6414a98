"""Any thread may use a blocking database, and a transaction belongs to the one that began it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from localsync import ConnectionClosedError, F, LockTimeoutError, blocking
from tests.blocking.support import (
    PATIENCE,
    Undo,
    elsewhere,
    increment,
    outcome,
    started,
    transaction_elsewhere,
    until,
)
from tests.connections.support import lock_files, raw, stored_keys


def test_no_increment_is_lost(db, todos, peer):
    todos.put({"id": 1, "n": 0})
    theirs = peer.connect("app", durability="normal").collection("todos")

    def read_and_write():
        with db.transaction():
            todos.put({"id": 1, "n": todos[1]["n"] + 1})

    ways = [lambda: todos.update(1, increment), lambda: todos.query().update(increment)]
    ways += [read_and_write, read_and_write, lambda: theirs.update(1, increment)]
    for each in [started(lambda way=way: [way() for _ in range(40)]) for way in ways]:
        each.result(6 * PATIENCE)
    assert todos[1]["n"] == 200


def test_more_threads_than_are_kept_for_can_each_claim_their_own_row(db):
    count = 24
    db.collection("jobs").put_many({"id": n, "owner": None} for n in range(count))
    barrier = threading.Barrier(count)

    def claim(me):
        barrier.wait()
        [job] = db.collection("jobs").where(F.owner == None).limit(1).update({"owner": me})
        return job["id"]

    claims = [started(claim, me) for me in range(count)]
    assert sorted(each.result(PATIENCE) for each in claims) == list(range(count))


def test_other_threads_see_nothing_of_a_transaction_and_their_writes_come_after_it(db, todos):
    todos.put({"id": 1, "n": 1})
    with transaction_elsewhere(db, lambda: todos.put({"id": 2}), lambda: todos.update(1, {"n": 5})):
        assert (todos.get(2), len(todos), list(todos), todos.count()) == (None, 1, [1], 1)
        waiting = started(todos.update, 1, increment)
    assert waiting.result(PATIENCE) == {"id": 1, "n": 6}
    assert list(todos) == [1, 2]


def test_another_threads_write_is_not_undone_with_a_transaction(db, todos):
    len(todos)
    with suppress(Undo), db.transaction():
        todos.put({"id": "undone"})
        theirs = started(todos.put, {"id": "theirs"})
        assert elsewhere(len, todos) == 0
        raise Undo
    theirs.result(PATIENCE)
    assert stored_keys(db.path) == ["theirs"]


def test_a_query_is_one_snapshot_across_stores(db, todos):
    notes, stop = db.collection("notes"), threading.Event()

    def write(n):
        with db.transaction():
            todos.put({"id": 1, "n": n})
            notes.put({"id": 1, "n": n})

    def keep_writing():
        n = 0
        while not stop.is_set():
            write(n := n + 1)

    write(0)
    writing, seen = started(keep_writing), set()
    try:
        while len(seen) < 50 and not writing.done():
            [row] = todos.join(notes, on=F.todos.id == F.notes.id).all()
            assert row["todos"] == row["notes"]
            seen.add(row["todos"]["n"])
    finally:
        stop.set()
        writing.result(PATIENCE)


def test_a_nested_transaction_is_undone_alone_with_any_store_that_it_made(db, todos):
    with db.transaction():
        todos.put({"id": 1})
        with suppress(Undo), db.transaction():
            todos.clear()
            with db.transaction():
                db.collection("notes").put({"id": 2})
            raise Undo
        db.collection("files").put({"id": 3})
        assert (list(todos), list(db.collection("notes"))) == ([1], [])
    assert db.info().stores == {"files": 1, "notes": 0, "todos": 1}


def test_ctrl_c_undoes_a_transaction_and_frees_the_lock(db, todos):
    with pytest.raises(KeyboardInterrupt), db.transaction():
        todos.put({"id": 1})
        raise KeyboardInterrupt
    elsewhere(todos.put, {"id": 2})
    assert stored_keys(db.path) == [2]


def test_a_transaction_that_another_thread_ends_leaves_the_first_thread_usable():
    """A web framework may run the two halves of a generator on different threads of its pool."""
    db = blocking.connect("app")
    todos, transaction = db.collection("todos"), db.transaction()
    with ThreadPoolExecutor(1) as first:
        first.submit(transaction.__enter__).result()
        outcome(transaction.__exit__, None, None, None)
        assert first.submit(outcome, todos.put, {"id": 1}).result() == {"id": 1}
    elsewhere(db.close)
    assert stored_keys(db.path) == [1]


def test_a_backup_inside_a_transaction_has_only_what_is_committed(db, todos, tmp_path):
    todos.put({"id": 1})
    with db.transaction():
        todos.put({"id": 2})
        db.backup(tmp_path / "backup")
    assert stored_keys(tmp_path / "backup") == [1]


# Waiting for rows


@pytest.mark.parametrize("writer", ["this database", "another connection", "a plain tool"])
def test_wait_returns_once_anyone_writes_a_row(db, todos, writer, asleep):
    todos.put({"id": 1})
    waiting = started(todos.where(F.id == 2).wait)
    assert asleep.wait(PATIENCE)
    if writer == "a plain tool":
        raw(db.path, """INSERT INTO todos VALUES (2, '{"id":2}')""")
    elif writer == "another connection":
        with blocking.connect("app") as other:
            other.collection("todos").put({"id": 2})
    else:
        todos.put({"id": 2})
    assert waiting.result(PATIENCE) == [{"id": 2}]


def test_wait_gives_up_at_its_timeout(todos):
    for timeout in (0, 0.02):
        with pytest.raises(TimeoutError, match="'todos' had no rows") as caught:
            todos.wait(timeout)
        assert not isinstance(caught.value, LockTimeoutError)
    assert type(outcome(todos.wait, -1)) is ValueError
    assert type(outcome(todos.wait, "1")) is TypeError
    todos.put({"id": 1})
    assert todos.wait(0) == [{"id": 1}]


def test_wait_goes_on_through_a_delete(todos, asleep):
    waiting = started(todos.wait)
    assert asleep.wait(PATIENCE)
    assert blocking.delete_database("app", timeout=PATIENCE)
    todos.put({"id": 1})
    assert waiting.result(PATIENCE) == [{"id": 1}]


# Closing


def test_closing_ends_another_threads_wait(db, todos, asleep):
    waiting = started(todos.wait)
    assert asleep.wait(PATIENCE)
    db.close()
    assert type(waiting.exception(PATIENCE)) is ConnectionClosedError


def test_closing_refuses_new_calls_and_waits_for_another_threads_transaction(db, todos, folder):
    len(todos)
    with transaction_elsewhere(db, lambda: todos.put({"id": 1}), lambda: todos.put({"id": 2})):
        closing = started(db.close)
        until(lambda: isinstance(outcome(len, todos), ConnectionClosedError))
        assert not closing.done()
    closing.result(PATIENCE)
    assert (stored_keys(db.path), lock_files(folder)) == ([1, 2], [])
