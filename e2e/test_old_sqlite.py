"""A SQLite that is too old is refused clearly, and memory collections do without it."""

import asyncio
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest

import localsync
from tests.connections.support import seed, stored_keys

TOO_OLD = os.environ.get("LOCALSYNC_TOO_OLD_PYTHON")
"""A Python whose SQLite really is 3.23.1, the last release without upserts."""

REFUSAL = "uses SQLite 3.23.1, and localsync needs 3.24.0 or later; upgrade the system's SQLite"


class Python(NamedTuple):
    path: str
    prelude: str

    def run(self, source, *args):
        program = self.prelude + "import asyncio, localsync\n" + textwrap.dedent(source)
        command = [self.path, "-W", "error", "-c", program, *args]
        return subprocess.run(command, input="", capture_output=True, text=True)


def claiming(version):
    """This Python, whose SQLite gives another number."""
    prelude = (
        "import sqlite3\n"
        f"sqlite3.sqlite_version_info = {version}\n"
        f"sqlite3.sqlite_version = '{'.'.join(map(str, version))}'\n"
    )
    return Python(sys.executable, prelude)


@pytest.fixture(params=["claimed", "real"])
def too_old(request):
    if request.param == "claimed":
        return claiming((3, 23, 1))
    if not TOO_OLD:
        pytest.skip("LOCALSYNC_TOO_OLD_PYTHON names no Python with SQLite 3.23.1")
    return Python(TOO_OLD, prelude="")


@pytest.fixture
def path():
    return asyncio.run(seed())


@pytest.mark.parametrize(
    "call", ["connect('app')", "connect('new')", "delete_database('app')", "list_databases()"]
)
def test_a_call_is_refused_with_both_versions_and_the_fix(too_old, path, call):
    result = too_old.run(f"""
        async def main():
            try:
                await localsync.{call}
            except localsync.LocalSyncError as error:
                print(type(error).__name__, error)

        asyncio.run(main())
    """)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("StorageError ") and REFUSAL in result.stdout
    assert stored_keys(path) == [1]
    assert list(path.parent.glob("*.sqlite3")) == [path]


@pytest.mark.parametrize("command", ["list", "check app", "delete app --yes"])
def test_a_command_fails_with_that_one_line(too_old, path, command):
    result = too_old.run(
        "import runpy; runpy.run_module('localsync', run_name='__main__')", *command.split()
    )
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("localsync: ") and REFUSAL in line
    assert stored_keys(path) == [1]


async def test_a_refused_delete_closes_no_connection(too_old):
    async with localsync.connect("app") as db:
        delete = "asyncio.run(localsync.delete_database('app'))"
        result = await asyncio.to_thread(too_old.run, delete)
        assert REFUSAL in result.stderr
        assert db.close_reason is None


def test_a_memory_collection_still_works(too_old):
    result = too_old.run("""
        async def main():
            todos = await localsync.memory_collection("todos")
            await todos.put_many([{"id": 1, "votes": 3}, {"id": 2, "votes": 5}])
            print(await todos.where(localsync.F.votes > 4).fetch())

        asyncio.run(main())
    """)
    assert (result.stdout, result.stderr) == ("[{'id': 2, 'votes': 5}]\n", "")


def test_the_oldest_version_that_works_is_not_refused(path):
    result = claiming((3, 24, 0)).run("print(asyncio.run(localsync.delete_database('app')))")
    assert (result.stdout, result.stderr) == ("True\n", "")
