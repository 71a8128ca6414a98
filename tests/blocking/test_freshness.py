"""Each read goes to the file: it is never stale, and nothing is loaded or kept."""

import itertools
import os
import random
import shutil
import time
import tracemalloc
from collections import Counter
from contextlib import suppress
from uuid import UUID

import pytest

from localsync import F, blocking
from localsync._storage import tables
from tests.blocking.support import Undo, elsewhere, increment, started
from tests.connections.support import foreign_writer, plain_copy, raw, stored_keys

READS = {
    "get": lambda todos: [row for key in (1, 2) if (row := todos.get(key))],
    "values": lambda todos: list(todos.values()),
    "export": lambda todos: todos.export(),
    "query": lambda todos: todos.where(F.n >= 0).order_by(F.id).all(),
}


@pytest.fixture(params=READS)
def read(request, todos):
    """It has been used before, so that whatever could be kept has been."""
    todos.put({"id": 1, "n": 0})
    assert READS[request.param](todos) == READS[request.param](todos) == [{"id": 1, "n": 0}]
    return lambda: READS[request.param](todos)


def test_a_read_sees_what_a_plain_tool_has_just_committed(db, read):
    raw(db.path, """UPDATE todos SET value = '{"id":1,"n":1}'""")
    assert read() == [{"id": 1, "n": 1}]
    raw(db.path, """INSERT INTO todos VALUES (2, '{"id":2,"n":2}')""")
    raw(db.path, "DELETE FROM todos WHERE key = 1")
    assert read() == [{"id": 2, "n": 2}]


def test_a_read_sees_what_a_plain_tool_has_just_restored(db, todos, read, tmp_path):
    plain_copy(db.path, tmp_path / "backup")
    todos.update(1, increment)
    assert read() == [{"id": 1, "n": 1}]
    plain_copy(tmp_path / "backup", db.path)
    assert read() == [{"id": 1, "n": 0}]
    assert todos.update(1, increment) == {"id": 1, "n": 1}


@pytest.mark.parametrize("removed", ["the file", "the folder"])
def test_a_read_never_comes_from_a_removed_file(db, todos, read, folder, removed):
    os.remove(db.path) if removed == "the file" else shutil.rmtree(folder)
    assert read() == []
    todos.put({"id": 2, "n": 2})
    assert stored_keys(db.path) == [2]


def test_a_read_sees_the_database_that_took_a_removed_ones_place(db, read, folder):
    shutil.rmtree(folder)
    with blocking.connect("app") as new:
        new.collection("todos").put({"id": 2, "n": 2})
        assert read() == [{"id": 2, "n": 2}]


def test_a_plain_restore_brings_its_own_key(db, todos, folder):
    todos.put({"id": 1})
    assert todos.get(1) == {"id": 1}
    with blocking.connect("other") as other:
        other.collection("todos", key=("a", "b")).put({"a": 1, "b": 2})
    plain_copy(other.path, db.path)
    assert todos.get((1, 2)) == {"a": 1, "b": 2}
    todos.put({"a": 3, "b": 4})
    assert sorted(todos) == [(1, 2), (3, 4)]


def test_a_store_that_was_made_and_undone_is_not_taken_for_anothers(db, todos):
    with suppress(Undo), db.transaction():
        todos.put({"id": 1})
        raise Undo
    with blocking.connect("app") as other:
        other.collection("notes").put({"id": 2})
    assert (todos.get(1), len(todos), db.info().stores) == (None, 0, {"notes": 1, "todos": 0})


def test_a_collection_takes_the_key_of_a_store_that_is_made_after_it(db, todos):
    with blocking.connect("app") as other:
        other.collection("todos", key="code").put({"code": "a"})
    todos.put({"code": "b"})
    assert sorted(todos) == ["a", "b"]


def test_so_does_the_default_of_its_first_update(db, todos):
    with blocking.connect("app") as other:
        other.collection("todos", key="code").put({"code": "a"})
    assert todos.update("b", increment, default={"n": 0}) == {"code": "b", "n": 1}


