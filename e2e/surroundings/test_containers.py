"""Places that lack what a desktop has."""

import asyncio
import errno
import os
import stat
import subprocess
import sys

import pytest

import localsync
from localsync._backends.sqlite import follower

# As under `docker run --read-only`. The mounts are those of a namespace of its own.
READ_ONLY = """
mount --bind "$LOCALSYNC_DIR" "$LOCALSYNC_DIR"
for folder in /tmp /var/tmp; do
    mount --rbind $folder $folder
    mount -o remount,bind,ro $folder
done
cd /var/tmp
unset TMPDIR SQLITE_TMPDIR
exec "$@"
"""

LARGE_STATEMENTS = """
import asyncio, os, subprocess, sys, localsync
from localsync import F

async def migrate(upgrade):
    await upgrade.transform("rows", {"moved": True})

async def main():
    assert not os.access("/tmp", os.W_OK)
    async with localsync.connect("app") as db:
        for letter in "ab":
            await db.collection("rows").put_many({"id": n, "v": letter * 900} for n in range(4000))
    async with localsync.connect("app", version=1, on_upgrade=migrate) as db:
        rows = await db.collection("rows", mode="on-demand", indexes=[F.v])
        assert len(await rows.order_by(F.moved, F.id).limit(3999).fetch()) == 3999
        await db.backup(db.path.with_name("backup"))
        await rows.clear()
    await localsync.restore_database("app", db.path.with_name("backup"))

asyncio.run(main())
command = [sys.executable, "-m", "localsync"]
rows = subprocess.check_output([*command, "export", "app", "rows"])
subprocess.run([*command, "import", "app", "rows", "-", "--replace"], input=rows, check=True)
subprocess.run([*command, "check", "app"], check=True)
"""


def can_mount():
    return subprocess.run("unshare -m true", shell=True, capture_output=True).returncode == 0


def test_no_temporary_folder_is_needed(folder):
    if not can_mount():
        pytest.skip("needs a mount namespace, and so root on Linux")
    folder.mkdir()
    shell = ["unshare", "-m", "--propagation", "private", "bash", "-ec", READ_ONLY, "-"]
    done = subprocess.run([*shell, sys.executable, "-c", LARGE_STATEMENTS], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"4,000 rows in 'app': ok" in done.stdout


class LoopWithNoPipes(asyncio.SelectorEventLoop):
    def add_reader(self, fd, *callback):
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        return super().add_reader(fd, *callback)


def test_a_loop_that_refuses_a_named_pipe_polls(monkeypatch):
    monkeypatch.setattr(follower, "_LOOK_EVERY", 3600)

    async def main():
        async with localsync.connect("app") as db, localsync.connect("app") as other:
            todos = await db.collection("todos")
            await other.collection("todos").put({"id": 1})
            assert await todos.query().wait() == [{"id": 1}]
            await localsync.delete_database("app")
            assert db.close_reason == "delete"

    with asyncio.Runner(loop_factory=LoopWithNoPipes) as runner:
        runner.run(main())
