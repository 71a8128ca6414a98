"""A server that crashes, fails over or is restored, and a log that is trimmed."""

import asyncio
import os
import shutil
import signal
import subprocess
from datetime import timedelta

import pytest

from localsync.postgres import Postgres, Table
from tests.cluster import Cluster
from tests.gates import answered, outcome
from tests.postgres.support import ITEMS, blocked, insert, loaded, opened_site, session
from tests.replication.conformance import Writer, update

SALE = update(1, add={"stock": 1})
BURN_IDS = "DO $$ BEGIN FOR n IN 1..200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"


async def run(cluster, *statements):
    async with session(cluster.url()) as sql:
        for statement in statements:
            await sql(statement)
        return await sql.rows()


async def machine_on(cluster, server):
    await run(cluster, ITEMS, "INSERT INTO items VALUES (1, 7)")
    await server.install([Table("items", scope="shop")])
    return await loaded(server)


@pytest.mark.parametrize("same_writer", [True, False])
async def test_a_crash_in_the_middle_of_a_push_passes_no_write_for_accepted(same_writer):
    async def review(mutation):
        if mutation is outbox[2] and not crashes:
            crashes.append(mutation)
            os.kill(wal_writer, signal.SIGKILL)
            await asyncio.to_thread(lambda: (cluster.crash(), cluster.start()))

    crashes = []
    with Cluster(settings={"autovacuum": "off", "restart_after_crash": "off"}) as cluster:
        async with Postgres(cluster.url()) as server:
            machine = await machine_on(cluster, server)
            cluster.execute("CHECKPOINT")
            [(wal_writer,)] = cluster.execute(
                "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
            )
            os.kill(wal_writer, signal.SIGSTOP)
            last = machine.write if same_writer else Writer()
            outbox = [machine.write(SALE), machine.write(SALE), last(SALE)]
            remote = server.scoped({"shop": 7}, review=review)
            assert isinstance(await outcome(remote.push(outbox)), ConnectionError)
            assert (await run(cluster))[1]["stock"] == 0
            assert await remote.push(outbox) == [None] * 3
            assert (await run(cluster))[1]["stock"] == 3


async def test_a_crash_loses_no_answered_write_and_leaves_no_lost_row():
    """With the WAL writer halted, a commit that does not wait for the disk is surely lost."""
    settings = {"synchronous_commit": "off", "autovacuum": "off", "restart_after_crash": "off"}
    with Cluster(settings=settings) as cluster:
        async with Postgres(cluster.url()) as server:
            machine = await machine_on(cluster, server)
            cluster.execute("CHECKPOINT")
            [(wal_writer,)] = cluster.execute(
                "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
            )
            os.kill(wal_writer, signal.SIGSTOP)
            outbox = [machine.write(SALE), machine.write(insert(1)), machine.write(SALE)]
            answers = await machine.push(*outbox)
            await run(cluster, "INSERT INTO items VALUES (2, 7)", BURN_IDS)
            await machine.pull()
            assert list(machine.items) == [1, 2]

            os.kill(wal_writer, signal.SIGKILL)
            cluster.crash()
            with pytest.raises(ConnectionError):
                await machine.pull()
            cluster.start()
            rows = await run(cluster, "INSERT INTO items VALUES (3, 7)", BURN_IDS, BURN_IDS)
            assert {key: row["stock"] for key, row in rows.items()} == {1: 2, 3: 0}
            assert await machine.push(*outbox) == answers
            await machine.pull()
            assert machine.items == rows


async def test_a_restart_needs_no_reload_but_a_restored_copy_of_the_files_does(own_cluster):
    cluster, copy = own_cluster, own_cluster.folder / "copy"
    async with Postgres(cluster.url()) as server:
        machine = await machine_on(cluster, server)
        cluster.stop()
        subprocess.run(["cp", "-a", cluster.data, copy], check=True)
        cluster.start()
        rows = await run(cluster, "INSERT INTO items VALUES (2, 7)", BURN_IDS)
        assert await machine.reloaded() == set()
        assert machine.items == rows

        cluster.stop()
        shutil.rmtree(cluster.data)
        copy.rename(cluster.data)
        cluster.start()
        rows = await run(cluster, "INSERT INTO items VALUES (3, 7)", BURN_IDS, BURN_IDS)
        await machine.pull()
        assert machine.items == rows


async def test_a_standby_is_refused_and_once_promoted_is_loaded_afresh(own_cluster):
    async with Postgres(own_cluster.url()) as server:
        machine = await machine_on(own_cluster, server)
        standby = own_cluster.standby()
        async with Postgres(standby.url()) as successor:
            await blocked(successor.pull(machine.request()), "standby")
            await blocked(successor.wait(machine.request()), "standby")
            await blocked(successor.push([machine.write(SALE)]), "standby")
            await blocked(successor.install(["items"]), "standby")

            standby.promote()
            await run(own_cluster, "INSERT INTO items VALUES (2, 7)", BURN_IDS)
            await machine.pull()
            rows = await run(standby, "INSERT INTO items VALUES (3, 7)", BURN_IDS, BURN_IDS)
            machine.remote = successor
            await machine.pull()
            assert machine.items == rows


