"""Runs a till, a gateway or the backend in a process of its own.

A program is a class whose `run` goes on until it is told to calm down, or is killed.
"""

import ctypes
import logging
import signal
import sys
import traceback
from pathlib import Path

from e2e.chaos.history import Recorder

ROOT = str(Path(__file__).parents[2])
PR_SET_PDEATHSIG = 1

BOOT = """
    import sys
    sys.path.insert(0, root)
    from e2e.fleet.programs import prepare
    from e2e.fleet.{module} import {name}
    program = {name}(prepare(history), **arguments)
"""


class Process:
    def __init__(self, tab, record):
        self._tab, self._record = tab, record
        self._was_killed = False
        self.stop, self.resume = tab.stop, tab.resume

    @classmethod
    async def launch(cls, tabs, record, history, name, arguments):
        source = BOOT.format(module=name.lower(), name=name)
        tab = await tabs.start(source, root=ROOT, history=history, arguments=arguments)
        return cls(tab, record)

    def ask(self, method, *values):
        return self._tab.run(f"await program.{method}(*values)", values=values)

    def run(self):
        self.ask("run").add_done_callback(self._report_its_end)

    async def kill(self):
        self._was_killed = True
        await self._tab.kill()

    def _report_its_end(self, running):
        if running.exception() is not None and not self._was_killed:
            why = "".join(traceback.format_exception(running.exception()))
            self._record.add("crash", why=why)


class _CrashOnError(logging.Handler):
    """Outages and rejections are warnings. An error is a listener that raised, or a bug."""

    def __init__(self, record):
        super().__init__(logging.ERROR)
        self._record = record

    def emit(self, entry):
        self._record.add("crash", why=f"{entry.name} logged: {self.format(entry)}")


def prepare(history):
    """In the new process. Gives its recorder."""
    if sys.platform == "linux":  # a stopped process would not notice that the test has died
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    record = Recorder(history, "")
    handlers = [_CrashOnError(record), logging.FileHandler(history.with_name("warnings"))]
    logging.basicConfig(handlers=handlers, format="%(asctime)s %(process)d %(message)s")
    return record
