import socket

import pytest

from e2e.cli.support import fill_big
from tests.postgres.support import opened_site


@pytest.fixture
def closed_port():
    """One of the test's own, where nothing listens: for an address that must never be tried."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
async def big(db):
    """A store of 20,000 rows: many pages, and far more than a pipe holds."""
    rows = await db.collection("big", mode="on-demand")
    fill_big(db.path, 20_000)
    return rows


@pytest.fixture
async def site(postgres_url, direct_url, monkeypatch):
    """An empty PostgreSQL database, which is also what `-` stands for."""
    monkeypatch.setenv("LOCALSYNC_REMOTE", postgres_url)
    async with opened_site(postgres_url, direct_url) as site:
        yield site
