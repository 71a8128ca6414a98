"""Connecting, closing, deadlines, secrets, and what the server is asked while machines wait."""

import asyncio
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager, suppress

import pytest

import localsync.postgres
from localsync import RemoteBlockedError
from localsync.postgres import Postgres, Table
from tests.gates import answered
from tests.postgres.support import ITEMS, Machine, blocked, insert, loaded

PASSWORD = "s3cr3t-w0rd"


def test_the_module_has_two_names():
    assert localsync.postgres.__all__ == ["Postgres", "Table"]
    assert repr(Postgres) == "<class 'localsync.postgres.Postgres'>"
    assert Table.__module__ == "localsync.postgres"


def test_without_psycopg_the_import_says_what_to_install():
    program = "import sys; sys.modules['psycopg'] = None; import localsync, localsync.postgres"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: localsync.postgres needs psycopg")
    assert "pip install" in last_line


def everything_in(error):
    return "".join(traceback.format_exception(error)) + repr(error.__context__) + repr(vars(error))


async def test_bad_credentials_block_and_show_no_password(site, make_role, shared_cluster):
    role, url = make_role(password="another")
    for wrong in [
        url.replace(":another@", f":{PASSWORD}@"),
        url.replace(":another@", "@"),
        shared_cluster.url(user="nobody_at_all", password=PASSWORD),
        shared_cluster.url(PASSWORD, password=PASSWORD),
    ]:
        server = await site.connect(wrong)
        error = await blocked(Machine(server).pull(), "password|does not exist")
        assert PASSWORD not in everything_in(error) + repr(server) + repr(server.scoped({}))
    await site.sql(f"ALTER ROLE {role} NOLOGIN")
    await blocked(Machine(await site.connect(url)).pull(), "not permitted")


@pytest.mark.parametrize(
    "conninfo",
    [
        f"postgresql://me:x@{PASSWORD}@host/shop",
        f"postgresql://me:{PASSWORD}/x@host/shop",
        f"postgresql://me:12/{PASSWORD}@host/shop",
        f"postgresql://me:{PASSWORD}%zz@host/shop",
        f"postgresql+psycopg://me:{PASSWORD}@host/shop",
        f"host=here password=my {PASSWORD}",
    ],
)
def test_an_address_that_cannot_be_read_is_not_quoted(conninfo):
    with pytest.raises(ValueError, match="conninfo must be a URL") as caught:
        Postgres(conninfo)
    assert PASSWORD not in everything_in(caught.value)
    assert ("+driver" in str(caught.value)) == ("+psycopg" in conninfo)


async def test_a_server_that_is_not_there_is_offline_and_not_blocked(tmp_path):
    async with Postgres(f"host={tmp_path} password={PASSWORD}") as server:
        with pytest.raises(ConnectionError) as caught:
            await Machine(server).pull()
    assert not isinstance(caught.value, RemoteBlockedError)
    assert PASSWORD not in everything_in(caught.value)


class Line:
    """A way to a server, by a socket in a folder, which can go dead without closing."""

    def __init__(self, cluster, url):
        self._cluster = cluster
        self.url = url
        self.is_dead = False
        self.swallowed = asyncio.Event()
        self.sent = bytearray()
        self.tasks = set()

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_unix_connection(self._cluster.socket)
        await asyncio.gather(
            self._carry(reader, far_writer, self.sent), self._carry(far_reader, writer, bytearray())
        )

    async def _carry(self, reader, writer, record):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                record += data
                if self.is_dead:
                    self.swallowed.set()
                else:
                    writer.write(data)
        writer.close()


@pytest.fixture
def by_a_line(shared_cluster, direct_url, tmp_path_factory):
    @asynccontextmanager
    async def by_a_line(**options):
        folder = tmp_path_factory.mktemp("line")
        line = Line(shared_cluster, direct_url.replace(str(shared_cluster.folder), str(folder)))
        async with await asyncio.start_unix_server(line.serve, folder / shared_cluster.socket.name):
            async with Postgres(line.url, **options) as server:
                yield line, server
            await asyncio.gather(*line.tasks)

    return by_a_line


async def test_each_call_ends_on_a_dead_line_and_works_again_after(site, by_a_line):
    await site.install(ITEMS, "items")
    async with by_a_line(timeout=1) as (line, server):
        machine = await loaded(server)
        line.is_dead = True
        mutation = machine.write(insert(1))
        calls = [machine.pull(), machine.push(mutation), server.wait(machine.request())]
        outcomes = await answered(asyncio.gather(*calls, return_exceptions=True))
        assert [type(each) for each in outcomes] == [TimeoutError, TimeoutError, type(None)]
        line.is_dead = False
        assert await machine.push(mutation) == [None]


@pytest.mark.parametrize("end", ["a cancellation", "close"])
async def test_a_call_on_a_dead_line_can_be_ended_at_once(site, by_a_line, end):
    await site.install(ITEMS, "items")
    async with by_a_line() as (line, server):
        machine = await loaded(server)
        line.is_dead = True
        pulling = asyncio.create_task(machine.pull())
        await line.swallowed.wait()
        if end == "close":
            await answered(server.close())
        else:
            pulling.cancel()
        [outcome] = await answered(asyncio.gather(pulling, return_exceptions=True))
        assert type(outcome) is (RuntimeError if end == "close" else asyncio.CancelledError)


