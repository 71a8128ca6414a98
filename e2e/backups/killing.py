"""Runs a backup or a restore in a forked child, which is killed at a chosen step.

A step is a call from localsync into SQLite or the system. A copy is one call, so a limit on the
size of files kills the child inside it too, at the write that passes the limit.
"""

import asyncio
import os
import resource
import signal
import sqlite3
import sys
import threading

import localsync

PACKAGE = os.path.dirname(localsync.__file__)
_CHANGES_FILES = {"open", "close", "unlink", "replace", "fsync", "mkdir", "pwrite", "truncate"}
_OF_A_CONNECTION = {"execute", "commit", "rollback", "backup", "close"}


def _is_step(frame, function):
    if not frame.f_code.co_filename.startswith(PACKAGE):
        return False
    if isinstance(getattr(function, "__self__", None), sqlite3.Connection):
        return function.__name__ in _OF_A_CONNECTION
    return function.__module__ == "posix" and function.__name__ in _CHANGES_FILES


def _watch(step, copy, size):
    steps = copies = 0

    def on_call(frame, event, function):
        nonlocal steps, copies
        if event != "c_call" or not _is_step(frame, function):
            return
        steps += 1
        if steps == step:
            os.kill(os.getpid(), signal.SIGKILL)
        if function.__name__ == "backup":
            copies += 1
            if copies == copy:
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    threading.setprofile(on_call)


async def _act(action, path):
    if action == "restore":
        await localsync.restore_database("app", path)
    else:
        async with localsync.connect("app") as db:
            await db.backup(path)


def main():
    """Each line of stdin asks for one run, and is answered with its exit status."""
    action, path = sys.argv[1:]
    for line in sys.stdin:
        step, copy, size = map(int, line.split())
        child = os.fork()
        if child == 0:
            _watch(step, copy, size)
            asyncio.run(_act(action, path))
            os._exit(0)
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    main()
