"""An import reads the disk, so one that is put off until first use blocks the event loop.
And it takes time, so a blocking script must be spared the asyncio client."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, sys
import localsync

def loaded():
    return {name for name in sys.modules if name.split(".")[0] not in sys.stdlib_module_names}

async def main():
    before = loaded()
    async with localsync.connect("app", directory=sys.argv[1]) as db:
        todos = await db.collection("todos")
        await asyncio.gather(*(todos.put({"id": key}) for key in range(10)))
        await todos.where(localsync.F.id == 1).fetch()
        await localsync.delete_database("app", directory=sys.argv[1])  # which has to wait
    print(sorted(loaded() - before))

asyncio.run(main())
"""


def test_using_a_database_imports_no_package_on_the_loop(folder):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, folder], text=True)
    assert output == "[]\n"


BLOCKING_SCRIPT = """
import sys
from localsync import F, KeyNotFoundError, blocking

with blocking.connect("app", version=1, on_upgrade=lambda upgrade: upgrade.stores()) as db:
    todos = db.collection("todos", indexes=[F.n], unique=["n"], expires="until")
    with db.transaction():
        todos.put({"id": 1, "n": 1})
        todos.update(1, lambda row: row.update(n=2))
    todos.where(F.n == 2).delete(), list(todos.values()), db.info(), db.backup(sys.argv[1])
blocking.restore_database("app", sys.argv[1]), blocking.list_databases()
blocking.delete_database("app")
print(sorted({"asyncio", "aiosqlite", "localsync._api"} & set(sys.modules)))
"""


def test_a_blocking_script_imports_nothing_of_asyncio(tmp_path):
    command = [sys.executable, "-c", BLOCKING_SCRIPT, tmp_path / "backup"]
    assert subprocess.check_output(command, text=True) == "[]\n"


EVERY_NAME_WORKS = """
import asyncio, pickle, localsync

assert all(hasattr(localsync, name) for name in localsync.__all__)
assert not hasattr(localsync, "conect")
assert repr(localsync.Database) == "<class 'localsync.Database'>"
assert b"localsync._" not in pickle.dumps(localsync.Change("todos", "reset", None, None, None, {}))
assert asyncio.run(localsync.list_databases()) == []
"""
FIRST_USES = {
    "a star import": "from localsync import *; connect, Write, F",
    "dir": "import localsync; assert set(localsync.__all__) <= set(dir(localsync))",
    "pickle": "import pickle; pickle.loads(b'clocalsync\\nChange\\n.')",
    "asyncio, then blocking": "import asyncio; from localsync import blocking, connect",
    "blocking, then asyncio": "from localsync import blocking; import asyncio",
}


@pytest.mark.parametrize("first", FIRST_USES)
def test_the_asyncio_clients_names_are_there_whatever_comes_first(first):
    subprocess.run([sys.executable, "-c", FIRST_USES[first] + EVERY_NAME_WORKS], check=True)


def test_a_stub_outlives_the_import_of_the_asyncio_client():
    program = "import localsync; localsync.connect = 1; localsync.Query; print(localsync.connect)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