LEAVING = """
import asyncio, sys
from localsync.postgres import Postgres
from localsync.replication import Pull

async def main():
    server, request = Postgres(sys.argv[1]), Pull(stores={"items": "id"})
    await server.pull(request)
    print("connected", flush=True)
    await asyncio.to_thread(input)
    pulling = asyncio.create_task(server.pull(request))
    await asyncio.to_thread(input)

asyncio.run(main())
"""


async def test_a_program_that_ends_during_a_call_sends_no_cancel_request(site, by_a_line):
    """One that its sender abandons can crash PgBouncer 1.18. It needs a connection of its own."""
    await site.install(ITEMS, "items")
    async with by_a_line() as (line, _):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        program = await asyncio.create_subprocess_exec(
            sys.executable, "-c", LEAVING, line.url, **pipes
        )
        assert await program.stdout.readline() == b"connected\n"
        line.is_dead = True
        program.stdin.write(b"\n")
        await answered(line.swallowed.wait())
        _, complaints = await answered(program.communicate(b"\n"))
    assert (len(line.tasks), program.returncode, complaints.decode()) == (1, 0, "")


async def test_a_writer_is_never_sent_to_the_server(site, by_a_line):
    await site.install(ITEMS, "items")
    async with by_a_line() as (line, server):
        machine = Machine(server)
        assert await machine.decide(insert(1, name="a value")) is None
        [page] = await machine.pull()
    assert b"a value" in line.sent
    assert machine.write.secret not in line.sent.decode("latin1") + repr(page)


async def test_one_query_serves_all_the_waits_and_none_is_made_without_one(site, by_a_line):
    await site.install(ITEMS, Table("items", scope="shop"))
    async with by_a_line(watch=0.01) as (line, server):

        async def let_it_look(times):
            goal = line.sent.count(b"logged since") + times
            while line.sent.count(b"logged since") < goal:
                await asyncio.sleep(0.005)

        async def a_look_with_no_other_query():
            before = None
            while before != line.sent.count(b"REPEATABLE READ"):
                before = line.sent.count(b"REPEATABLE READ")
                await let_it_look(10)

        machines = [await loaded(server.scoped({"shop": shop})) for shop in range(20)]
        waits = [asyncio.create_task(each.remote.wait(each.request())) for each in machines]
        await answered(a_look_with_no_other_query())
        before = line.sent.count(b"REPEATABLE READ")
        await site.sql("INSERT INTO items VALUES (1, 7)")
        await answered(waits[7])
        await answered(let_it_look(2))
        assert [each.done() for each in waits] == [shop == 7 for shop in range(20)]
        assert line.sent.count(b"REPEATABLE READ") == before

        [watcher] = [task for task in asyncio.all_tasks() if "watcher" in task.get_name()]
        await site.sql("INSERT INTO items SELECT 100 + n, n FROM generate_series(0, 19) n")
        await answered(asyncio.gather(*waits, watcher))


async def test_close_ends_the_waits_the_connections_and_later_calls(site):
    await site.install(ITEMS, "items")
    tasks = asyncio.all_tasks()
    server = Postgres(site.direct_url + "&application_name=closing", watch=0.01)
    machine = await loaded(server.scoped({}))
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    await asyncio.gather(*(loaded(server) for _ in range(30)))
    ours = "FROM pg_stat_activity WHERE application_name = 'closing'"
    assert 1 < await site.sql.value(f"SELECT count(*) {ours}") <= 10

    await server.close()
    await server.close()
    for call in (waiting, machine.pull()):
        with pytest.raises(RuntimeError, match="closed"):
            await answered(call)
    await site.sql.until(f"count(*) = 0 {ours}")
    assert asyncio.all_tasks() == tasks


async def test_connections_that_ended_while_idle_are_replaced(site):
    await site.install(ITEMS, "items")
    server = await site.connect(site.direct_url + "&application_name=idle")
    await asyncio.gather(*(loaded(server) for _ in range(3)))
    ours = "FROM pg_stat_activity WHERE application_name = 'idle'"
    await site.sql(f"SELECT pg_terminate_backend(pid) {ours}")
    await site.sql.until(f"count(*) = 0 {ours}")
    assert await Machine(server).decide(insert(1)) is None


async def test_a_review_that_never_returns_fails_the_push(site):
    await site.install(ITEMS, Table("items", allow=["insert"]))
    server = await site.connect(timeout=1)
    machine = Machine(server.scoped({}, review=lambda mutation: asyncio.Event().wait()))
    with pytest.raises(TimeoutError, match="review did not return"):
        await answered(machine.decide(insert(1)))


FORKING = """
import asyncio, os, sys
from localsync.postgres import Postgres
from localsync.replication import Pull

async def pull_often():
    for _ in range(20):
        await server.pull(Pull(stores={"items": "id"}))

server = Postgres(sys.argv[1], timeout=10)
asyncio.run(server.install(["items"]))
child = os.fork()
asyncio.run(pull_often())
asyncio.run(server.close())
if child == 0:
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


async def test_a_forked_child_makes_connections_of_its_own(site):
    await site.sql(ITEMS)
    result = subprocess.run([sys.executable, "-c", FORKING, site.url], capture_output=True)
    assert (result.returncode, result.stderr.decode()) == (0, "")
