"""What every workload shares: the rows, fresh processes, and the record of a comparison."""

import asyncio
import inspect
import multiprocessing
import random
import resource
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import aiosqlite

from e2e.benchmarks.turns import current_side, give_way, sides

ROWS = 100_000
SECONDS_A_TURN = 0.1
_barrier = None


@dataclass(frozen=True)
class Figure:
    """One round of one comparison. With no `peer`, the target is on our own figure."""

    workload: str
    unit: str
    ours: float
    peer: str | None = None
    theirs: float | None = None
    at_least: float | None = None
    """The target for how many times better than the peer ours is."""
    at_most: float | None = None
    """The target for our cost: as a multiple of the peer's, or by itself."""

    def beside(self, peer, theirs, **target):
        return replace(self, peer=peer, theirs=theirs, **target)

    @property
    def score(self):
        """The number that the target speaks of."""
        if self.theirs is None:
            return self.ours
        if self.unit == "/s" or self.at_most is not None:
            return self.ours / self.theirs
        return self.theirs / self.ours


def row(number):
    """About 130 bytes of JSON."""
    return {
        "id": number,
        "text": f"item number {number}",
        "done": number % 3 == 0,
        "score": number * 7919 % 100_003,
        "user": number % 1000,
        "tags": ["red", "new"],
        "meta": {"owner": "team", "rank": number % 7},
    }


def check(done, expected):
    if done != expected:
        raise AssertionError(f"the work was not done: {done!r:.200} is not {expected!r:.200}")


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="localsync-bench-") as folder:
        yield Path(folder)


@contextmanager
def timed(times):
    """Append the seconds that a block takes."""
    start = time.perf_counter()
    yield
    times.append(time.perf_counter() - start)


@contextmanager
def timed_in_turn(times):
    """For a step that cannot be split: the other side's comes right before or after it."""
    give_way()
    with timed(times):
        yield
    give_way()


def spans(seconds):
    """A time to work for, in parts that are each a turn. With no other side, it is one part.

    Every process of this `together` must go through them.
    """
    if current_side.get() is None:
        yield seconds
        return
    for _ in range(round(seconds / SECONDS_A_TURN)):
        _give_way_together()
        yield SECONDS_A_TURN
    _give_way_together()


def _give_way_together():
    if meet() == 0:
        give_way()
    meet()


def peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, `ru_maxrss` would start at the size of the parent.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _setup(durability):
    return f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = {durability};
        CREATE TABLE IF NOT EXISTS todos (key INTEGER PRIMARY KEY, value TEXT NOT NULL)"""


def open_sqlite(folder, durability="full"):
    sql = sqlite3.connect(folder / "peer.sqlite3", isolation_level=None)
    sql.executescript(_setup(durability))
    return sql


async def open_aiosqlite(folder, durability="full"):
    """In autocommit mode, so that a statement and its commit take one trip to the thread."""
    sql = await aiosqlite.connect(folder / "peer.sqlite3", isolation_level=None)
    await sql.executescript(_setup(durability))
    return sql


def open_diskcache(folder, durability="full"):
    import diskcache  # here, so that it adds nothing to the memory of the other processes

    synchronous = {"full": 2, "normal": 1}[durability]
    return diskcache.Cache(folder / "cache", sqlite_synchronous=synchronous, eviction_policy="none")


def together(*calls):
    """Run each (function, *arguments) in a fresh process, all at once, and give their results."""
    spawn = multiprocessing.get_context("spawn")
    shared = (spawn.Barrier(len(calls)), current_side.get())
    with ProcessPoolExecutor(len(calls), spawn, _adopt, shared, max_tasks_per_child=1) as pool:
        return [job.result() for job in [pool.submit(_call, *call) for call in calls]]


def take_turns(measures, both):
    """The result of each side's `measure(folder)`."""

    def run(measure, side):
        current_side.set(side)
        side.begin()
        try:
            with scratch() as folder:
                return measure(folder)
        finally:
            side.end()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, measures, both))


def beside(ours, theirs):
    """Our result and a peer's, from turns. Which goes first is left to chance."""
    return take_turns([ours, theirs], random.sample(sides(), 2))


def alone(function, *arguments):
    return together((function, *arguments))[0]


def meet(patience=120):
    """Wait for the other processes of this `together`. Each gets a different number, from 0."""
    return _barrier.wait(timeout=patience)


def _adopt(barrier, side):
    """This module must not import localsync, or it would be too late to choose the build."""
    global _barrier
    _barrier = barrier
    if side is not None:
        current_side.set(side)
        side.select_build()


def _call(function, *arguments):
    result = function(*arguments)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    side = current_side.get()
    if side is not None:
        side.check_build()
    return result
