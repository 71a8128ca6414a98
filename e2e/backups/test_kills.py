"""A kill at each step of a backup and of a restore."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import localsync
from tests.connections.support import contents, raw, seed

OLD = (1, {"todos": [{"id": n, "old": "o" * 200} for n in range(400)]})
NEW = (2, {"todos": [{"id": n, "new": "n" * 200} for n in range(200, 900)]})
GARBAGE = b"garbage" * 999


@contextmanager
def killer(action, path):
    """Gives a function that runs the action, and tells whether it was killed."""
    command = [sys.executable, Path(__file__).with_name("killing.py"), action, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:

        def was_killed(step=0, copy=0, size=0):
            print(step, copy, size, file=run.stdin, flush=True)
            status = int(run.stdout.readline())
            assert status in (0, -signal.SIGKILL, -signal.SIGXFSZ)
            return status != 0

        yield was_killed


def kills(copies):
    """Runs of kills, each to be tried until one comes too late."""
    yield ({"step": step} for step in itertools.count(1))
    for copy in range(1, copies + 1):
        yield ({"copy": copy, "size": size} for size in itertools.count(2000, 20_000))


async def found(path):
    if path.exists() and path.read_bytes() == GARBAGE:
        return "garbage"
    try:
        held = await contents()
    except localsync.DatabaseNotFoundError:
        return "nothing"
    assert raw(path, "PRAGMA integrity_check") == [("ok",)]
    assert held in (OLD, NEW)
    return "old" if held == OLD else "new"


@pytest.mark.parametrize("before", ["old", "nothing", "garbage"])
async def test_a_killed_restore_leaves_the_old_data_or_the_new(folder, tmp_path, before):
    backup = await seed(NEW[1]["todos"], directory=tmp_path / "shelf", version=2)
    start, path = tmp_path / "start", folder / "app.sqlite3"
    start.mkdir()
    if before == "garbage":
        (start / path.name).write_bytes(GARBAGE)
    elif before == "old":  # as a killed program leaves it, with its rows still in the WAL
        async with localsync.connect("app", version=1) as db:
            await db.collection("todos").put_many(OLD[1]["todos"])
            for suffix in ("", "-wal"):
                shutil.copy(f"{path}{suffix}", start)
    with killer("restore", backup) as was_killed:
        for run in kills(copies=1 if before == "garbage" else 2):
            outcomes = []
            for kill in run:
                shutil.rmtree(folder, ignore_errors=True)
                shutil.copytree(start, folder)
                killed = was_killed(**kill)
                outcomes.append(await found(path))
                if outcomes[-1] != "garbage":
                    assert not list(folder.glob(".locks/app/staged*"))
                if not killed:
                    break
            assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [before, "new"]
            assert len(outcomes) > 5


async def test_a_killed_backup_leaves_the_old_file_or_the_new(tmp_path):
    await seed(NEW[1]["todos"], version=2)
    (tmp_path / "shelf").mkdir()
    target = tmp_path / "shelf" / "backup"
    with killer("backup", target) as was_killed:
        for run in kills(copies=1):
            outcomes = []
            for kill in run:
                target.write_bytes(GARBAGE)
                killed = was_killed(**kill)
                outcomes.append("old" if target.read_bytes() == GARBAGE else "new")
                if outcomes[-1] == "new":
                    await localsync.restore_database("copy", target)
                    assert await contents("copy") == NEW
                if not killed:
                    break
            assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["old", "new"]
            assert len(outcomes) > 5
    assert await contents() == NEW
    left = [path.name for path in target.parent.iterdir() if path.stat().st_size]
    assert left == ["backup"], os.listdir(target.parent)
