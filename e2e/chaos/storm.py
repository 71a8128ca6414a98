"""Runs six workers and a plain reader, and kills and stops the workers at random.

Two of the workers are blocking programs, with threads and with children that may outlive them.

Usage: python -m e2e.chaos.storm FOLDER SEED KILLS

The seed fixes every choice, though not the timing. This process opens no database while it forks
its children, which is quicker than starting an interpreter for each.
"""

import asyncio
import fcntl
import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path

from e2e.chaos import history, variety
from e2e.chaos.blocking_worker import BlockingWorker
from e2e.chaos.history import WORKERS, Recorder, last_words
from e2e.chaos.workers import PATIENCE, Worker, keep_reading, read_plainly

BLOCKING_SLOTS = range(WORKERS - 2, WORKERS)


class Group:
    """A process group, whose leader kills all of it when the storm ends, however that happens."""

    def __init__(self):
        ended, self._running = os.pipe()
        self._leader = os.fork()
        if not self._leader:
            try:
                os.close(self._running)
                os.read(ended, 1)
                os.killpg(os.getpid(), signal.SIGKILL)
            finally:
                os._exit(0)
        os.setpgid(self._leader, self._leader)
        os.close(ended)

    def join(self):
        os.setpgid(0, self._leader)
        os.close(self._running)

    def end(self):
        os.close(self._running)
        os.waitpid(self._leader, 0)


class Storm:
    def __init__(self, folder, seed):
        self.folder, self.seed, self.draw = folder, seed, random.Random(seed)
        self.history = folder / "history"
        self.record = Recorder(self.history, "storm")
        self.names = itertools.count()
        self.pids = {}
        self.group = Group()

    def run(self, kills):
        for slot in [*range(WORKERS), "reader"]:
            self.start(slot)
        for _ in range(kills):
            self.let_work_happen()
            if self.draw.random() < 0.3:
                self.kill_beside_a_stopped_worker()
            else:
                self.kill(self.draw.randrange(WORKERS))
        self.wait_for_variety()
        (self.folder / "calm").touch()
        self.wait_until(self.all_are_calm, "the workers and their children to calm down")
        (self.folder / "still").touch()
        self.wait_until(self.all_have_ended, "the survivors to finish and converge")
        read_plainly(self.record, self.folder, kind="stored")

    def start(self, slot):
        name = str(next(self.names))
        if pid := os.fork():
            self.pids[slot] = pid
            return
        draw, record = random.Random(f"{self.seed} {name}"), Recorder(self.history, name)
        with last_words(record, self.folder):
            self.group.join()
            if slot == "reader":
                keep_reading(draw, record, self.folder)
            elif slot in BLOCKING_SLOTS:
                BlockingWorker(slot, draw, record, self.folder).run()
            else:
                asyncio.run(Worker(slot, draw, record, self.folder).run())

    def kill(self, slot):
        os.kill(self.pids[slot], signal.SIGKILL)
        os.waitpid(self.pids[slot], 0)
        self.record.add("kill")
        self.start(slot)

    def kill_beside_a_stopped_worker(self):
        stopped = self.draw.randrange(WORKERS)
        os.kill(self.pids[stopped], signal.SIGSTOP)
        self.record.add("stop")
        time.sleep(self.draw.uniform(0, 0.1))
        self.kill(self.draw.choice([stopped, self.draw.randrange(WORKERS)]))
        os.kill(self.pids[stopped], signal.SIGCONT)

    def let_work_happen(self):
        """Pace the kills by the work done, so that a slow machine tests as much as a fast one."""
        operations = self.draw.randint(0, 18)
        with self.history.open("rb") as lines:
            lines.seek(0, os.SEEK_END)

            def enough():
                nonlocal operations
                operations -= sum(b'"life"' in line and b"integrity" not in line for line in lines)
                return operations <= 0

            self.wait_until(enough, "any worker to get something done")
        time.sleep(self.draw.uniform(0, 0.005))

    def wait_for_variety(self):
        """A short storm may lack a rare kind of operation. The test names any that never comes."""
        deadline = time.monotonic() + PATIENCE
        while variety.missing(history.read(self.history)) and time.monotonic() < deadline:
            for _ in range(5):
                self.let_work_happen()

    def all_are_calm(self):
        if len(list(self.folder.glob("calm-*"))) < WORKERS:
            return False
        with (self.folder / "children").open("a") as children:
            try:
                fcntl.flock(children, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def all_have_ended(self):
        self.pids = {s: pid for s, pid in self.pids.items() if not os.waitpid(pid, os.WNOHANG)[0]}
        return not self.pids

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if (self.folder / "crashed").exists():
                sys.exit()
            if time.monotonic() > deadline:
                self.record.add("wedged", why=f"waited {PATIENCE} s for {what}")
                sys.exit()
            time.sleep(0.002)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    storm = Storm(Path(sys.argv[1]), int(sys.argv[2]))
    try:
        storm.run(int(sys.argv[3]))
    finally:
        for pid in storm.pids.values():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        storm.group.end()
