"""Programs that end without closing, are interrupted, or fork."""

import asyncio
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

import localsync
from tests.connections.support import foreign_writer, lock_files, raw, stored_keys

START = """
import asyncio, os, signal, sys, threading, warnings
import localsync

warnings.filterwarnings("ignore", "This process .* is multi-threaded")
"""


@contextmanager
def program(source):
    command = [sys.executable, "-u", "-W", "error", "-c", START + textwrap.dedent(source)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(source):
    with program(source) as process:
        output, errors = process.communicate(timeout=20)
    assert (process.returncode, errors) == (0, "")
    return output.splitlines()


@pytest.mark.parametrize("ending", ["return", "sys.exit()"])
def test_a_program_that_forgets_to_close_exits_with_its_writes_stored(folder, ending):
    output_of(f"""
        async def main():
            db = await localsync.connect("app")
            for key in range(3):
                db.collection("todos").insert({{"id": key}})
            {ending}

        asyncio.run(main())
    """)
    assert [path.name for path in folder.glob("app*")] == ["app.sqlite3"]
    assert stored_keys(folder / "app.sqlite3") == [0, 1, 2]
    assert lock_files(folder) == []


def test_a_program_that_abandons_its_loop_still_exits(folder):
    with program("""
        async def main():
            db = await localsync.connect("app")
            await db.collection("todos").insert({"id": 1})

        asyncio.new_event_loop().run_until_complete(main())
    """) as process:
        process.communicate(timeout=20)
    assert process.returncode == 0
    assert stored_keys(folder / "app.sqlite3") == [1]


def test_ctrl_c_ends_a_program_in_mid_write_and_keeps_what_it_was_told(folder):
    with program("""
        async def main():
            db = await localsync.connect("app")
            for key in range(10**9):
                await db.collection("todos").insert({"id": key})
                print(key)

        asyncio.run(main())
    """) as process:
        told = [process.stdout.readline() for _ in range(20)]
        process.send_signal(signal.SIGINT)
        told += process.stdout.readlines()
        errors = process.stderr.read()
    assert errors.endswith("KeyboardInterrupt\n")
    stored = stored_keys(folder / "app.sqlite3")
    assert stored in (list(range(len(told))), list(range(len(told) + 1)))
    assert lock_files(folder) == []


def test_ctrl_c_ends_a_program_that_would_wait_for_a_lock_for_ever(folder):
    """One connection is waiting in its closing flush, and the other was never going to close."""
    with program("""
        async def main():
            forgotten = await localsync.connect("app", timeout=None)
            async with localsync.connect("app", timeout=None) as db:
                await db.collection("todos")
                print("open")
                sys.stdin.readline()
                db.collection("todos").insert({"id": 1})
                asyncio.get_running_loop().call_soon(print, "flushing")

        asyncio.run(main())
    """) as process:
        assert process.stdout.readline() == "open\n"
        with foreign_writer(folder / "app.sqlite3"):
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "flushing\n"
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=20)
    assert "LockTimeoutError" in errors and "KeyboardInterrupt" in errors
    assert stored_keys(folder / "app.sqlite3") == []
    assert lock_files(folder) == []


def test_a_forked_child_is_refused_with_the_fix_and_can_use_other_databases(folder):
    lines = output_of("""
        import multiprocessing

        async def child(db, todos):
            for use in (
                lambda: todos[1],
                lambda: todos.insert({"id": "child"}),
                lambda: db.collection("notes"),
                db.refresh,
                db.close,
                lambda: localsync.connect("app"),
                lambda: localsync.delete_database("app"),
            ):
                try:
                    await use()
                except localsync.LocalSyncError as error:
                    print(error)
            async with localsync.connect("closed") as other:
                await other.collection("todos").insert({"id": "child"})

        async def main():
            await (await localsync.connect("closed")).close()
            async with localsync.connect("app") as db:
                todos = await db.collection("todos")
                await todos.insert({"id": 1})
                target = lambda: asyncio.run(child(db, todos))
                process = multiprocessing.get_context("fork").Process(target=target)
                process.start()
                process.join()
                await todos.insert({"id": 2})

        asyncio.run(main())
    """)
    assert len(lines) == 7
    for line in lines:
        assert "connect after the fork" in line
        assert re.search("gunicorn, connect as each worker starts .* leave out --preload", line)
        assert "multiprocessing.set_start_method('spawn')" in line
    assert stored_keys(folder / "app.sqlite3") == [1, 2]
    assert stored_keys(folder / "closed.sqlite3") == ["child"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="a child cannot unwind its parent's loop")
