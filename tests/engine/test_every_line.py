"""Ctrl-C can come at any line. At each of those that give out outcomes, every outcome is true."""

import asyncio
import itertools
import sys
from contextlib import contextmanager

import pytest

from localsync._writes import pending, queue, riders
from localsync._writes.queue import WriteQueue
from tests import seams
from tests.gates import answered, gated, outcome

FILES = {module.__file__ for module in (pending, queue, riders)}


class Injected(Exception):
    """It meets the same barrier as `KeyboardInterrupt`, and does not end the test's loop."""


@contextmanager
def fault_at_line(step, number):
    """Raise at that line of a step, counting those that it runs in `FILES`. Gives the faults."""
    lines, raised = itertools.count(1), []

    def trace(frame, event, _):
        if frame.f_code.co_filename not in FILES:
            return None
        if event == "line" and next(lines) == number:
            raised.append(Injected(f"{frame.f_code.co_name}, line {frame.f_lineno}"))
            raise raised[0]
        return trace

    def traced(real, *args, **options):
        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            return real(*args, **options)
        finally:
            sys.settrace(outer)

    with pytest.MonkeyPatch.context() as patch:
        seams.wrap(patch, step, traced)
        yield raised


@pytest.mark.parametrize("step", [WriteQueue.commit, WriteQueue.withdraw], ids=seams.name_of)
async def test_a_write_succeeds_just_if_it_is_stored(step):
    is_locked_out = step is WriteQueue.withdraw
    for line in itertools.count(1):
        async with gated(f"app{line}", timeout=0.001 if is_locked_out else 30) as (db, _, tool):
            todos = await db.collection("todos")
            await todos.put({"id": 0, "by": "first"})
            if is_locked_out:
                tool.sql.execute("BEGIN IMMEDIATE")
            with fault_at_line(step, line) as raised:
                writes = {key: todos.insert({"id": key, "by": "it"}) for key in (1, 2, 3, 0)}
                ends = await answered(asyncio.gather(*map(outcome, writes.values())), raised)
            tool.sql.rollback()
            stored = {key for key, row in tool.raw_table("todos").items() if row["by"] == "it"}
            told = {key for key, end in zip(writes, ends, strict=True) if isinstance(end, dict)}
            assert told == stored == (set() if is_locked_out else {1, 2, 3}), raised
            assert db.close_reason == ("error" if raised else None), raised
        if not raised:
            break
    assert line > 50
