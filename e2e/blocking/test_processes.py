"""Blocking programs beside other processes, and how they end."""

import os
import signal

import pytest

from e2e.blocking.programs import PATIENCE, finish, run, running
from localsync import F, LockTimeoutError, blocking
from tests.blocking.support import increment
from tests.connections.support import lock_files, stored_keys


@pytest.fixture
def todos():
    with blocking.connect("app", durability="normal") as db:
        yield db.collection("todos")


def test_each_read_sees_what_another_process_has_just_committed(todos):
    program = """
        for line in sys.stdin:
            print(todos.update(1, increment)["n"])
    """
    todos.put({"id": 1, "n": 0})
    with running(program) as other:
        for n in range(2, 102, 2):
            todos.update(1, increment)
            print(file=other.stdin, flush=True)
            assert other.stdout.readline() == f"{n}\n"
            assert (todos[1]["n"], todos.where(F.n == n).count()) == (n, 1)
        finish(other)


def test_a_killed_transaction_stores_nothing_and_frees_the_lock(todos):
    program = """
        with db.transaction():
            todos.put({"id": "killed"})
            print("begun")
            input()
    """
    len(todos)
    with running(program) as other, blocking.connect("app", timeout=0.05) as impatient:
        assert other.stdout.readline() == "begun\n"
        with pytest.raises(LockTimeoutError, match=f"process {other.pid}"):
            impatient.collection("todos").put({"id": "impatient"})
        other.kill()
        todos.put({"id": "next"})
    assert list(todos) == ["next"]


def test_a_waiting_process_holds_up_no_delete_and_hears_of_the_new_databases_row(todos):
    with running("print(len(todos)); print(todos.wait())") as other:
        assert other.stdout.readline() == "0\n"
        assert blocking.delete_database("app", timeout=PATIENCE)
        todos.put({"id": 1})
        assert finish(other) == ["[{'id': 1}]"]


def test_a_program_that_never_closes_exits_and_leaves_only_the_file(folder):
    assert run("print(todos.put({'id': 1}))") == ["{'id': 1}"]
    assert (sorted(os.listdir(folder)), lock_files(folder)) == ([".locks", "app.sqlite3"], [])
    assert stored_keys(folder / "app.sqlite3") == [1]


def test_so_does_one_whose_daemon_threads_are_in_a_transaction_and_a_wait(folder):
    run("""
        todos.put({"id": 1})
        begun = threading.Event()

        def stay():
            with db.transaction():
                todos.put({"id": 2})
                begun.set()
                threading.Event().wait()

        started(stay), started(todos.where(F.id == 3).wait)
        begun.wait()
    """)
    assert stored_keys(folder / "app.sqlite3") == [1]


WHILE_A_WRITE_WAITS = """
from localsync._platform import locks

def pause(wait, seconds, real=locks.Wait.pause):
    locks.Wait.pause = real
    signal.raise_signal(SIGNAL)
    return real(wait, seconds)

len(todos)
locks.Wait.pause = pause
with transaction_elsewhere(blocking.connect("app"), lambda: None):
    try:
        todos.put({"id": "interrupted"})
    except (KeyboardInterrupt, SystemExit) as error:
        print(type(error).__name__)
"""


def test_ctrl_c_ends_a_wait_for_the_lock_and_the_database_works_on(folder):
    after = "todos.put({'id': 'next'}); db.close()"
    assert run(f"SIGNAL = {signal.SIGINT:d}{WHILE_A_WRITE_WAITS}{after}") == ["KeyboardInterrupt"]
    assert stored_keys(folder / "app.sqlite3") == ["next"]


def test_a_signal_handler_may_close_the_database_while_a_write_waits(folder):
    """It may be refused, but it must not wait for the call that it has interrupted."""
    before = """
signal.alarm(PATIENCE)
signal.signal(SIGNAL := signal.SIGTERM, lambda *_: (outcome(db.close), sys.exit()))
"""
    assert run(before + WHILE_A_WRITE_WAITS) == ["SystemExit"]
    assert stored_keys(folder / "app.sqlite3") == []
