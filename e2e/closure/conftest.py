import pytest
import pytest_asyncio

from e2e.closure.closers import PRELUDE, Closer
from e2e.harness import Tabs
from tests.gates import allow_plain_tool_in_listeners


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def other_process():
    async with Tabs() as tabs:
        yield await tabs.start(PRELUDE)


@pytest.fixture
def closer(other_process, reason, no_blocking_calls):
    allow_plain_tool_in_listeners(no_blocking_calls)
    return Closer(other_process, reason)
