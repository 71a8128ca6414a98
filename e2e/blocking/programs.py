"""Whole programs with no event loop, each in a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE = 30

PRELUDE = '''
import os, signal, sys, threading
from localsync import F, WrongContextError, blocking
from tests.blocking.support import *

db = blocking.connect("app", durability="normal")
todos = db.collection("todos")

def fork(function):
    """The child calls the function and exits as a program does. Gives its pid."""
    pid = os.fork()
    if pid == 0:
        function()
        sys.exit(0)
    return pid

def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
'''


@contextmanager
def running(source):
    """It has `db` and `todos` open. It and its children are ended on the way out."""
    # Python 3.12 and later warn of any fork beside a thread.
    command = [sys.executable, "-W", "error", "-W", "ignore:This process:DeprecationWarning"]
    command += ["-u", "-c", PRELUDE + textwrap.dedent(source)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, text=True, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    """Its further lines of output. It must succeed, and complain of nothing."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, ""), errors
    return output.splitlines()


def run(source):
    with running(source) as process:
        return finish(process)
