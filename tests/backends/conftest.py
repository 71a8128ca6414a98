from contextlib import AsyncExitStack

import psycopg
import pytest

import localsync


@pytest.fixture
async def closing():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(closing):
    """`await connect(name)` opens a machine's database until the test ends."""
    return lambda name, **options: closing.enter_async_context(localsync.connect(name, **options))


@pytest.fixture
def sql(direct_url):
    """Runs a statement as a superuser, and gives its rows."""
    with psycopg.connect(direct_url, autocommit=True) as connection:

        def run(statement, parameters=None):
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

        yield run
