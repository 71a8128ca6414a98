"""Real processes that stand in for browser tabs, each driven over its pipes."""

import asyncio
import itertools
import os
import pickle
import signal
import sys
import textwrap
from contextlib import suppress
from pathlib import Path


class TabEnded(Exception):
    """The process ended before it answered."""


class Tab:
    """Code sent to a tab shares one namespace, with `asyncio`, `localsync`, `F` and `note`."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.seen = []
        """Every value that the tab passed to `note`, in order."""
        self._numbers = itertools.count()
        self._answers = {}
        self._news = asyncio.Event()
        self._reader = asyncio.create_task(self._read())

    def run(self, source, **values):
        """Start some Python now, with `values` bound. The future gives its last expression."""
        number = next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        request = pickle.dumps((number, textwrap.dedent(source), values))
        if self._reader.done():
            answer.set_exception(TabEnded(self.pid))
        else:
            self.process.stdin.write(request.hex().encode() + b"\n")
        return answer

    async def until(self, condition):
        """Wait until `condition(seen)` holds."""
        while not condition(self.seen):
            if self._reader.done():
                raise TabEnded(self.pid)
            self._news.clear()
            await self._news.wait()

    def send_signal(self, number):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def stop(self):
        self.send_signal(signal.SIGSTOP)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    async def kill(self):
        self.send_signal(signal.SIGKILL)
        await self.leave()

    async def leave(self):
        """Let the tab's program return, without closing anything, and give its exit status."""
        self.process.stdin.close()
        await asyncio.wait([self._reader])
        return await self.process.wait()

    async def _read(self):
        try:
            async for line in self.process.stdout:
                if line.endswith(b"\n"):  # a kill may cut the last one short
                    self._hear(*pickle.loads(bytes.fromhex(line.decode())))
        finally:
            for number in list(self._answers):
                self._hear("error", number, TabEnded(self.pid))
            self._news.set()

    def _hear(self, kind, number, value):
        if kind == "note":
            self.seen.append(value)
            self._news.set()
        elif not (answer := self._answers.pop(number)).done():
            (answer.set_result if kind == "result" else answer.set_exception)(value)
            answer.exception()  # a test need not await a tab that it kills


class Tabs:
    """Starts tabs, and ends every one of them on the way out."""

    def __init__(self, python=sys.executable):
        self._python = python
        self._started = []

    async def start(self, source="None", **values):
        """A new tab that has run `source`."""
        program, pipe = Path(__file__).with_name("tab.py"), asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            self._python, str(program), stdin=pipe, stdout=pipe, limit=2**30
        )
        self._started.append(tab := Tab(process))
        await tab.run(source, **values)
        return tab

    async def start_many(self, count, source="None", **values):
        return await asyncio.gather(*(self.start(source, **values) for _ in range(count)))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await asyncio.gather(*(tab.kill() for tab in self._started))
