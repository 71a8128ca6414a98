"""Lets two sides run one workload, taking turns so that only one is ever at work.

The sides are localsync and a peer, or two builds of localsync. A shared machine changes speed from
one second to the next. Turns of a tenth of a second give both the same machine, where whole runs
one after the other do not. The workloads mark the places where their clocks are stopped, with their
connections open; when there is no other side, those marks do nothing.
"""

import multiprocessing
import sys
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.synchronize import Event, Semaphore
from pathlib import Path


@dataclass(frozen=True)
class Side:
    """One side's part in one round. Its processes are each handed a copy."""

    build: Path | None
    """The folder that holds its `localsync` package, unless that is the installed one."""
    my_turn: Semaphore
    other_turn: Semaphore
    one_has_ended: Event

    def begin(self):
        self.my_turn.acquire()

    def give_way(self):
        if not self.one_has_ended.is_set():
            self.other_turn.release()
            self.my_turn.acquire()

    def end(self):
        """After a failure too, so that the other side does not wait for ever."""
        self.one_has_ended.set()
        self.other_turn.release()

    def select_build(self):
        """For a fresh process, before it imports localsync."""
        if self.build is not None:
            sys.path.insert(0, str(self.build))

    def check_build(self):
        """An installed localsync, imported by mistake, would make any two builds look alike."""
        if self.build is None:
            return
        __import__("localsync")
        for name, module in list(sys.modules.items()):
            is_ours = name.partition(".")[0] == "localsync"
            if is_ours and not Path(module.__file__).is_relative_to(self.build):
                raise AssertionError(f"{name} came from {module.__file__}, not from {self.build}")


current_side = ContextVar("current_side", default=None)
"""Set in the thread that runs a side, and in its processes. `None` outside a comparison."""


def sides(first_build=None, second_build=None):
    spawn = multiprocessing.get_context("spawn")
    first, second, ended = spawn.Semaphore(1), spawn.Semaphore(0), spawn.Event()
    return Side(first_build, first, second, ended), Side(second_build, second, first, ended)


def give_way():
    """Let the other side run until it comes to this place too."""
    side = current_side.get()
    if side is not None:
        side.give_way()


@contextmanager
def both_at_once():
    """For a stretch of idleness, in which neither side can disturb the other."""
    give_way()
    side = current_side.get()
    if side is None:
        yield
        return
    side.other_turn.release()
    yield
    side.my_turn.acquire()


def in_blocks(items, size):
    """A sequence in slices, each in a turn of its own. With no other side, it is one slice."""
    if current_side.get() is None:
        yield items
        return
    for start in range(0, len(items), size):
        give_way()
        yield items[start : start + size]
    give_way()
