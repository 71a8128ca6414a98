"""Pieces of programs for tabs."""

import os
from pathlib import Path

SUPPORT = f"""
import os, signal, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.connections.support import *
"""

OPEN = f"""{SUPPORT}
db = await localsync.connect("app")
todos = await db.collection("todos")
"""

HOLD_A_WRITE = """
commits = HeldCommits().__enter__()
write = todos.insert({"id": "held"})
await commits.reached.wait()
"""

# A tab that stopped in the middle of a read would keep the WAL from being reused, so this one
# stops itself at a moment when all its threads are idle.
STOP_WHEN_IDLE = """
jobs, run = [], Worker.run
Worker.run = lambda *args, **options: jobs.append(run(*args, **options)) or jobs[-1]
await db.refresh()
await asyncio.sleep(0)
await eventually(lambda: all(job.done() for job in jobs))
Worker.run = run
os.kill(os.getpid(), signal.SIGSTOP)
"""


def is_stopped(tab):
    return os.waitid(os.P_PID, tab.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
