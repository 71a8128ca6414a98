"""`export` and `import`."""

import asyncio
import json
import resource
import signal
import sys
from asyncio.subprocess import PIPE

import pytest

import localsync
from e2e.cli.support import finish, plain_sql
from tests.format.sample import STORES
from tests.values.strategies import spelled

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


async def test_export_then_import_is_exact_in_any_locale(cli, db):
    async def copy(store, key, rows):
        await db.collection(store, key=key).put_many(rows)
        exported = await cli.ok("export", "app", store, env=ASCII)
        options = [f"--key={field}" for field in ([key] if isinstance(key, str) else key)]
        await cli.ok("import", "copy", store, "-", *options, stdin=exported.out.encode(), env=ASCII)

    await asyncio.gather(*(copy(store, *content) for store, content in STORES.items()))
    async with localsync.connect("copy", create=False) as copied:
        for store, (key, rows) in STORES.items():
            found = await copied.collection(store, key=key).export()
            assert sorted(repr(spelled(row)) for row in found) == sorted(
                repr(spelled(row)) for row in rows
            )


async def test_a_running_program_sees_an_import_as_one_change(cli, db):
    todos = await db.collection("todos", key="n")
    await todos.put_many([{"n": 1}, {"n": 2}])
    async with todos.changes() as stream:
        rows = b'{"n": 2, "v": 0}\n{"n": 3}\n{"n": 2, "v": 1}\n'
        outcome = await cli("import", "app", "todos", "-", stdin=rows)
        assert outcome.status == 0 and "1 row gave way" in outcome.err
        assert {(c.kind, c.key) for c in await anext(stream)} == {("update", 2), ("insert", 3)}
        assert dict(todos) == {1: {"n": 1}, 2: {"n": 2, "v": 1}, 3: {"n": 3}}
        await cli.ok("import", "app", "todos", "-", "--replace", stdin=b'[{"n": 3}]')
        assert {(c.kind, c.key) for c in await anext(stream)} == {("delete", 1), ("delete", 2)}


async def test_a_refused_import_stores_and_creates_nothing(cli, db, folder):
    await db.collection("todos").put({"id": 1})
    bad = b'{"id": 2}\n{"id": true}\n'
    *faults, wrong_key, wrong_case = await asyncio.gather(
        cli("import", "app", "todos", "-", "--replace", stdin=bad),
        cli("import", "app", "new", "-", stdin=bad),
        cli("import", "new", "new", "-", stdin=bad),
        cli("import", "app", "todos", "-", "--key", "n", stdin=b'{"id": 2, "n": 2}'),
        cli("import", "app", "Todos", "-", stdin=b'{"id": 2}'),
    )
    for outcome in faults:
        outcome.failed(1, "stdin, line 2", "nothing was stored")
    wrong_key.failed(1, "has the key 'id'")
    wrong_case.failed(1, "only by case")
    assert await db.collection("todos").export() == [{"id": 1}]
    assert (await db.info()).stores == {"todos": 1}
    assert not list(folder.rglob("new*"))


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
async def test_an_import_that_the_disk_refuses_leaves_no_store(cli, db):
    process = await cli.start("import", "app", "new", "-", stdin=PIPE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    outcome = await finish(process, b'{"id": 1, "text": "%s"}' % (b"x" * 1_000_000))
    outcome.failed(1, "free space")
    assert (await db.info()).stores == {}


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
@pytest.mark.parametrize("megabytes", [1, 30], ids=["in the commit", "in the spool"])
async def test_an_import_that_the_disk_refuses_leaves_no_new_database(cli, megabytes):
    process = await cli.start("import", "new", "new", "-", "--number", stdin=PIPE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    outcome = await finish(process, b'{"text": "%s"}' % (b"x" * 1_000_000) * megabytes)
    outcome.failed(1, "free space")
    assert await localsync.list_databases() == []


async def test_export_is_one_snapshot_in_key_order(cli, db, big):
    plain_sql(db.path, "INSERT INTO big VALUES (-1, '{' || char(10) || '\"id\": -1}')")
    process = await cli.start("export", "app", "big")
    assert json.loads(await process.stdout.readline()) == {"id": -1}
    await asyncio.gather(big.delete(19_999), big.put({"id": 20_000}))
    outcome = await finish(process)
    assert (outcome.status, outcome.err) == (0, "")
    assert [row["id"] for row in outcome.lines] == list(range(20_000))


async def test_export_ends_quietly_when_its_reader_leaves(big):
    script = 'set -o pipefail; "$0" -m localsync export app big | head -n 1'
    process = await asyncio.create_subprocess_exec(
        "bash", "-c", script, sys.executable, stdout=PIPE, stderr=PIPE
    )
    outcome = await finish(process)
    assert (outcome.status, outcome.err, len(outcome.lines)) == (0, "", 1)


async def test_a_stalled_export_yields_to_ctrl_c_and_to_a_delete(cli, big):
    first, second = [await cli.start("export", "app", "big") for _ in range(2)]
    await asyncio.gather(first.stdout.readline(), second.stdout.readline())
    first.send_signal(signal.SIGINT)
    outcome = await finish(first)
    assert (outcome.status, outcome.err.strip()) == (1, "localsync: cancelled")
    assert await localsync.delete_database("app", timeout=30)
    (await finish(second)).failed(1, "being deleted")


async def test_long_transfers_show_progress_on_a_terminal(cli, db, big, tmp_path):
    exported = await cli.on_terminal("export", "app", "big")
    assert "Exporting" in exported.err and "100%" in exported.err
    (tmp_path / "rows.jsonl").write_text(exported.out)
    imported = await cli.on_terminal("import", "app", "copy", tmp_path / "rows.jsonl")
    assert "Reading" in imported.err and "Storing" in imported.err
    assert imported.out == "Imported 20,000 rows into 'copy' in 'app'.\n"
    assert (await db.info()).stores == {"big": 20_000, "copy": 20_000}
