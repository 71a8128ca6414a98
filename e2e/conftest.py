import pytest

from e2e.cli.support import Cli
from e2e.harness import Tabs


@pytest.fixture
async def cli():
    runner = Cli()
    yield runner
    await runner.end_all()


@pytest.fixture
async def tabs():
    async with Tabs() as started:
        yield started