def test_a_child_forked_in_mid_step_exits_normally_and_harms_nothing(folder):
    lines = output_of("""
        import logging, selectors
        from localsync._backends.sqlite.worker import Worker

        async def main():
            async with localsync.connect("app") as db:
                todos = await db.collection("todos")
                await todos.insert({"id": 1})
                go, start = threading.Event(), Worker.start
                Worker.start = lambda w, *a, **kw: w.run_unheard(go.wait) or start(w, *a, **kw)
                write = todos.insert({"id": 2})
                tasks = [asyncio.create_task(call) for call in (db.info(), localsync.connect("b"))]
                await asyncio.sleep(0)
                Worker.start = start
                if not (pid := os.fork()):
                    signal.alarm(10)
                    logging.disable()  # the connect that it inherited fails, and asyncio says so
                    sys.exit()
                print(os.waitpid(pid, 0)[1])
                go.set()
                await asyncio.gather(write, *tasks)
                await todos.insert({"id": 3})
                print(db.close_reason)

        # An epoll is shared with the child, whose asyncio would empty it on the way out.
        new_loop = lambda: asyncio.SelectorEventLoop(selectors.PollSelector())
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(main())
    """)
    assert lines == ["0", "None"]
    assert stored_keys(folder / "app.sqlite3") == [1, 2, 3]
    assert raw(folder / "app.sqlite3", "PRAGMA integrity_check") == [("ok",)]


def test_a_daemon_that_goes_on_with_its_dead_parents_loop_can_use_another_database(folder):
    lines = output_of("""
        async def put(name):
            db = await localsync.connect(name)
            return db, await db.collection("todos").put({"id": name})

        loop = asyncio.new_event_loop()
        loop.run_until_complete(put("parent"))
        until_gone, held = os.pipe()
        if os.fork():
            os._exit(0)
        signal.alarm(10)
        os.close(held)
        os.read(until_gone, 1)
        db, row = loop.run_until_complete(put("child"))
        print(row)
        os._exit(0)
    """)
    assert lines == ["{'id': 'child'}"]
    assert stored_keys(folder / "child.sqlite3") == ["child"]


def test_a_child_that_goes_on_with_its_parents_loop_hears_each_socket_that_it_opens():
    lines = output_of("""
        import socket

        async def hear_sockets():
            pairs = [socket.socketpair() for _ in range(10)]
            for ours, theirs in pairs:
                heard = asyncio.Event()
                loop.add_reader(ours, heard.set)
                theirs.send(b".")
                await heard.wait()
                loop.remove_reader(ours)
            print(len(pairs))
            os._exit(0)

        loop = asyncio.new_event_loop()
        db = loop.run_until_complete(asyncio.ensure_future(localsync.connect("app"), loop=loop))
        if not (pid := os.fork()):
            signal.alarm(10)
            loop.run_until_complete(hear_sockets())
        print(os.waitpid(pid, 0)[1])
        os._exit(0)
    """)
    assert lines == ["10", "0"]


def test_a_forked_child_does_not_keep_its_dead_parents_locks():
    with program("""
        async def main():
            await localsync.connect("app")
            if not os.fork():
                print("forked")
                sys.stdin.read()
            os._exit(0)

        asyncio.run(main())
    """) as parent:
        assert parent.stdout.readline() == "forked\n"
        parent.wait()
        assert asyncio.run(localsync.delete_database("app", timeout=0)) is True
