"""When a wait looks at the log for itself. Each look is a transaction, and machines are many.

Here the watcher takes its turns when the test says, so that each race falls one way.
"""

import asyncio

import pytest

from localsync._postgres import pull, watch
from localsync.postgres import Table
from tests import seams
from tests.gates import answered
from tests.postgres.support import ITEMS, loaded


class Watching:
    def __init__(self, site, monkeypatch):
        self._site = site
        self._resting, self._looked = asyncio.Queue(), asyncio.Queue()
        self._may_go = asyncio.Semaphore(0)
        self._waits = []
        self.looks = 0
        self.look_may_end = asyncio.Event()
        self.look_may_end.set()
        seams.wrap(monkeypatch, watch.Watcher._is_wanted, self._rest)
        seams.wrap(monkeypatch, pull.has_news, self._look)

    async def _rest(self, real, *args):
        self._resting.put_nowait(None)
        await self._may_go.acquire()
        return await real(*args)

    async def _look(self, real, *args):
        self.looks += 1
        result = await real(*args)
        self._looked.put_nowait(None)
        await self.look_may_end.wait()
        return result

    async def start(self):
        """A first turn wakes all, so that is got over with a wait in a scope of its own."""
        await self.wait(shop=0)
        await answered(self._resting.get())
        await self.turn()
        await answered(self._looked.get())
        self.looks = 0

    async def stop(self):
        for wait in self._waits:
            wait.cancel()
        await asyncio.gather(*self._waits, return_exceptions=True)

    async def turn(self):
        self._may_go.release()
        await answered(self._resting.get())

    async def wait(self, shop):
        """The wait of a machine that is up to date, once it has taken its first look."""
        machine = await loaded(self._site.server.scoped({"shop": shop}))
        self._waits.append(asyncio.create_task(machine.remote.wait(machine.request())))
        await answered(self._looked.get())
        return self._waits[-1]


@pytest.fixture
async def watching(site, monkeypatch):
    await site.install(ITEMS, Table("items", scope="shop"))
    watching = Watching(site, monkeypatch)
    await watching.start()
    yield watching
    await watching.stop()


async def assert_waits_on_after_one_look(site, watching, wait):
    await watching.turn()
    await watching.turn()
    assert not wait.done()
    await site.sql("INSERT INTO items VALUES (99, 7)")
    await watching.turn()
    await answered(wait)
    assert watching.looks == 1


async def test_another_scopes_change_during_a_look_costs_no_second_one(site, watching):
    watching.look_may_end.clear()
    wait = await watching.wait(shop=7)
    await site.sql("INSERT INTO items VALUES (1, 8)")
    await watching.turn()
    watching.look_may_end.set()
    await assert_waits_on_after_one_look(site, watching, wait)


async def test_changes_that_a_look_saw_cost_no_second_one(site, watching):
    older = await site.session()
    await older("BEGIN; INSERT INTO items VALUES (1, 8)")
    await site.sql("INSERT INTO items VALUES (2, 7)")
    wait = await watching.wait(shop=7)
    await assert_waits_on_after_one_look(site, watching, wait)


async def test_a_row_in_no_scope_wakes_no_scope(site, watching):
    wait = await watching.wait(shop=7)
    await site.sql("INSERT INTO items VALUES (1, NULL)")
    await assert_waits_on_after_one_look(site, watching, wait)


async def test_a_truncate_wakes_every_scope(site, watching):
    wait = await watching.wait(shop=7)
    await site.sql("TRUNCATE items")
    await watching.turn()
    await answered(wait)


async def test_a_change_that_is_reported_during_a_look_ends_the_wait(site, watching):
    watching.look_may_end.clear()
    wait = await watching.wait(shop=7)
    await site.sql("INSERT INTO items VALUES (1, 7)")
    await watching.turn()
    watching.look_may_end.set()
    await answered(wait)


@pytest.mark.parametrize("late", [0, 1, 2], ids=["oldest", "between", "newest"])
async def test_a_late_commit_among_changes_that_a_look_saw_ends_the_wait(site, watching, late):
    slow = await site.session()
    await slow("BEGIN")
    for key in range(3):
        await (slow if key == late else site.sql)("INSERT INTO items VALUES ($1, 7)", key)
    wait = await watching.wait(shop=7)
    await slow("COMMIT")
    await watching.turn()
    await answered(wait)
