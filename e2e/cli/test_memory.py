"""The commands that stream need little memory, however large the store."""

import asyncio
import sys
from asyncio.subprocess import PIPE

import pytest

from e2e.cli.support import Outcome, fill_big, finish
from localsync.replication import MemoryRemote
from tests.gateways import gateway_to, serving_app

MEASURED = """
import atexit, sys
from e2e.benchmarks.measure import peak_megabytes
from localsync._cli import main

atexit.register(lambda: print(peak_megabytes(), file=sys.stderr))
main()
"""


@pytest.fixture
def measured(pytestconfig):
    """Runs a command, checks its peak memory, and gives its outcome."""

    async def run(*args):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", MEASURED, *args),
            stdout=PIPE,
            stderr=PIPE,
            cwd=pytestconfig.rootpath,
        )
        outcome = await finish(process)
        *said, peak = outcome.err.splitlines()
        assert float(peak) < 100, args
        return Outcome(outcome.status, outcome.out, "\n".join(said))

    return run


async def test_export_info_and_check_stay_under_100_mb_on_a_million_rows(db, measured):
    async def run(*args):
        outcome = await measured(*args)
        assert outcome.status == 0, outcome.err
        return outcome.out

    await db.collection("big", mode="on-demand")
    await asyncio.to_thread(fill_big, db.path, 1_000_000)
    assert (await run("export", db.name, "big")).count("\n") == 1_000_000
    assert '"big":1000000' in (await run("info", db.name, "--json")).replace(" ", "")
    await run("check", db.name)


async def test_import_holds_neither_the_file_nor_its_keys_nor_the_old_rows(db, measured, tmp_path):
    """The keys alone come to 70 MB, and the file is one line."""
    rows = ",".join(f'{{"id": "{n:0900}", "mood": "😀"}}' for n in range(80_000))
    file = tmp_path / "rows.json"
    file.write_text(f'{{"before": [{rows}], "data": {{"items": [{rows}]}}}}', encoding="utf-8")
    (await measured("import", "app", "big", file)).failed(1, "16 MiB", "--at before")
    await measured("import", "app", "big", file, "--at", "data.items")
    assert (await db.info()).stores == {"big": 80_000}
    file.write_text('{"id": 1}')
    await measured("import", "app", "big", file, "--replace")
    assert (await db.info()).stores == {"big": 1}


@pytest.mark.parametrize(("start", "piece"), [('"', "😀       "), ("[", '[], "ab", ')])
async def test_a_row_far_past_the_limit_is_refused_in_bounded_memory(
    measured, tmp_path, start, piece
):
    file = tmp_path / "rows.json"
    file.write_bytes(f'{{"id": 1}}\n{{"id": 2, "x": {start}'.encode() + piece.encode() * 15_000_000)
    outcome = await measured("import", "app", "big", file)
    outcome.failed(1, "line 2", "16 MiB")


async def test_replicate_holds_no_store(measured):
    """It must be a new one: making a store starts its collection, where an old one's stays idle."""
    server = MemoryRemote()
    for n in range(700):
        server.put("big", {"id": n, "pad": "x" * 100_000})
    async with serving_app(gateway_to(server)) as url:
        assert (await measured("replicate", "app", url, "big", "--once")).status == 0
