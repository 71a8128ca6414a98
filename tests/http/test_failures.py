"""What a machine makes of being refused, of a failing gateway, and of what is no gateway."""

import asyncio
import gc
import itertools
import logging
import socket
import traceback
from contextlib import AsyncExitStack
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import pytest
import trustme
from fastapi import FastAPI, HTTPException
from fastapi.middleware.gzip import GZipMiddleware

from localsync import RemoteBlockedError
from localsync.http import Http, gateway
from localsync.postgres import Postgres
from localsync.replication import MemoryRemote, Pull
from tests.gates import answered, outcome
from tests.gateways import gateway_to, over_http, serving_app
from tests.http.support import a_pull, calling, listening, reply, replying
from tests.replication.machines import Wire

ITEMS = Pull(stores={"items": "id"})
IN_BERLIN = {"at": datetime(2026, 1, 5, tzinfo=ZoneInfo("Europe/Berlin"))}


class Backend:
    """A FastAPI application with a gateway, which lets one token in and quotes any other."""

    def __init__(self, server):
        self.token, self.status, self.error = "good-token", 401, None
        self.app = FastAPI()
        self.app.state.server = server
        self.app.add_middleware(GZipMiddleware, minimum_size=1)
        self.app.mount("/api/sync", gateway(self._remote_for))

    async def _remote_for(self, request):
        if self.error is not None:
            raise self.error
        given = request.headers.get("authorization")
        if given != f"Bearer {self.token}":
            raise HTTPException(self.status, {"expired": given}, {"www-authenticate": "Bearer"})
        return request.app.state.server


@pytest.fixture
async def backend(fleet):
    backend = Backend(fleet.server)
    backend.url = await fleet.enter_async_context(serving_app(backend.app)) + "/api/sync/"
    return backend


async def machine_of(fleet, url, **options):
    http = await fleet.enter_async_context(Http(url, **options))
    return await fleet.start(wire=Wire(http), loaded=False)


async def assert_it_arrives(fleet, machine):
    await machine.sync()
    assert fleet.server.rows["todos"] == {1: {"id": 1}}
    status = machine.replication.status
    assert (status.state, status.error, status.unsent, status.rejected) == ("online", None, 0, 0)


@pytest.mark.parametrize("status", [401, 403])
async def test_a_refused_token_blocks_and_a_new_one_resumes(fleet, backend, status, caplog):
    caplog.set_level(logging.DEBUG)
    backend.status, headers = status, {"Authorization": "Bearer 0ld-s3cret"}
    machine = await machine_of(fleet, backend.url, headers=headers)
    await machine.todos.insert({"id": 1})
    await machine.until(lambda status: status.state == "blocked")
    assert str(status) in machine.replication.status.error
    assert "expired" in machine.replication.status.error

    headers["Authorization"] = "Bearer good-token"
    await assert_it_arrives(fleet, machine)
    assert "s3cret" not in caplog.text
    assert machine.wire.sent[0].writer not in caplog.text


@pytest.mark.parametrize("reads_replies", [False, True])
async def test_an_auth_that_meets_a_401_sends_the_whole_request_again(
    fleet, backend, reads_replies
):
    class Refreshing(httpx.Auth):
        requires_response_body = reads_replies

        def auth_flow(self, request):
            response = yield request
            if response.status_code == 401:
                assert not reads_replies or "expired" in response.json()["error"]
                request.headers["authorization"] = "Bearer good-token"
                yield request

    machine = await machine_of(fleet, backend.url, auth=Refreshing())
    await machine.todos.insert({"id": 1})
    await assert_it_arrives(fleet, machine)


