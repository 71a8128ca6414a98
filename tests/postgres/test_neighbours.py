"""What one machine, or the watching for all of them, may cost the backend and other machines."""

import asyncio
import threading

from localsync._postgres import batch, push, watch
from localsync.postgres import Postgres, Table
from tests import seams
from tests.gates import answered
from tests.postgres.support import ITEMS, Machine, insert, loaded
from tests.replication.conformance import update


async def test_watching_fails_no_serializable_transaction(site, postgres_database, monkeypatch):
    looked = asyncio.Queue()

    async def tell(real, *args):
        result = await real(*args)
        looked.put_nowait(None)
        return result

    await site.sql(
        f"""ALTER DATABASE {postgres_database} SET default_transaction_isolation = serializable;
        CREATE TABLE prices AS SELECT 1 AS price"""
    )
    await site.install(ITEMS, "items")
    seams.wrap(monkeypatch, watch._logged, tell)
    server = await site.connect(site.direct_url)
    waiting = asyncio.create_task(server.wait((await loaded(server)).request()))
    backend, other = await site.session(), await site.session()
    await backend("BEGIN; SELECT * FROM prices")
    await other("UPDATE prices SET price = 2")
    for _ in range(looked.qsize() + 3):
        await answered(looked.get())
    await backend("INSERT INTO items VALUES (1); COMMIT")
    await answered(waiting)
    assert list(await site.sql.rows()) == [1]


async def test_pushes_that_wait_for_a_lock_hold_up_no_pull(site):
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1, 7)", "items")
    server, backend = await site.connect(site.direct_url), await site.session()
    await backend("BEGIN; UPDATE items SET stock = 100")
    sale = update(1, add={"stock": 1})
    pushes = [asyncio.create_task(Machine(server).code(sale)) for _ in range(12)]
    await site.sql.until_waiting(7)
    assert list((await loaded(server)).items) == [1]
    assert not any(each.done() for each in pushes)
    await backend("COMMIT")
    assert await answered(asyncio.gather(*pushes)) == [None] * 12


async def test_a_large_mutation_is_planned_off_the_event_loop(site, monkeypatch):
    threads = []

    def note_thread(real, *args):
        threads.append(threading.current_thread())
        return real(*args)

    await site.install(ITEMS, Table("items", scope="shop"))
    for step in (push._planned, batch._loop):
        seams.wrap(monkeypatch, step, note_thread)
    assert await Machine(site.server).code(*map(insert, range(2500))) is None
    assert (len(threads), threading.main_thread() in threads) == (2, False)
    assert len(await site.sql.rows()) == 2500


def test_one_loop_after_another_can_use_it_to_the_full(
    postgres_url, shared_cluster, postgres_database
):
    async def many():
        return [len(each.items) for each in await asyncio.gather(*map(loaded, [server] * 15))]

    shared_cluster.execute(f"{ITEMS}; INSERT INTO items VALUES (1)", database=postgres_database)
    server = Postgres(postgres_url)
    try:
        asyncio.run(server.install(["items"]))
        assert asyncio.run(many()) == asyncio.run(many()) == [1] * 15
    finally:
        asyncio.run(server.close())
