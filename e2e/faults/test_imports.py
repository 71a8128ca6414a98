"""An import reads the disk, so one that is put off until first use blocks the event loop."""

import subprocess
import sys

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
