"""Plays a story in a forked child, which is killed at a chosen step.

A step is the moment before or after a push, a pull, or a commit in SQLite. Each kind is counted by
itself, since threads and tasks interleave them differently in each run. Whatever reaches the chosen
one stops there for good. The child then saves its history, and sends itself SIGKILL.
"""

import asyncio
import itertools
import json
import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path
from random import Random

import localsync.postgres  # noqa: F401  # once, and not in each child
from e2e.replication.stories import SMALL_PAGES, STORIES
from localsync._storage.transaction import WriteTransaction
from tests.replication.histories.events import History
from tests.replication.histories.machine import Machine
from tests.replication.histories.network import Door, Line
from tests.replication.servers import serving


class Killer:
    def __init__(self, door, step, number, path):
        self._door, self._step, self._number, self._path = door, step, number, path
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)

    async def on_call_to_the_remote(self, step):
        if self._is_fatal(step):
            await asyncio.shield(self._die())

    def on_call_in_a_thread(self, frame, event, _):
        """A commit that is refused has its two steps too."""
        if frame.f_code is WriteTransaction.commit.__code__ and event in ("call", "return"):
            self._reach("before a commit" if event == "call" else "after a commit")

    def _reach(self, step):
        if self._is_fatal(step):
            asyncio.run_coroutine_threadsafe(self._die(), self._loop).result()

    def _is_fatal(self, step):
        return step == self._step and next(self._numbers) == self._number

    async def _die(self):
        async with self._door.turn:  # so that the history has the answers to every push
            self._path.write_bytes(pickle.dumps((self._door.history, self._door.pieces)))
            os.kill(os.getpid(), signal.SIGKILL)


async def _play(story, urls, folder, step, number):
    async with serving("scoped", urls) as server:
        door = Door(server, History())
        line = Line(door, Random(0), small_pages=SMALL_PAGES[story])
        killer = Killer(door, step, number, Path(folder, "history"))
        line.on_step = killer.on_call_to_the_remote
        threading.setprofile(killer.on_call_in_a_thread)
        machine = Machine(door.history, Path(folder, "machine"), line, file=1)
        await STORIES[story](door, machine)
        await machine.stop()


def main():
    """Each line of stdin has the arguments of one run, and is answered with its exit status."""
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            signal.alarm(60)  # it must not outlive a test that has given up on it
            try:
                asyncio.run(_play(**json.loads(line)))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    main()