@pytest.mark.parametrize("place", ["row", "meta"])
async def test_a_time_zone_that_the_gateway_lacks_blocks_a_write_that_can_be_withdrawn(
    fleet, place
):
    """Both ends have one system here, so the zone gets another name on its way."""

    class Renaming(httpx.Auth):
        requires_request_body = True

        def auth_flow(self, request):
            content = request.content.replace(b"Europe/Berlin", b"Europe/Newtow")
            yield httpx.Request("POST", request.url, headers=request.headers, content=content)

    url = await fleet.enter_async_context(serving_app(gateway_to(fleet.server)))
    machine = await machine_of(fleet, url, auth=Renaming())
    row, meta = ({"id": 0} | IN_BERLIN, None) if place == "row" else ({"id": 0}, IN_BERLIN)
    await machine.db.transaction(lambda: machine.todos.insert(row), meta=meta)
    await machine.todos.insert({"id": 1})
    await machine.until(lambda status: status.state == "blocked")
    assert "tzdata" in machine.replication.status.error

    await machine.replication.withdraw((await machine.replication.unsent())[0])
    await machine.sync()
    assert (await machine.codes(), fleet.server.rows["todos"]) == (["withdrawn"], {1: {"id": 1}})


SQL = "INSERT INTO items at db.internal:5432"
FAILURES = {
    "a blocked remote": (RemoteBlockedError("no column 'size'"), "blocked", "no column 'size'"),
    "a lost database": (ConnectionError(SQL), "offline", "503"),
    "a slow database": (TimeoutError(SQL), "offline", "503"),
    "a bug": (KeyError(SQL), "offline", "500"),
    "maintenance": (HTTPException(503, SQL), "offline", "503"),
    "too many requests": (HTTPException(429, "slow down"), "offline", "slow down"),
    "a conflict of the backend's": (HTTPException(409, "odd"), "offline", "odd"),
    "no such shop": (HTTPException(404), "offline", "404"),
}


@pytest.mark.parametrize("case", FAILURES)
async def test_a_failure_at_the_gateway_rejects_nothing_and_shows_no_cause(
    fleet, backend, case, caplog
):
    backend.error, state, said = FAILURES[case]
    machine = await machine_of(fleet, backend.url, headers={"authorization": "Bearer good-token"})
    await machine.todos.insert({"id": 1})
    await machine.wire.until(lambda: len(machine.wire.pushes) > 1)
    status = machine.replication.status
    assert (status.state, said in status.error) == (state, True), status
    assert "INSERT" not in status.error and "db.internal" not in status.error
    assert (SQL in caplog.text) == (SQL in str(backend.error))

    backend.error = None
    await assert_it_arrives(fleet, machine)


async def test_a_database_that_fails_the_gateway_is_not_named_to_machines(
    shared_cluster, make_role, postgres_database, caplog
):
    role, _ = make_role(password="right-password")
    refused = shared_cluster.url(postgres_database, user=role, password="wrong-password")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"postgresql://{role}@127.0.0.1:{unused.getsockname()[1]}/shop"
        for url, status in [(refused, 409), (down, 503)]:
            caplog.clear()
            async with Postgres(url) as server, calling(gateway_to(server)) as caller:
                response = await caller.call("pull", a_pull())
            assert response.status_code == status
            assert "connection to server" in caplog.text
            for detail in ("127.0.0.1", "socket", "port", role, "password"):
                assert detail not in response.text


LOGIN = b"<html>Sign in to the hotel's wifi</html>"
IMPOSTORS = {
    "a login page": reply(LOGIN, content_type="text/html"),
    "a redirect": reply(b"", 302, "text/html", location="/login"),
    "a proxy's error": reply(LOGIN, 502, "text/html"),
    "a proxy's limit": reply(LOGIN, 413, "text/html"),
    "a proxy's conflict": reply({"error": "no"}, 409, "application/json"),
    "another API": reply({"answers": [None]}, content_type="application/json"),
    "a cached reply": reply({"protocol": 1, "call": "earlier", "body": {"answers": [None]}}),
    "a newer gateway": reply({"protocol": 2, "call": "c", "body": None}),
    "no content": reply(b"", 204),
    "not HTTP": b"220 mail.example ESMTP\r\n\r\n",
    "a hang-up": b"",
}