def test_rows_that_keep_falling_due_do_not_keep_a_call_from_ending(db, monkeypatch):
    sessions, start = db.collection("sessions", expires="until"), int(time.time()) + 1000
    sessions.put_many({"id": n, "until": start + n} for n in range(1000))
    monkeypatch.setattr(time, "time", itertools.count(start).__next__)  # a second for each look
    assert sessions.get(0) is None
    sessions.put({"id": "new"})
    assert len(stored_keys(db.path, "sessions")) > 950


def test_a_read_does_not_wait_for_a_writer(db, todos, read):
    with foreign_writer(db.path) as tool:
        tool.execute("DELETE FROM todos")
        assert elsewhere(read) == [{"id": 1, "n": 0}]


def test_each_client_sees_the_others_commits(todos, peer):
    theirs = peer.connect("app").collection("todos")
    for n in range(5):
        theirs.put({"id": "theirs", "n": n})
        assert todos["theirs"]["n"] == n
        waiting = started(theirs.where(F.ours == n).wait)
        todos.put({"id": "ours", "ours": n})
        assert elsewhere(waiting.result) == [{"id": "ours", "ours": n}]


def test_asyncio_listeners_hear_a_transaction_whole_and_nothing_that_was_undone(db, todos, peer):
    theirs, heard = peer.connect("app").collection("todos"), []
    theirs.subscribe(lambda changes: heard.append(sorted((c.kind, c.key) for c in changes)))
    with db.transaction():
        todos.put_many([{"id": 1}, {"id": 2}])
        with suppress(Undo), db.transaction():
            todos.put({"id": 3})
            raise Undo
    theirs.query().wait()
    todos.replace([{"id": 1, "n": 1}, {"id": 4}])
    theirs.where(F.id == 4).wait()
    assert heard == [[("insert", 1), ("insert", 2)], [("delete", 2), ("insert", 4), ("update", 1)]]


def test_iteration_gives_each_lasting_row_once_while_others_come_and_go(todos, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK", 3)
    draw = random.Random(0)
    kinds = [lambda n: n - 20, str, lambda n: UUID(int=n), lambda n: f"\0{n}", "é\ud800{}".format]
    keys = [kind(n) for kind in kinds for n in range(40)]
    lasting, passing = keys[::2], keys[1::2]
    todos.put_many({"id": key} for key in keys)
    given = Counter()
    for key, row in todos.items():
        assert row == {"id": key}
        given[key] += 1
        assert given[key] == 1
        if key in passing:  # which may be the last of its page
            todos.delete(key, missing_ok=True)
        todos.delete(draw.choice(passing), missing_ok=True)
        if draw.random() < 0.3:
            todos.put({"id": draw.choice(passing)})
    assert set(lasting) <= set(given)


def test_an_iteration_that_is_left_half_way_holds_nothing(db, todos):
    todos.put_many({"id": n} for n in range(2000))
    rows = iter(todos.values())
    next(rows)
    todos.put({"id": 2000})
    [(is_busy, _, _)] = raw(db.path, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert not is_busy
    assert blocking.delete_database("app", timeout=10)
    assert len(list(rows)) < 1999


SCANS = {
    "one row": lambda todos: todos[7],
    "len": len,
    "iteration": lambda todos: sum(1 for _ in todos.values()),
    "count": lambda todos: todos.where(F.text.length() > 0).count(),
    "a limit": lambda todos: todos.order_by(F.n * -1).limit(3).all(),
}


def test_memory_does_not_grow_with_the_store(db):
    sizes, peaks = {"small": 1500, "large": 6000}, {}
    for name, size in sizes.items():
        db.collection(name).put_many({"id": n, "n": n, "text": "x" * 300} for n in range(size))
    db.collection("small").where(F.n == 0).all()  # which imports what queries need
    for label, scan in SCANS.items():
        for name in sizes:
            tracemalloc.start()
            try:
                with blocking.connect("app") as fresh:
                    scan(fresh.collection(name))
                peaks[label, name] = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
    growth = {label: peaks[label, "large"] - peaks[label, "small"] for label in SCANS}
    assert max(growth.values()) < 400_000, growth  # the further rows' text alone is 1.35 MB
