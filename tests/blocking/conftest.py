import asyncio
import threading

import pytest

from localsync import blocking
from localsync._blocking.session import Session
from tests import seams
from tests.blocking.clients import AsyncioClient, BlockingClient


@pytest.fixture
def peer(request):
    """The asyncio client, on another thread."""
    new_loop = asyncio.new_event_loop
    if request.config.getoption("--uvloop"):
        from uvloop import new_event_loop as new_loop
    client = AsyncioClient(new_loop)
    yield client
    client.stop()


@pytest.fixture(params=["blocking", "asyncio"])
def either(request):
    return BlockingClient if request.param == "blocking" else request.getfixturevalue("peer")


@pytest.fixture
def db():
    with blocking.connect("app", durability="normal") as opened:
        yield opened


@pytest.fixture
def todos(db):
    return db.collection("todos")


@pytest.fixture
def asleep(monkeypatch):
    """An event that is set once a query's `wait` has found no rows."""
    event = threading.Event()

    def note(real, *args):
        event.set()
        return real(*args)

    seams.wrap(monkeypatch, Session.wait_for_commit, note)
    return event
