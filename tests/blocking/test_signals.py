"""A signal's handler runs, or raises, at each point of a call at which Python can run one.

Those are the start of a function and the end of a call into C. A profiler stands in for the signal,
so that every point is met, and in every run.
"""

import itertools
import sqlite3
import sys
from contextlib import closing, contextmanager, suppress

import pytest

from localsync import DuplicateKeyError, F, StorageError, WrongContextError, blocking
from localsync._blocking import handle
from tests import seams
from tests.blocking.support import Undo, elsewhere, outcome

STORAGE = ("localsync._blocking", "localsync._storage", "localsync._platform", "localsync._names")
CALLS = {
    "get": lambda db, todos: todos.get(1),
    "len": lambda db, todos: len(todos),
    "put": lambda db, todos: todos.put({"id": 1}),
    "refused insert": lambda db, todos: _refused(todos.insert, {"id": 1}),
    "query": lambda db, todos: todos.where(F.id == 1).all(),
}


def _refused(function, *args):
    with pytest.raises(DuplicateKeyError):
        function(*args)


@contextmanager
def signal_at(point, handler, within="localsync."):
    """Gives a list, which is empty if the block ended before that point."""
    points, reached = itertools.count(), []

    def profile(frame, event, argument):
        # Python drops what is raised as it frees a generator expression.
        is_ours = frame.f_globals["__name__"].startswith(within)
        is_ours &= frame.f_code.co_name != "<genexpr>"
        if is_ours and event in ("call", "c_return") and next(points) == point:
            reached.append(f"{frame.f_code.co_name}, line {frame.f_lineno}")
            handler()

    sys.setprofile(profile)
    try:
        yield reached
    finally:
        sys.setprofile(None)


def stored(db, key):
    with closing(sqlite3.connect(db.path)) as sql:
        return bool(sql.execute("SELECT 1 FROM todos WHERE key = ?", [key]).fetchall())


@pytest.fixture
def db():
    with blocking.connect("app", durability="normal", timeout=5) as opened:
        opened.collection("todos").put({"id": 1})
        yield opened


@pytest.mark.parametrize(
    ("error", "within"),
    # Where rows are coded and computed with, any `Exception` is taken for a value's.
    [(KeyboardInterrupt, "localsync."), (TimeoutError, STORAGE)],
    ids=["Ctrl-C", "alarm"],
)
@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_call_raises_the_interrupt_and_keeps_nothing(db, todos, name, error, within):
    def interrupt():
        raise error

    with blocking.connect("app", durability="normal", timeout=5) as other:
        for point in itertools.count():
            CALLS[name](db, todos)  # so that the next goes the usual way
            raised = None
            with signal_at(point, interrupt, within) as reached:
                try:
                    CALLS[name](db, todos)
                except BaseException as caught:
                    raised = caught  # whose frames live on, as in an `except` block
            if not reached:
                break
            assert type(raised) is error, reached
            elsewhere(other.collection("todos").put, {"id": 2, "point": point})
            assert todos.where(F.id == 2).all() == [todos[2]] == [{"id": 2, "point": point}]
            todos.put({"id": f"after {point}"})
            assert stored(db, f"after {point}"), reached
    assert point > 10
    blocking.delete_database("app", timeout=5)


@pytest.mark.parametrize("name", CALLS)
def test_a_handlers_write_is_stored_or_refused_though_the_handler_then_exits(db, todos, name):
    outcomes = []

    def save_and_exit():
        outcomes.append(outcome(todos.put, {"id": f"saved {point}"}))
        assert todos[1] == {"id": 1}
        sys.exit()

    for point in itertools.count():
        CALLS[name](db, todos)
        with signal_at(point, save_and_exit) as reached, suppress(SystemExit):
            CALLS[name](db, todos)
        if not reached:
            break
        is_refused = isinstance(outcomes[-1], WrongContextError)
        assert is_refused or outcomes[-1] == {"id": f"saved {point}"}, reached
        assert stored(db, f"saved {point}") != is_refused, reached
    refusals = [each for each in outcomes if isinstance(each, WrongContextError)]
    assert bool(refusals) == (name in ("put", "refused insert"))


def test_an_interrupt_inside_a_nested_transaction_undoes_all_of_that(db, todos):
    def interrupt():
        raise KeyboardInterrupt

    for point in itertools.count():
        with suppress(StorageError), db.transaction():  # which may have had to give up as well
            todos.put({"id": "outer"})
            with suppress(KeyboardInterrupt), db.transaction():
                todos.put({"id": "nested"})
                with signal_at(point, interrupt) as reached:
                    todos.put({"id": "interrupted"})
        if not reached:
            break
        assert set(todos) <= {1, "outer"}, reached
    assert point > 10


def test_the_programs_own_exception_costs_no_new_connection(db, todos, monkeypatch):
    def give_up(*_):
        raise Undo

    opened = []
    seams.wrap(monkeypatch, handle.open_connection, lambda real, paths: opened.append(paths))
    with pytest.raises(Undo):
        todos.update(1, give_up)
    with pytest.raises(Undo), db.transaction():
        todos.put({"id": 2})
        todos.update(1, give_up)
    with pytest.raises(Undo), db.transaction():
        give_up()
    assert (opened, list(todos)) == ([], [1])


def test_an_interrupt_inside_a_transaction_undoes_all_of_it(db, todos):
    def interrupt():
        raise KeyboardInterrupt

    for point in itertools.count():
        try:
            with db.transaction():
                todos.put({"id": "first"})
                with signal_at(point, interrupt) as reached:
                    todos.update(1, lambda row: row.update(edited=True))
        except KeyboardInterrupt:
            assert dict(todos) == {1: {"id": 1}}, reached
        else:
            break
    assert not reached and point > 10
