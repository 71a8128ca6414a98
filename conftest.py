"""What every test gets: a folder of its own, seeded properties, and a watch on the event loop.
And for those that ask, a real PostgreSQL."""

import asyncio
import os
import signal

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import HealthCheck, settings

import localsync
from localsync._platform import shield
from tests.cluster import Cluster, Pooler

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--uvloop", action="store_true", help="run async tests on uvloop")
    parser.addoption("--stress", action="store_true", help="run every schedule, and long chaos")


def pytest_configure(config):
    config.addinivalue_line("markers", "postgres: uses a real PostgreSQL")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """A test that gets its server by `request.getfixturevalue` must carry the marker itself."""
    for item in items:
        if {"shared_cluster", "own_cluster"} & set(item.fixturenames):
            item.add_marker("postgres")


def pytest_asyncio_loop_factories(config, item):
    if config.getoption("--uvloop"):
        import uvloop

        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The default folder for databases, in this process and its children."""
    path = tmp_path / "data"
    monkeypatch.setenv("LOCALSYNC_DIR", str(path))
    return path


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Requests go straight to the test's own servers, whatever the machine is set up with."""
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(autouse=True)
def no_inherited_guards():
    """A test whose own sqlite3 connection outlives localsync's leaves two descriptors open until
    the next close. That must not fall in a later test that counts descriptors."""
    shield._close_spare_guards()


@pytest.fixture(autouse=True)
def no_blocking_calls():
    """Fail when localsync makes a blocking call on the event loop."""
    with blockbuster_ctx(localsync) as watch:
        # A relative path must mean what it did at the call, and asking reads no disk.
        watch.functions["os.getcwd"].can_block_in("localsync/_names/paths.py", "resolve_file")
        for function in watch.functions.values():  # a test's tool, which calls into the package
            function.can_block_in("tests/gates.py", "abort_writes")
        yield watch


@pytest.fixture
async def db():
    connection = await localsync.connect("app")
    yield connection
    await connection.close()


@pytest.fixture(scope="session")
def shared_cluster():
    """The server that this process's tests share. They must not stop it."""
    with Cluster(durable=False) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def entrance(shared_cluster):
    """What clients connect to: the shared server, or a pooler if LOCALSYNC_PGBOUNCER names one."""
    program = os.environ.get("LOCALSYNC_PGBOUNCER")
    if not program:
        yield shared_cluster
        return
    with Pooler(program, shared_cluster) as pooler:
        yield pooler


@pytest.fixture
def postgres_database(shared_cluster):
    """The name of a new, empty database in the shared server."""
    name = shared_cluster.create_database()
    yield name
    shared_cluster.drop_database(name)


@pytest.fixture
def postgres_url(entrance, postgres_database):
    """That database as a superuser, for localsync. It may lead through a pooler."""
    return entrance.url(postgres_database)


@pytest.fixture
def direct_url(shared_cluster, postgres_database):
    """The same, never pooled: for a test's own sessions."""
    return shared_cluster.url(postgres_database)


@pytest.fixture
def make_role(shared_cluster, entrance, postgres_database):
    """`name, url = make_role(password=None)`: a new role with no grants, and its way into that
    database. One with a password must give it, and is never pooled."""

    def make(password=None):
        name = shared_cluster.create_role(password=password)
        service = entrance if password is None else shared_cluster
        return name, service.url(postgres_database, user=name, password=password)

    return make


@pytest.fixture
def own_cluster():
    """A running, durable server for this test alone, to stop, crash or copy."""
    with Cluster() as cluster:
        yield cluster