@pytest.mark.parametrize("case", IMPOSTORS)
async def test_a_reply_that_is_not_the_gateways_is_offline_and_decides_nothing(fleet, case):
    url = await fleet.enter_async_context(listening(replying(lambda *_: IMPOSTORS[case])))
    machine = await machine_of(fleet, url)
    await machine.todos.insert({"id": 1})
    await machine.wire.until(lambda: len(machine.wire.pushes) > 1)
    status = machine.replication.status
    assert (status.state, status.unsent, status.loaded) == ("offline", 1, False)
    assert url in status.error
    assert ("upgrade localsync" in status.error) == (case == "a newer gateway")

    machine.wire.server = fleet.server
    await assert_it_arrives(fleet, machine)


async def test_no_error_or_log_shows_a_credential(caplog):
    def echo(*_):
        return reply({"error": "no such key: k3y-in-header, k3y-in-query or k3y-in-url"}, 403)

    def with_a_line_break(request):
        request.headers["x-key"] = "k3y-from-file\n"
        return request

    caplog.set_level(logging.INFO)
    async with listening(replying(echo)) as url:
        url = url.replace("//", "//till:k3y-in-url@") + "/sync?key=k3y-in-query"
        for auth in (None, with_a_line_break):
            async with Http(url, headers={"x-key": "k3y-in-header"}, auth=auth) as http:
                error = await outcome(http.pull(ITEMS))
                assert isinstance(error, ConnectionError if auth else RemoteBlockedError)
                assert "k3y" not in repr(http) + "".join(traceback.format_exception(error))
                assert (error.__cause__, error.__context__) == (None, None)
    assert "k3y-in-url" not in caplog.text


async def test_the_credentials_and_the_query_of_the_address_are_sent():
    seen = []

    async def remote_for(request):
        seen.append((request.headers["authorization"], request.url.path, request.url.query))
        return MemoryRemote()

    async with (
        serving_app(gateway(remote_for)) as url,
        Http(url.replace("//", "//ann:pw@") + "?shop=7") as http,
    ):
        await http.pull(ITEMS)
    assert seen == [("Basic YW5uOnB3", "/pull", "shop=7")]


@pytest.mark.parametrize(
    ("url", "options", "error", "said"),
    [
        ("postgresql://ann:s3cret@localhost/shop", {}, ValueError, "gateway's address"),
        ("shop.example/sync", {}, ValueError, "gateway's address"),
        ("https://ann:s3cret/sync", {}, ValueError, "gateway's address"),
        ("https://shop.example:99999", {}, ValueError, "gateway's address"),
        (None, {}, TypeError, "url"),
        ("https://shop.example", {"headers": {"x-key": "s3cret\n"}}, ValueError, "strip"),
        ("https://shop.example", {"headers": {"x-key: s3cret": ""}}, ValueError, "name"),
        ("https://shop.example", {"headers": "x-key: s3cret"}, TypeError, "dict"),
        ("https://shop.example", {"headers": {"x-shop": 7}}, TypeError, "str"),
        ("https://shop.example", {"auth": "Bearer s3cret"}, TypeError, "headers="),
        ("https://shop.example", {"timeout": 0}, ValueError, "timeout"),
        ("https://shop.example", {"timeout": None}, TypeError, "timeout"),
    ],
)
def test_a_bad_argument_is_refused_and_not_quoted(url, options, error, said):
    with pytest.raises(error, match=said) as raised:
        Http(url, **options)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


