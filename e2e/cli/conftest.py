import pytest

from e2e.cli.support import Cli, fill_big


@pytest.fixture
async def cli():
    runner = Cli()
    yield runner
    await runner.end_all()


@pytest.fixture
async def big(db):
    """A store of 20,000 rows: many pages, and far more than a pipe holds."""
    rows = await db.collection("big", mode="on-demand")
    fill_big(db.path, 20_000)
    return rows
