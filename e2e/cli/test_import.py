"""`import` beside other writers: its numbers, its lock, and what an interruption leaves."""

import asyncio
import json
import os
import select
import signal
import sys
from asyncio.subprocess import PIPE

import pytest

import localsync
from e2e.cli.support import finish, plain_sql
from tests.connections.support import eventually

# The command, which says so and waits for a line on stdin once the first page is in its commit.
# It also says when it has noticed Ctrl-C.
PAUSED = """
import sys
from localsync._backends.sqlite.backend import SqliteBackend
from localsync._cli import main
from localsync._storage import tables

def write_and_wait(*args, write=tables.write):
    tables.write = write
    write(*args)
    print("storing", flush=True)
    sys.stdin.readline()

def hurry_and_tell(backend, hurry=SqliteBackend.hurry):
    hurry(backend)
    print("interrupted", flush=True)

tables.write = write_and_wait
SqliteBackend.hurry = hurry_and_tell
main()
"""


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
async def paused(tmp_path):
    """Starts an import of 1,000 rows, and gives its process in the middle of the commit."""
    file = tmp_path / "rows.jsonl"
    file.write_bytes(lines({"n": n} for n in range(1000)))
    processes = []

    async def start(name, *options):
        command = (sys.executable, "-c", PAUSED, "import", name, "todos", file, "--number")
        process = await asyncio.create_subprocess_exec(
            *command, *options, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        processes.append(process)
        assert await process.stdout.readline() == b"storing\n"
        return process

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.communicate()


async def test_numbers_go_on_from_the_highest_or_start_again(cli, db):
    todos = db.collection("todos", key="n")
    old = [{"n": -3}, {"n": 98}, {"n": "999"}]
    await todos.put_many(old)
    odd = {"$ls.dict": [["$ls.odd", 1]]}
    file = json.dumps({"data": {"items": [{"a": 1}, odd, {}]}}).encode()
    command = ("import", "app", "todos", "-", "--at", "data.items", "--number")

    await cli.ok(*command, stdin=file)
    await db.refresh()
    new = {99: {"n": 99, "a": 1}, 100: {"n": 100, "$ls.odd": 1}, 101: {"n": 101}}
    assert dict(await todos) == {row["n"]: row for row in old} | new

    await cli.ok(*command, "--replace", stdin=file)
    await db.refresh()
    assert dict(todos) == {1: {"n": 1, "a": 1}, 2: {"n": 2, "$ls.odd": 1}, 3: {"n": 3}}


async def test_number_is_refused_where_it_cannot_make_keys(cli, db):
    await db.collection("seats", key=("row", "seat"))
    await db.collection("full").put({"id": 2**63 - 2})
    own, asked, full = await asyncio.gather(
        cli("import", "app", "seats", "-", "--number", stdin=b"{}"),
        cli("import", "app", "new", "-", "--number", "--key=a", "--key=b", stdin=b"{}"),
        cli("import", "app", "full", "-", "--number", stdin=b"{} {}"),
    )
    own.failed(1, "('row', 'seat')", "one field")
    asked.failed(2, "one field")
    full.failed(1, "64 bits", "nothing was stored")
    assert (await db.info()).stores == {"full": 1, "seats": 0}


async def test_slow_pipes_hold_no_one_up_and_overwrite_no_one(cli, db):
    todos = await db.collection("todos")
    imports = []
    for source in "ab":
        process = await cli.start("import", "app", "todos", "-", "--number", stdin=PIPE)
        process.stdin.write(lines({"from": source, "pad": "x" * 2000} for _ in range(500)))
        await process.stdin.drain()  # far more than a pipe holds, so it is reading
        imports.append(process)
    await todos.insert({"id": 7, "from": "program"})
    outcomes = await asyncio.gather(*(finish(process, b'{"from": "end"}') for process in imports))
    assert [outcome.status for outcome in outcomes] == [0, 0]
    await db.refresh()
    assert sorted(todos) == list(range(7, 1010))
    assert {todos[8]["from"], todos[509]["from"]} == {"a", "b"}


async def test_a_pause_in_a_pipe_that_does_not_block_is_not_its_end(cli, db):
    theirs, ours = os.pipe()
    os.set_blocking(theirs, False)
    with open(theirs, "rb") as unread:
        with open(ours, "wb", buffering=0) as pipe:
            process = await cli.start("import", "app", "todos", "-", stdin=unread)
            pipe.write(lines([{"id": 1}]))
            await eventually(lambda: not select.select([unread], [], [], 0)[0])
            pipe.write(lines([{"id": 2}]))
        outcome = await finish(process)
    assert outcome.out == "Imported 2 rows into 'todos' in 'app'.\n"


async def test_an_import_through_a_link_writes_nothing_in_the_folder_of_the_link(cli, db, tmp_path):
    links = tmp_path / "links"
    links.mkdir()
    (links / "alias.sqlite3").symlink_to(db.path)
    os.utime(links, (0, 0))
    await cli.ok("import", "alias", "todos", "-", "--dir", links, stdin=b'{"id": 1}')
    assert links.stat().st_mtime == 0
    assert (await db.info()).stores == {"todos": 1}


async def test_replace_ends_though_a_trigger_keeps_a_row(cli, db):
    todos = await db.collection("todos")
    await todos.put_many({"id": n} for n in range(600))
    plain_sql(
        db.path,
        "CREATE TRIGGER keep BEFORE DELETE ON todos WHEN old.key = 0 "
        "BEGIN SELECT raise(IGNORE); END",
    )
    await cli.ok("import", "app", "todos", "-", "--replace", stdin=b'{"id": "new"}')
    await db.refresh()
    assert set(todos) == {0, "new"}


async def test_rows_that_are_stored_already_are_not_written_again(cli, db):
    rows = [{"id": n} for n in range(600)]
    todos = await db.collection("todos")
    await todos.put_many(rows)
    plain_sql(
        db.path,
        "".join(
            f"CREATE TRIGGER no_{event} BEFORE {event} ON todos WHEN old.key < 599 "
            "BEGIN SELECT raise(ABORT, 'written'); END;"
            for event in ("update", "delete")
        ),
    )
    await cli.ok("import", "app", "todos", "-", "--replace", stdin=lines(rows))
    rows[-1]["changed"] = True
    await cli.ok("import", "app", "todos", "-", stdin=lines(rows))
    await db.refresh()
    assert await todos.export() == rows


async def test_replace_notices_one_changed_row_and_large_rows_are_overwritten(cli, db):
    todos = await db.collection("todos")
    await todos.put_many({"id": n, "pad": "x" * 5000} for n in range(600))
    rows = [{"id": n} for n in range(600)]
    for options in [(), ("--replace",)]:
        rows[-1]["options"] = list(options)
        await cli.ok("import", "app", "todos", "-", *options, stdin=lines(rows))
        await db.refresh()
        assert await todos.export() == rows


async def test_ctrl_c_in_the_commit_undoes_it(db, paused):
    await db.collection("todos").put({"id": "old"})
    process = await paused("app", "--replace")
    outcome = await interrupt(process)
    assert (outcome.status, outcome.err.strip()) == (1, "localsync: cancelled")
    await db.refresh()
    assert await db.collection("todos").export() == [{"id": "old"}]


async def test_ctrl_c_takes_a_new_database_back_unless_someone_has_connected(paused):
    assert (await interrupt(await paused("new"))).status == 1
    assert await localsync.list_databases() == []

    process = await paused("new")
    async with localsync.connect("new", create=False) as db:
        assert (await interrupt(process)).status == 1
        await db.collection("todos").put({"id": 1})


async def interrupt(process):
    process.send_signal(signal.SIGINT)
    assert await process.stdout.readline() == b"interrupted\n"
    return await finish(process, b"\n")


async def test_a_delete_waits_for_the_commit_which_is_reported(paused):
    process = await paused("new")
    blocked = asyncio.Event()
    deleting = asyncio.ensure_future(
        localsync.delete_database("new", on_blocked=lambda _: blocked.set())
    )
    await blocked.wait()
    outcome = await finish(process, b"\n")
    assert (outcome.status, outcome.out) == (0, "Imported 1,000 rows into 'todos' in 'new'.\n")
    assert await deleting


async def test_an_import_into_a_removed_file_is_not_reported_stored(db, paused):
    process = await paused("app")
    db.path.unlink()
    (await finish(process, b"\n")).failed(1, "removed")


async def test_a_kill_while_reading_leaves_no_file(cli, tmp_path):
    process = await cli.start("import", "new", "new", "-", "--number", stdin=PIPE)
    process.stdin.write(lines({"pad": "x" * 100_000} for _ in range(300)))
    await process.stdin.drain()
    process.kill()
    await finish(process)
    assert list(tmp_path.iterdir()) == []
