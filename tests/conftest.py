from types import SimpleNamespace

import pytest

from tests.gates import gated


@pytest.fixture
async def behind():
    """A connection that hears of what `tool` commits only when it writes or refreshes."""
    async with gated() as (db, gates, tool):
        gates.hold("catch-up")
        yield SimpleNamespace(db=db, gates=gates, tool=tool)


@pytest.fixture(params=["eager", "on-demand"])
def mode(request):
    return request.param
