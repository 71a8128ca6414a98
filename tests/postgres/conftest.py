import pytest

from tests.postgres.support import opened_site


@pytest.fixture
async def site(postgres_url, direct_url):
    async with opened_site(postgres_url, direct_url) as site:
        yield site
