"""A blocking write to a replicated store queues just what the same asyncio write does."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest

from localsync import MISSING, F, InvalidRowError, blocking
from localsync.replication import MemoryRemote
from tests.blocking.clients import BlockingClient
from tests.blocking.support import Undo, increment, outcome, until

ROWS = [{"id": key, "n": 0, "stock": 5, "text": "old"} for key in (1, 2, 3)]


@dataclass
class Todo:
    id: int
    n: int = 0
    stock: int = 0
    text: str = ""
    newer: str = "default"


def replicate(peer, name="app"):
    """An asyncio program that has loaded `todos` and `notes` from a server, and is now offline."""
    server, db = peer.call(MemoryRemote), peer.connect(name, durability="normal")
    for row in ROWS:
        peer.call(server.put, "todos", row)
    stores = [db.collection(store).real for store in ("todos", "notes")]
    replication = db.replicate(server, stores, merge={"todos": {"stock": "add"}})
    peer.call(replication.sync)
    peer.call(setattr, server, "offline", True)

    def sync():
        peer.call(setattr, server, "offline", False)
        peer.call(replication.sync)

    unsent = partial(peer.call, replication.unsent)
    return SimpleNamespace(server=server, replication=replication, sync=sync, unsent=unsent)


def bare_writes(todos, notes, transact):
    todos.put({"id": 1, "n": 1})
    todos.put_many([{"id": 2, "n": 2}, ROWS[2], {"id": 4}])
    todos.update(3, {"stock": 1, "text": MISSING})
    todos.delete(2)


def checked_writes(todos, notes, transact):
    todos.update(1, increment)
    todos.update(1, lambda row: row.update(stock=3))
    todos.insert({"id": 4, "n": 0})
    todos.update(4, {"n": 1})
    todos.delete(4)
    todos.update(5, {"n": 1}, default={})
    todos.where(F.id <= 2).order_by(F.id.desc()).update({"text": "new"})
    todos.where(F.id == 3).delete()
    todos.update(1, lambda row: notes.put({"id": "from an edit"}) and row.update(n=7))


def writes_of_nothing(todos, notes, transact):
    todos.put(ROWS[0])
    todos.update(1, {"n": 0})
    todos.delete(9, missing_ok=True)
    todos.where(F.id == 9).delete()
    outcome(todos.insert, ROWS[0])
    transact(lambda: todos[1], meta={"why": "looking"})
    transact(lambda: [todos.update(1, {"n": 1}), todos.update(1, {"n": 0})])
    transact(lambda: [todos.insert({"id": 9}), todos.delete(9)])
    todos.delete(1)


def transactions(todos, notes, transact):
    def work():
        todos.update(1, {"n": 1})
        notes.insert({"id": "a"})
        outcome(todos.insert, {"id": 2})
        transact(lambda: todos.update(1, {"stock": 4, "text": "new"}))
        todos.delete(2)
        todos.put({"id": 2, "n": 7})

    transact(work, meta={"user": 7})
    transact(lambda: todos.put({"id": 3, "n": 1}))


def typed_writes(todos, notes, transact):
    todos.put(todos[1])
    todos.update(1, {"n": 1})
    todos.put(Todo(2, 1, 5, "old"))
    transact(lambda: todos.put(Todo(3, 1, 5, "old")))


@pytest.mark.parametrize(
    "story", [bare_writes, checked_writes, writes_of_nothing, transactions, typed_writes]
)
def test_both_clients_queue_the_same_mutations(peer, story):
    ends = []
    for name, client in (("ours", BlockingClient), ("theirs", peer)):
        machine = replicate(peer, name)
        with client.connect(name, durability="normal") as db:
            todos = db.collection("todos", schema=Todo if story is typed_writes else None)
            story(todos, db.collection("notes"), partial(client.transact, db))
        queued = [(each.patches, each.meta, each.version) for each in machine.unsent()]
        machine.sync()
        assert peer.call(machine.replication.rejections) == []
        ends.append((queued, machine.server.rows))
    assert ends[0] == ends[1]
    assert ends[0][0]


def summary(mutation):
    return [(each.store, each.key, each.kind, each.checked) for each in mutation.patches]


def test_a_transaction_is_one_checked_mutation_without_what_was_undone(db, todos, peer):
    machine = replicate(peer)  # after this database was opened
    with db.transaction(meta={"user": 7}):
        with suppress(Undo), db.transaction():
            todos.update(1, {"n": 9})
            todos.delete(2)
            raise Undo
        todos.update(1, {"n": 1})
        db.collection("local").put({"id": 1})
        db.collection("notes").insert({"id": "a"})
    with suppress(Undo), db.transaction():
        todos.delete(3)
        raise Undo
    [mutation] = machine.unsent()
    assert summary(mutation) == [("todos", 1, "update", True), ("notes", "a", "insert", True)]
    assert (mutation.meta, mutation.patches[0].expect) == ({"user": 7}, {"n": 0})

    peer.call(machine.server.put, "todos", ROWS[0] | {"n": 5})
    machine.sync()
    [rejection] = peer.call(machine.replication.rejections)
    assert (rejection.refusal.code, todos[1]["n"]) == ("conflict", 5)


def test_the_leader_sends_a_blocking_write_unasked(db, todos, peer):
    machine = replicate(peer)
    machine.sync()
    todos.update(1, {"n": 1})
    until(lambda: peer.call(lambda: machine.server.rows["todos"][1]["n"]) == 1)


def test_what_the_server_owns_is_refused(db, todos, peer):
    len(todos)
    machine = replicate(peer)
    assert type(outcome(todos.clear)) is ValueError
    assert type(outcome(todos.replace, [{"id": 9}])) is ValueError
    with db.transaction():
        assert type(outcome(todos.clear)) is ValueError
    assert type(outcome(db.collection, "todos", unique=["text"])) is ValueError
    assert type(outcome(db.collection, "notes", expires="until")) is ValueError
    assert (todos.export(), machine.unsent()) == (ROWS, [])


def test_a_write_too_large_to_send_is_refused_and_stores_nothing(db, todos, peer):
    machine = replicate(peer)
    large = [{"id": key, "text": "[" * 2**20} for key in range(10, 15)]
    with pytest.raises(InvalidRowError, match="4 million"):
        todos.put_many(large)
    with pytest.raises(InvalidRowError, match="4 million"), db.transaction():
        for row in large:
            todos.put(row)
    assert (todos.export(), machine.unsent()) == (ROWS, [])


def test_writes_after_a_restore_are_not_taken_for_ones_already_sent(db, todos, peer, tmp_path):
    machine = replicate(peer)
    db.backup(tmp_path / "backup")
    todos.insert({"id": 4})
    machine.sync()
    blocking.restore_database("app", tmp_path / "backup")
    todos.insert({"id": 5})
    again = peer.connect("app")
    stores = [again.collection(store).real for store in ("todos", "notes")]
    peer.call(again.replicate(machine.server, stores).sync)
    assert sorted(machine.server.rows["todos"]) == sorted(todos) == [1, 2, 3, 4, 5]
