import time
from types import SimpleNamespace

import pytest

from localsync._backends import memory_rules
from localsync._backends.sqlite import expirer
from tests.rules.support import KINDS, START, Site


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
async def site(kind):
    async with Site(kind) as opened:
        await opened.connect()
        yield opened


@pytest.fixture
def clock(monkeypatch):
    """The time is `clock.now` until the test changes that, and expiry looks at it often."""
    clock = SimpleNamespace(now=START)
    monkeypatch.setattr(time, "time", lambda: float(clock.now))
    for module in (expirer, memory_rules):
        monkeypatch.setattr(module, "LOOK_EVERY", 0.003)
    return clock
