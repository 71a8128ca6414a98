"""The commands that stream need little memory, however large the store."""

import asyncio
import sys
from asyncio.subprocess import PIPE

from e2e.cli.support import fill_big, finish

MEASURED = """
import atexit, sys
from e2e.benchmarks.measure import peak_megabytes
from localsync._cli import main

atexit.register(lambda: print(peak_megabytes(), file=sys.stderr))
main()
"""


async def test_export_info_and_check_stay_under_100_mb_on_a_million_rows(db, pytestconfig):
    async def run(*args):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", MEASURED, *args),
            stdout=PIPE,
            stderr=PIPE,
            cwd=pytestconfig.rootpath,
        )
        outcome = await finish(process)
        assert outcome.status == 0, outcome.err
        assert float(outcome.err) < 100, args
        return outcome.out

    await db.collection("big", mode="on-demand")
    await asyncio.to_thread(fill_big, db.path, 1_000_000)
    assert (await run("export", db.name, "big")).count("\n") == 1_000_000
    assert '"big":1000000' in (await run("info", db.name, "--json")).replace(" ", "")
    await run("check", db.name)
