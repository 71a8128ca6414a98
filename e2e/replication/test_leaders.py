"""Of several processes on one database, one at a time uses its remote, and another takes over."""

import asyncio

import psycopg
import pytest

from e2e.harness import TabEnded
from tests.gates import answered
from tests.replication.servers import serving, whole_row

START = """
    import os
    from localsync.postgres import Postgres

    class Logged:
        '''Each call appends its process's id to one file.'''

        def __init__(self, remote):
            self.push, self.pull, self.wait = map(logged, [remote.push, remote.pull, remote.wait])

    def logged(method):
        async def call(argument):
            print(os.getpid(), file=calls, flush=True)
            try:
                return await method(argument)
            finally:
                print(os.getpid(), file=calls, flush=True)

        return call

    def sell():
        return items.update(1, lambda row: row.update(stock=row["stock"] - 1))

    calls = open(log, "a")
    db = await localsync.connect("app", durability="normal")
    items, remote = await db.collection("items"), Logged(Postgres(url, watch=0.02))
    replication = await db.replicate(remote, [items], merge={"items": {"stock": "add"}})
    await replication.wait_loaded()
"""
SELL_TEN = """
    for _ in range(10):
        await sell()
"""
STOCK = 1000


class Shop:
    """A server with one item, and the processes of one machine that sell it."""

    def __init__(self, server, tabs, url, log):
        self.server, self._tabs, self._url, self._log = server, tabs, url, log

    async def start(self, count):
        return await self._tabs.start_many(count, START, url=self._url, log=self._log)

    async def sold(self):
        return STOCK - (await self.server.rows())["items", 1]["stock"]

    def callers(self):
        """The ids of the processes that have used their remotes, once for each spell."""
        pids = [int(pid) for pid in self._log.read_text().split()]
        return [pid for pid, before in zip(pids, [None, *pids], strict=False) if pid != before]


@pytest.fixture
async def shop(tabs, postgres_url, direct_url, tmp_path):
    async with serving("postgres", (postgres_url, direct_url)) as server:
        await server.commit({("items", 1): whole_row("items", 1, stock=STOCK)})
        yield Shop(server, tabs, postgres_url, tmp_path / "calls")


ENDINGS = {
    "killed": lambda tab: tab.kill(),
    "exits without closing": lambda tab: tab.leave(),
    "closes its replication": lambda tab: tab.run("await replication.close()"),
    "closes its database": lambda tab: tab.run("await db.close()"),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_one_process_talks_until_it_ends_and_then_another(shop, ending):
    tabs = {tab.pid: tab for tab in await shop.start(3)}
    leaders, sold = [], 0
    while tabs:
        await asyncio.gather(*(tab.run(SELL_TEN) for tab in tabs.values()))
        confirming = "await (write := sell()); await replication.confirm(write)"
        await answered(asyncio.gather(*(tab.run(confirming) for tab in tabs.values())))
        sold += 11 * len(tabs)
        assert await shop.sold() == sold
        for tab in tabs.values():
            looking = "await replication.sync(); items[1]['stock'], replication.status.state"
            assert await answered(tab.run(looking)) == (STOCK - sold, "online")

        *earlier, leader = shop.callers()
        assert earlier == leaders
        leaders.append(leader)
        await answered(ENDINGS[ending](tabs.pop(leader)))


async def test_a_stopped_leader_is_not_overtaken_and_others_write_meanwhile(shop):
    [leader] = await shop.start(1)
    [follower] = await shop.start(1)
    await leader.run("await replication.sync()")
    leader.stop()
    await follower.run(SELL_TEN)
    assert await follower.run("len(await replication.unsent())") == 10
    leader.resume()
    await answered(follower.run("await replication.sync()"))
    assert (await shop.sold(), shop.callers()) == (10, [leader.pid])


async def test_a_leader_that_dies_in_the_middle_of_a_push_repeats_nothing(shop, direct_url):
    """The server goes on with the dead one's push, while its successor sends the same again."""
    await shop.server.commit({("items", 2): whole_row("items", 2)})
    [leader] = await shop.start(1)
    [follower] = await shop.start(1)
    await leader.run("await replication.sync()")

    async with await psycopg.AsyncConnection.connect(direct_url) as backend:
        await backend.execute("SELECT FROM items WHERE id = 2 FOR UPDATE")
        await follower.run("""
            sales = [sell() for _ in range(20)]
            held_up = items.update(2, {"name": "tea"})
            await asyncio.gather(*sales, held_up, *(sell() for _ in range(20)))
        """)
        await answered(until_a_session_waits(shop.server.session))
        assert await shop.sold() == 20
        syncing = leader.run("await replication.sync()")
        await leader.kill()
        with pytest.raises(TabEnded):
            await syncing
        while shop.callers() == [leader.pid]:
            await follower.run("await db.refresh()")

    await answered(follower.run("await replication.sync()"))
    assert await shop.sold() == 40
    shown = await follower.run(
        "items[1]['stock'], items[2]['name'], await replication.rejections()"
    )
    assert shown == (STOCK - 40, "tea", [])


async def until_a_session_waits(session):
    query = (
        "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = %s"
    )
    while not (await session.execute(query, ["Lock"])).rowcount:
        await asyncio.sleep(0.01)
