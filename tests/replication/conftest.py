import pytest

from tests.replication.machines import Fleet


@pytest.fixture
async def fleet():
    async with Fleet() as machines:
        yield machines
