"""Running the command line as people do: in a process of its own, on pipes or a terminal."""

import asyncio
import json
import os
import pty
import sqlite3
import subprocess
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import closing, suppress
from dataclasses import dataclass


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def failed(self, status, *words):
        """Check that it ended with this status, and with one line that holds these words."""
        assert (self.status, len(self.err.splitlines())) == (status, 1), self.err
        assert self.err.startswith("localsync: ")
        assert all(word in self.err for word in words), self.err


class Cli:
    def __init__(self):
        self._started = []

    async def start(self, *args, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=()):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "localsync", *map(str, args)),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | dict(env),
        )
        self._started.append(process)
        return process

    async def __call__(self, *args, stdin=b"", env=()):
        return await finish(await self.start(*args, stdin=PIPE, env=env), stdin)

    async def ok(self, *args, **options):
        outcome = await self(*args, **options)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome

    async def json(self, *args):
        return json.loads((await self.ok(*args, "--json")).out)

    async def on_terminal(self, *args, typed=b""):
        """Run with a terminal as stdin and stderr. `err` is all that the terminal was sent."""
        ours, theirs = pty.openpty()
        with open(ours, "r+b", buffering=0) as terminal:
            process = await self.start(*args, stdin=theirs, stderr=theirs)
            os.close(theirs)
            terminal.write(typed)
            shown, outcome = await asyncio.gather(
                asyncio.to_thread(_read_terminal, terminal), finish(process)
            )
        return Outcome(outcome.status, outcome.out, shown.decode())

    async def end_all(self):
        for process in self._started:
            if process.returncode is None:
                process.kill()
                await process.communicate()


_IN_TURN = """
import contextlib, io, json, sys

commands, without, setup = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(without))
exec(setup)
from localsync._cli import main

for command in commands:
    sys.argv[1:] = command
    out, err = io.StringIO(), io.StringIO()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main()
    except SystemExit as end:
        print(json.dumps([end.code or 0, out.getvalue(), err.getvalue()]))
"""


def in_one_process(commands, *, without=(), setup=""):
    """For many that end at once, where starting Python would be most of the work.

    The packages in `without` cannot be imported there, and the code in `setup` runs first.
    """
    program = [sys.executable, "-c", _IN_TURN, json.dumps([list(commands), without, setup])]
    lines = subprocess.check_output(program, stdin=DEVNULL).splitlines()
    return [Outcome(*json.loads(line)) for line in lines]


async def finish(process, stdin=None):
    out, err = await process.communicate(stdin)
    return Outcome(process.returncode, (out or b"").decode(), (err or b"").decode())


async def until_said(process, words):
    """Read its stderr up to the line that holds these words, and give all that."""
    said = ""
    while words not in said:
        line = await process.stderr.readline()
        assert line, f"it ended without saying {words!r}: {said}"
        said += line.decode()
    return said


def _read_terminal(terminal):
    shown = b""
    with suppress(OSError):  # Linux reports the far end's closing as an error
        while chunk := terminal.read(4096):
            shown += chunk
    return shown


def plain_sql(path, script):
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(script)


def fill_big(path, count):
    plain_sql(
        path,
        f"""WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {count})
        INSERT INTO big SELECT i, json_object('id', i, 'pad', printf('%040d', i)) FROM n""",
    )
