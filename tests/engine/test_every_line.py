"""Ctrl-C at any line that sends a batch or tells of it leaves each write its true outcome."""

import asyncio
import itertools
import sys
from contextlib import closing, contextmanager, suppress

import pytest

import localsync
from localsync._backends.sqlite import committer, follower, mailbox, worker
from localsync._state import dispatch
from localsync._writes import pending, queue, riders
from localsync._writes.queue import WriteQueue
from tests import seams
from tests.gates import PlainTool, answered, gated, outcome


class FaultAtLine:
    """Raises at one of the lines that this thread runs in some modules, counted from 1."""

    def __init__(self, number, kind, *modules):
        self._files = {module.__file__ for module in modules}
        self._number, self._kind = number, kind
        self._lines = itertools.count(1)
        self.place = None

    @contextmanager
    def counting(self):
        outer = sys.gettrace()
        sys.settrace(self._trace)
        try:
            yield
        finally:
            sys.settrace(outer)

    def around(self, real, *args, **options):
        with self.counting():
            return real(*args, **options)

    def _trace(self, frame, event, _):
        if frame.f_code.co_filename not in self._files:
            return None
        if event == "line" and next(self._lines) == self._number:
            self.place = f"{frame.f_code.co_name}, line {frame.f_lineno}"
            raise self._kind(self.place)
        return self._trace


def insert_each(todos, *keys):
    return {key: todos.insert({"id": key, "by": "it"}) for key in keys}


async def told_stored(writes, place):
    ends = await answered(asyncio.gather(*map(outcome, writes.values())), f"after {place}, a write")
    return {key for key, end in zip(writes, ends, strict=True) if isinstance(end, dict)}


def stored(tool):
    return {key for key, row in tool.raw_table("todos").items() if row["by"] == "it"}


@pytest.mark.parametrize("step", [WriteQueue.commit, WriteQueue.withdraw], ids=seams.name_of)
async def test_in_giving_out_the_outcomes(step):
    is_locked_out = step is WriteQueue.withdraw
    for line in itertools.count(1):
        # It meets the same barrier as `KeyboardInterrupt`, and does not end the test's loop.
        fault = FaultAtLine(line, ZeroDivisionError, pending, queue, riders)
        async with gated(f"app{line}", timeout=0.001 if is_locked_out else 30) as (db, gates, tool):
            todos = await db.collection("todos")
            await todos.put({"id": 0, "by": "first"})
            if is_locked_out:
                tool.sql.execute("BEGIN IMMEDIATE")
            seams.wrap(gates.patch, step, fault.around)
            told = await told_stored(insert_each(todos, 1, 2, 3, 0), f"fault {line}")
            tool.sql.rollback()
            assert told == stored(tool) == (set() if is_locked_out else {1, 2, 3}), fault.place
            assert db.close_reason == ("error" if fault.place else None), fault.place
        if fault.place is None:
            break
    assert line > 50


@pytest.mark.parametrize("then", ["closes", "goes on"])
@pytest.mark.parametrize("is_stale", [False, True], ids=["current", "stale"])
def test_on_the_way_to_the_thread_and_back(monkeypatch, no_blocking_calls, then, is_stale):
    async def open_database(name):
        db = await localsync.connect(name, durability="normal")
        return db, await db.collection("todos")

    async def write():
        writes.update(insert_each(todos, 1, 2))
        with fault.counting():
            await asyncio.wait([asyncio.ensure_future(outcome(writes[2]))])

    async def finish():
        if then == "goes on":
            db._backend.handles.bell.wake()  # for the look that comes each second
            with suppress(localsync.ConnectionClosedError):
                writes.update(insert_each(todos, 3))
            await told_stored(writes, fault.place)
        await answered(db.close(), f"after {fault.place}, close()")
        return await told_stored(writes, fault.place)

    no_blocking_calls.deactivate()
    monkeypatch.setattr(follower, "_LOOK_EVERY", 3600)
    for line in itertools.count(1):
        fault, writes = FaultAtLine(line, KeyboardInterrupt, committer, mailbox, worker), {}
        # One that comes just as a `with` is left skips its exit, which must not spoil other tests.
        monkeypatch.setattr(dispatch.this_thread, "dispatcher", dispatch.Dispatcher())
        with closing(asyncio.new_event_loop()) as loop:
            db, todos = loop.run_until_complete(open_database(f"app{line}"))
            with closing(PlainTool(db.path)) as tool:
                if is_stale:
                    tool.put("todos", {"id": 1, "by": "a tool"})
                writing = loop.create_task(write())
                with suppress(KeyboardInterrupt):
                    loop.run_until_complete(writing)
                assert loop.run_until_complete(finish()) == stored(tool), fault.place
                loop.run_until_complete(writing)
        if fault.place is None:
            break
    assert line > 50
