"""What every test gets: a folder of its own, seeded properties, and a watch on the event loop."""

import asyncio
import signal

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import HealthCheck, settings

import localsync
from localsync._platform import shield

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--uvloop", action="store_true", help="run async tests on uvloop")
    parser.addoption("--stress", action="store_true", help="run every schedule, and long chaos")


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