async def test_a_restored_dump_is_loaded_afresh_and_remembers_its_answers(
    site, shared_cluster, own_cluster, direct_url
):
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1, 7)", Table("items", scope="shop"))
    await site.sql(BURN_IDS)
    machine = await loaded(site.server)
    sale = machine.write(SALE)
    await machine.push(sale)
    dump = subprocess.check_output([shared_cluster.pg_dump, direct_url])
    await site.sql("INSERT INTO items VALUES (2, 7)")
    await machine.pull()

    restore = [own_cluster.psql, "--quiet", "--set=ON_ERROR_STOP=1", own_cluster.url()]
    subprocess.run(restore, input=dump, check=True, stdout=subprocess.DEVNULL)
    machine.remote = await site.connect(own_cluster.url())
    assert await machine.push(sale) == [None]
    assert await machine.reloaded() == {"items"}
    assert {key: row["stock"] for key, row in machine.items.items()} == {1: 1}
    assert own_cluster.execute("SELECT count(*) FROM localsync.log") == [(0,)]
    rows = await run(own_cluster, "INSERT INTO items VALUES (3, 7)")
    assert await machine.reloaded() == set()
    assert machine.items == rows


async def test_a_dump_that_is_restored_over_its_own_database_is_loaded_afresh(
    site, shared_cluster, direct_url
):
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1, 7)", "items")
    machine = await loaded(site.server)
    dump = subprocess.check_output([shared_cluster.pg_dump, "--clean", direct_url])
    await site.sql("INSERT INTO items VALUES (2, 7)")
    await machine.pull()
    restore = [shared_cluster.psql, "--quiet", "--set=ON_ERROR_STOP=1", direct_url]
    subprocess.run(restore, input=dump, check=True, stdout=subprocess.DEVNULL)
    await machine.pull()
    assert list(machine.items) == [1]


async def test_a_wait_fails_when_the_server_stops(own_cluster):
    async with opened_site(own_cluster.url()) as site:
        machine = await machine_on(own_cluster, site.server)
        waiting = asyncio.create_task(site.server.wait(machine.request()))
        await loaded(site.server)
        own_cluster.stop()
        with pytest.raises(ConnectionError):
            await answered(waiting)


# Trimming


async def let_days_pass(site, days):
    await site.sql(f"UPDATE localsync.log SET at = at - interval '{days} days'")
    await site.sql(f"UPDATE localsync.state SET next_trim = next_trim - interval '{days} days'")


async def logged(site):
    return await site.sql.value("SELECT count(*) FROM localsync.log")


async def test_the_log_trims_itself_and_only_who_was_away_for_longer_loads_afresh(site):
    await site.install(ITEMS, "items", keep=timedelta(days=10))
    away, present = await loaded(site.server), await loaded(site.server)
    await site.sql("INSERT INTO items SELECT generate_series(1, 20500); TRUNCATE items")
    await site.sql("INSERT INTO items VALUES (1), (2)")
    await let_days_pass(site, 9)
    await present.pull()
    assert await logged(site) == 20503

    await site.sql("DELETE FROM items WHERE id = 1")
    await let_days_pass(site, 2)
    assert await present.reloaded() == set()
    assert await logged(site) == 1
    assert await away.reloaded() == {"items"}
    assert away.items == present.items == await site.sql.rows()


async def test_trimming_misses_nothing_of_a_transaction_that_outlasts_keep(site):
    await site.install(ITEMS, "items")
    slow = await site.session()
    await slow("BEGIN; INSERT INTO items VALUES (1)")
    await site.sql("INSERT INTO items VALUES (2)")
    machine = await loaded(site.server)
    await let_days_pass(site, 40)
    assert await machine.reloaded() == set()
    await slow("COMMIT")
    await let_days_pass(site, 40)
    await machine.pull()
    assert (set(machine.items), await logged(site)) == ({1, 2}, 0)


async def test_the_log_is_trimmed_under_a_publication_of_all_tables(site):
    await site.install(ITEMS, "items", keep=timedelta(microseconds=1))
    await site.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    machine = await loaded(site.server)
    assert await machine.decide(insert(1)) is None
    await machine.pull()
    assert (list(machine.items), await logged(site)) == ([1], 0)


async def test_the_rest_grows_with_writers_and_rejections_and_not_with_writes(site):
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1)", "items")
    machine = await loaded(site.server)
    await machine.push(*(machine.write(SALE) for _ in range(50)), machine.write(insert(1)))
    tables = await site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'localsync'")
    for name in {table["tablename"] for table in tables} - {"log"}:
        assert await site.sql.value(f"SELECT count(*) FROM localsync.{name}") == 1
