import pytest

from e2e.harness import Tabs


@pytest.fixture
async def tabs():
    async with Tabs() as started:
        yield started
