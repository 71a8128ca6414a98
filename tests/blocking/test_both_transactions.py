"""Transactions and queries. Every test runs on both clients."""

import sqlite3
from dataclasses import dataclass
from functools import partial

import pytest

import localsync
from localsync import DuplicateKeyError, F, InvalidRowError, KeyNotFoundError
from tests.blocking.support import Undo, increment, outcome
from tests.connections.support import stored_keys


@pytest.fixture
def db(either):
    with either.connect("app", durability="normal") as opened:
        yield opened


@pytest.fixture
def transact(either, db):
    return partial(either.transact, db)


def test_a_transaction_reads_its_own_writes_and_stores_them_all(db, todos, transact):
    notes = db.collection("notes")
    todos.put_many([{"id": 1, "n": 0}, {"id": 2, "n": 0}])

    def work():
        todos.update(1, increment)
        todos.delete(2)
        notes.put({"id": "a", "todo": 1})
        joined = notes.join(todos, on=F.notes.todo == F.todos.id).select(n=F.todos.n)
        return todos[1], 2 in todos, len(todos), list(notes), joined.all()

    assert transact(work) == ({"id": 1, "n": 1}, False, 1, ["a"], [{"n": 1}])
    assert (stored_keys(db.path), stored_keys(db.path, "notes")) == ([1], ["a"])


@pytest.mark.parametrize("kind", [Undo, FileNotFoundError, sqlite3.OperationalError])
def test_an_exception_undoes_a_write_and_reaches_the_caller_as_it_is(db, todos, transact, kind):
    todos.put({"id": 1})
    notes, error = db.collection("notes"), kind("the program's own")

    def fail(row=None):
        raise error

    def write_and_fail():
        todos.replace([{"id": 2}])
        notes.put({"id": 3})
        fail()

    def rows():
        yield {"id": 4}
        fail()

    assert outcome(transact, write_and_fail) is error
    assert outcome(transact, lambda: transact(write_and_fail)) is error
    assert outcome(todos.update, 1, fail) is error
    assert outcome(todos.query().update, fail) is error
    assert outcome(todos.put_many, rows()) is error
    assert outcome(todos.replace, rows()) is error
    assert (todos.export(), notes.export()) == ([{"id": 1}], [])


def test_a_write_that_fails_inside_can_be_caught_and_leaves_nothing(todos, transact):
    todos.put_many([{"id": 1, "n": 0}, {"id": 2, "n": None}])

    def work():
        todos.put({"id": 3})
        errors = [
            outcome(todos.insert, {"id": 3}),
            outcome(todos.delete, 9),
            outcome(todos.put_many, [{"id": 4}, {"id": None}]),
            outcome(todos.order_by(F.id).update, increment),  # which gets through the first row
        ]
        todos.put({"id": 5})
        return list(map(type, errors))

    assert transact(work) == [DuplicateKeyError, KeyNotFoundError, InvalidRowError, TypeError]
    assert todos.export() == [{"id": 1, "n": 0}, {"id": 2, "n": None}, {"id": 3}, {"id": 5}]


def test_a_nested_transaction_is_stored_only_with_the_outer_one(todos, transact):
    def work(key, fails):
        transact(lambda: todos.put({"id": key}))
        if fails:
            raise Undo

    transact(lambda: work(1, fails=False))
    with pytest.raises(Undo):
        transact(lambda: work(2, fails=True))
    assert todos.export() == [{"id": 1}]


def test_bad_meta_is_refused(todos, transact):
    def put():
        todos.put({"id": 1})

    assert type(outcome(transact, put, meta=["a"])) is TypeError
    assert isinstance(outcome(transact, put, meta={"a": object()}), ValueError)
    nested = outcome(transact, lambda: transact(put, meta={"a": 2}), meta={"a": 1})
    assert type(nested) is ValueError
    assert todos.export() == []


@pytest.fixture
def jobs(db):
    jobs = db.collection("jobs", indexes=[(F.state, F.rank)])
    jobs.put_many({"id": n, "state": "ab"[n % 2], "rank": n * 7 % 10} for n in range(10))
    return jobs


def test_a_query_reads_in_each_way(jobs):
    top = jobs.where(F.state == "a").order_by(F.rank.desc())
    assert [row["rank"] for row in top.all()] == [8, 6, 4, 2, 0]
    assert [row["rank"] for row in top.after(top.first()).limit(2).all()] == [6, 4]
    assert (top.count(), top.offset(4).count(), top.limit(2).count()) == (5, 1, 2)
    assert top.limit(1).wait() == [jobs[4]]
    none = top.where(F.rank > 8)
    assert (none.all(), none.first(), none.count()) == ([], None, 0)
    total = jobs.agg(n=localsync.count(), most=F.rank.max())
    assert (total.all(), total.count()) == ([{"n": 10, "most": 9}], 1)


def test_a_declared_index_is_used(jobs):
    jobs.put_many({"id": n, "state": "c", "rank": n} for n in range(10, 300))
    plan = jobs.where(F.state == "a").order_by(F.rank).limit(2).explain()
    assert "rank" in plan.index
    assert plan.examined < 20
    assert jobs.where(F.other == 1).explain().examined == 300


def test_a_query_writes_the_rows_of_its_result_and_gives_them_in_order(jobs):
    top = jobs.where(F.state == "a").order_by(F.rank.desc()).limit(2)
    assert [(r["rank"], r["state"]) for r in top.update({"state": "z"})] == [(8, "z"), (6, "z")]
    assert [row["rank"] for row in top.delete()] == [4, 2]
    assert [row["state"] for row in jobs.export()] == list("abbzbbzb")
    nothing = jobs.where(F.rank > 9)
    assert (nothing.update({"state": "y"}), nothing.delete()) == ([], [])


def test_a_mistaken_query_is_refused(jobs):
    selected = jobs.select(rank=F.rank)
    assert type(outcome(jobs.where, True)) is TypeError
    assert type(outcome(jobs.order_by, "rank")) is TypeError
    assert type(outcome(jobs.query().after, None)) is ValueError
    assert type(outcome(selected.where, F.state == "a")) is ValueError
    assert type(outcome(selected.update, {"rank": 1})) is ValueError
    assert type(outcome(selected.delete)) is ValueError
    assert len(jobs) == 10


def test_a_query_joins_two_databases(jobs, either):
    with either.connect("other") as other:
        states = other.collection("states")
        states.put({"id": "a", "label": "new"})
        joined = jobs.join(states, on=F.jobs.state == F.states.id)
        assert joined.select(label=F.states.label).all() == [{"label": "new"}] * 5


def test_a_query_on_a_field_that_the_schema_lacks_is_logged(db, caplog):
    @dataclass
    class Note:
        id: int
        title: str

    assert db.collection("notes", schema=Note).where(F.titel == "a").all() == []
    [record] = caplog.records
    assert "titel" in record.message
    assert "title" in record.message
