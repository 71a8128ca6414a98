"""A database that is idle at a fork works on both sides. One in use is refused to the child."""

import pytest

from e2e.blocking.programs import run
from tests.connections.support import lock_files, raw, stored_keys

CHILD_IS_REFUSED = """
def check_refused():
    calls = [lambda: todos.get(1), lambda: todos.put({"id": "child"}), todos.all, db.info]
    calls += [lambda: blocking.connect("app"), lambda: blocking.delete_database("app")]
    for call in calls:
        error = outcome(call)
        if type(error) is not WrongContextError or "fork" not in str(error):
            print(repr(error), file=sys.stderr)
    with blocking.connect("another") as another:
        another.collection("todos").put({"id": "child"})
"""


@pytest.fixture
def path(folder):
    yield folder / "app.sqlite3"
    assert raw(folder / "app.sqlite3", "PRAGMA integrity_check") == [("ok",)]


def test_parent_children_and_grandchildren_share_a_database_that_was_used_before(path, folder):
    output = run("""
        todos.put({"id": 1, "n": 0})
        query, keys = todos.where(F.id == 1), iter(todos)
        next(keys)

        def work():
            for each in [started(query.update, increment) for _ in range(10)]:
                each.result()
            assert list(keys) == []

        def child():
            todos.update(1, increment)
            grandchild = fork(work)
            work()
            assert status(grandchild) == 0

        children = [fork(child) for _ in range(2)]
        work()
        print([status(pid) for pid in children], todos[1]["n"])
    """)
    assert (output, lock_files(folder)) == (["[0, 0] 52"], [])


def test_an_idle_child_holds_up_no_delete_and_its_closing_is_its_own(path):
    output = run("""
        todos.put({"id": 1})
        has_read, may_go_on = os.pipe(), os.pipe()

        def child():
            print(list(todos))
            os.write(has_read[1], b".")
            os.read(may_go_on[0], 1)
            print(list(todos))
            db.close()

        pid = fork(child)
        os.read(has_read[0], 1)
        blocking.delete_database("app", timeout=PATIENCE)
        todos.put({"id": 2})
        os.write(may_go_on[1], b".")
        print(status(pid), todos.put({"id": 3}))
    """)
    assert (output, stored_keys(path)) == (["[1]", "[2]", "0 {'id': 3}"], [2, 3])


def test_a_fork_during_another_threads_transaction_leaves_that_whole_and_locked(path):
    program = """
rival = blocking.connect("app", timeout=0.05).collection("todos")
with transaction_elsewhere(db, lambda: todos.put({"id": 1}), lambda: todos.put({"id": 2})):
    pid = os.fork()
    if pid == 0:
        check_refused()
        os._exit(0)
    print(status(pid), type(outcome(rival.put, {"id": "rival"})).__name__)
rival.put({"id": 3})
print(status(fork(lambda: todos.put({"id": 4}))))
"""
    assert run(CHILD_IS_REFUSED + program) == ["0 LockTimeoutError", "0"]
    assert stored_keys(path) == [1, 2, 3, 4]


@pytest.mark.parametrize("leaves_by", ["sys.exit()", "pass"])
def test_a_child_forked_inside_a_transaction_can_neither_commit_nor_undo_it(path, leaves_by):
    program = f"""
len(todos)
rival = blocking.connect("app", timeout=0.05).collection("todos")
try:
    with db, db.transaction(), db.transaction():
        todos.put({{"id": 1}})
        if (pid := os.fork()) == 0:
            check_refused()
            {leaves_by}
        else:
            print(status(pid), list(rival), type(elsewhere(outcome, rival.clear)).__name__)
            todos.put({{"id": 2}})
except WrongContextError:
    print("the child's commit was refused")
"""
    *child, parent = run(CHILD_IS_REFUSED + program)
    assert child == (["the child's commit was refused"] if leaves_by == "pass" else [])
    assert (parent, stored_keys(path)) == ("0 [] LockTimeoutError", [1, 2])


def test_a_child_that_lives_on_keeps_none_of_its_parents_locks(path):
    output = run("""
        parent_is_done = os.pipe()
        with db.transaction():
            todos.put({"id": 1})
            if (pid := os.fork()) == 0:
                os.read(parent_is_done[0], 1)
                os._exit(0)
        print(blocking.delete_database("app", timeout=PATIENCE), todos.put({"id": 2}))
        os.write(parent_is_done[1], b".")
        status(pid)
    """)
    assert (output, stored_keys(path)) == (["True {'id': 2}"], [2])


def test_a_fork_beside_an_open_asyncio_connection_is_refused_to_the_child(path):
    program = """
import asyncio, localsync

async def main():
    async with localsync.connect("app") as connection:
        theirs = await connection.collection("todos")
        todos.put({"id": 1})
        if (pid := os.fork()) == 0:
            check_refused()
            os._exit(0)
        print(status(pid))
        todos.put({"id": 2})
        await theirs.where(F.id == 2).wait()
        await theirs.put({"id": 3})

asyncio.run(main())
print(status(fork(lambda: todos.put({"id": 4}))))
"""
    assert (run(CHILD_IS_REFUSED + program), stored_keys(path)) == (["0", "0"], [1, 2, 3, 4])


def test_forks_at_any_moment_of_other_threads_work_lose_nothing(path):
    """Each child either works or is refused. It never hangs, and its word is true."""
    [line] = run("""
        import random
        todos.put({"id": 1, "n": 0})
        stop = threading.Event()

        def work(seed):
            draw, count = random.Random(seed), 0
            while not stop.wait(draw.random() * 0.01):  # so that some forks find it idle
                todos.update(1, increment), todos[1], todos.where(F.n > 0).count()
                count += 1
            return count

        todos.where(F.n > 0).count()
        workers, statuses = [started(work, seed) for seed in range(3)], []
        for _ in range(40):
            if (pid := os.fork()) == 0:
                signal.alarm(PATIENCE)
                result = outcome(todos.update, 1, increment)
                os._exit({dict: 0, WrongContextError: 3}.get(type(result), 1))
            statuses.append(status(pid))
        stop.set()
        assert set(statuses) <= {0, 3}, statuses
        print(sum(each.result() for each in workers) + statuses.count(0), todos[1]["n"])
    """)
    acknowledged, stored = line.split()
    assert acknowledged == stored