async def test_a_remote_for_that_forgets_to_refuse_lets_no_one_in(caplog):
    async def remote_for(request):
        return None

    async with calling(gateway(remote_for)) as caller:
        assert (await caller.call("pull", a_pull())).status_code == 500
    assert "push and pull, which NoneType lacks" in caplog.text
    with pytest.raises(TypeError, match="async function"):
        gateway(MemoryRemote())


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """uvicorn's options for HTTPS, by an authority that the environment trusts."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return {"ssl_certfile": tmp_path / "server.pem"}


async def test_a_certificate_is_checked(certificate, monkeypatch):
    async with serving_app(gateway_to(MemoryRemote()), **certificate) as url:
        async with Http(url) as http:
            assert (await http.pull(ITEMS)).rows == {}
        monkeypatch.delenv("SSL_CERT_FILE")
        async with Http(url) as http:
            with pytest.raises(ConnectionError, match="certificate verify failed"):
                await http.pull(ITEMS)


# Long polls


class Waiting(MemoryRemote):
    def __init__(self):
        super().__init__()
        self.began, self.ended = asyncio.Event(), asyncio.Event()

    async def wait(self, request):
        self.began.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.ended.set()


async def test_a_wait_with_no_news_ends_before_the_clients_timeout():
    asked, server = [], Waiting()

    def note(_, sent):
        asked.append(sent["body"]["seconds"])
        return reply(sent | {"body": {}})

    async with listening(replying(note)) as url, Http(url) as http:
        await http.wait(ITEMS)
    assert asked == [45]
    async with calling(gateway_to(server)) as caller:
        assert await answered(caller.answer("wait", {"pull": a_pull(), "seconds": 0.01})) == {}
        assert server.ended.is_set()


async def test_a_wait_is_given_up_when_its_machine_has_gone():
    server = Waiting()
    async with over_http(server, timeout=400) as http:
        waiting = asyncio.create_task(http.wait(ITEMS))
        await answered(server.began.wait())
        await http.close()
        for call in (waiting, http.pull(ITEMS)):
            with pytest.raises(RuntimeError, match="closed"):
                await answered(call)
        await answered(server.ended.wait())


async def test_a_remote_with_no_wait_is_polled():
    class Plain:
        push = pull = MemoryRemote().pull

    async with calling(gateway_to(Plain())) as caller:
        assert await caller.answer("wait", {"pull": a_pull(), "seconds": 0.01}) == {}


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_closing_at_any_step_of_a_wait_ends_it_and_leaks_nothing(scheme, certificate):
    """A socket that is left to the collector is a warning, and so fails the test."""
    server, options = Waiting(), certificate if scheme == "https" else {}
    sent = asyncio.Event()

    def note(request):
        sent.set()
        return request

    async with serving_app(gateway_to(server), **options) as url:
        for steps in itertools.count():
            sent.clear()
            async with Http(url, auth=note, timeout=400) as http:
                waiting = asyncio.create_task(http.wait(ITEMS))
                await answered(sent.wait())
                for _ in range(steps):
                    await asyncio.sleep(0)
            assert type(await outcome(answered(waiting))) is RuntimeError
            if server.began.is_set():
                break
    assert steps > 3
    gc.collect()


async def test_a_wait_that_is_left_ends_by_itself():
    server = Waiting()
    async with over_http(server, timeout=400) as http:
        waiting = asyncio.create_task(http.wait(ITEMS))
        await answered(server.began.wait())
        waiting.cancel()
        await answered(server.ended.wait())
        assert waiting.cancelled()


async def test_writes_do_not_each_cost_a_connection(fleet):
    ports = set()

    async def remote_for(request):
        ports.add(request.client.port)
        return fleet.server

    machine = await machine_of(
        fleet, await fleet.enter_async_context(serving_app(gateway(remote_for)))
    )
    for key in range(40):
        await answered(machine.replication.confirm(machine.todos.insert({"id": key})))
    assert len(ports) < 10


async def test_waits_hold_no_database_connection(postgres_url, shared_cluster, postgres_database):
    """Thrice as many wait as the pool has connections, and a pull still gets one."""
    shared_cluster.execute("CREATE TABLE items (id int PRIMARY KEY)", database=postgres_database)
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(Postgres(postgres_url))
        await server.install(["items"])
        wire = Wire(server)
        http = await stack.enter_async_context(over_http(wire))
        request = Pull(stores=ITEMS.stores, cursor=(await http.pull(ITEMS)).cursor)
        arrived = asyncio.Semaphore(0)
        wire.wait = lambda request: arrived.release() or server.wait(request)
        waits = [asyncio.create_task(http.wait(request)) for _ in range(30)]
        for _ in waits:
            await answered(arrived.acquire())
        assert (await answered(http.pull(request))).rows == {}
        assert not any(wait.done() for wait in waits)
        shared_cluster.execute("INSERT INTO items VALUES (1)", database=postgres_database)
        await answered(asyncio.gather(*waits))
