"""No change is missed, whoever makes it and however."""

import asyncio
import random

import pytest

from localsync.postgres import Table
from tests.gates import answered
from tests.postgres.support import ITEMS, PARTITIONED_ITEMS, Machine, loaded
from tests.replication.conformance import update

SOME = "INSERT INTO items (id, shop) VALUES (1, 7), (2, 7), (3, 8), (101, 7), (102, 8)"
SCOPED = Table("items", scope="shop")


@pytest.fixture
async def machine(site):
    await site.install(f"{PARTITIONED_ITEMS}; {SOME}", SCOPED)
    return await loaded(site.server.scoped({"shop": 7}))


async def assert_follows(site, machine):
    pages = await machine.pull()
    assert machine.items == await site.sql.rows(where="shop = 7")
    return pages


WAYS = {
    "a changed key": "UPDATE items SET id = 9 WHERE id = 1",
    "a move to another partition": "UPDATE items SET id = 109 WHERE id = 1",
    "a partition written directly": "UPDATE high SET name = 'x'; DELETE FROM low WHERE id = 2",
    "a partition made later": """
        CREATE TABLE later PARTITION OF items DEFAULT;
        SET session_replication_role = replica;
        INSERT INTO later VALUES (5000, 7)""",
    "a replica's session": "SET session_replication_role = replica; DELETE FROM items WHERE id = 1",
    "an upsert": "INSERT INTO items VALUES (1, 7), (9, 7) ON CONFLICT (id) DO UPDATE SET stock = 4",
    "a savepoint": """
        BEGIN; SAVEPOINT kept; DELETE FROM items WHERE id = 1; RELEASE kept;
        SAVEPOINT undone; DELETE FROM items; ROLLBACK TO undone; COMMIT""",
    "a cascade": """
        CREATE TABLE shops AS SELECT generate_series(7, 8) AS id; ALTER TABLE shops ADD UNIQUE (id);
        ALTER TABLE items ADD FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE;
        DELETE FROM shops""",
    "a hostile search path": """
        CREATE SCHEMA trap; CREATE FUNCTION trap.left(text, int) RETURNS text
            LANGUAGE sql AS 'SELECT null::text';
        SET search_path = trap, pg_catalog, public; UPDATE items SET name = 'x'""",
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_change_arrives_with_no_reload(site, machine, way):
    before = machine.items
    await site.sql(WAYS[way])
    [page] = await assert_follows(site, machine)
    assert machine.items != before
    assert not page.reset


async def test_copied_rows_arrive(site, machine):
    async with site.sql.connection.cursor().copy("COPY items (id, shop) FROM STDIN") as copy:
        await copy.write("10\t7\n110\t7\n11\t8\n")
    await assert_follows(site, machine)
    assert {10, 110} < set(machine.items)


@pytest.mark.parametrize("table", ["items", "low"])
async def test_a_truncate_arrives_and_wakes_a_wait(site, machine, table):
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    await site.sql(f"TRUNCATE {table}; INSERT INTO items VALUES (9, 7)")
    await answered(waiting)
    await assert_follows(site, machine)
    assert await machine.reloaded() == set()


async def test_a_truncate_reloads_only_its_own_store(site):
    await site.install(f"{ITEMS}; {SOME}; CREATE TABLE other (LIKE items INCLUDING ALL)", "items")
    await site.server.install(["other"])
    machine = await loaded(site.server, items="id", other="id")
    await site.sql("DELETE FROM items WHERE id = 1; TRUNCATE other")
    assert await machine.reloaded() == {"other"}
    assert machine.items == await site.sql.rows()


async def test_a_pull_that_a_truncate_overtakes_never_shows_the_table_empty(site):
    await site.install(f"{ITEMS}; {SOME}", "items")
    refiller = await site.session()
    await refiller(f"BEGIN; TRUNCATE items; {SOME}")
    machine = Machine(site.server)
    pulling = asyncio.create_task(machine.pull())
    await site.sql.until_waiting()
    await refiller("COMMIT")
    await answered(pulling)
    assert machine.items == await site.sql.rows()


async def test_a_late_commit_delays_only_its_own_rows_and_then_arrives(site, machine):
    late = await site.session()
    await late("BEGIN; UPDATE items SET name = 'late' WHERE id = 1")
    for name in ("soon", "sooner"):
        await site.sql("UPDATE items SET name = $1 WHERE id = 2", name)
        await assert_follows(site, machine)
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    await loaded(site.server)
    assert not waiting.done()
    await late("COMMIT")
    await answered(waiting)
    await assert_follows(site, machine)
    assert machine.items[1]["name"] == "late"


async def test_the_last_write_wins_though_its_transaction_began_first(site, machine):
    early = await site.session()
    await early("BEGIN; DELETE FROM items WHERE id = 2")
    await site.sql("DELETE FROM items WHERE id = 1")
    await early("INSERT INTO items VALUES (1, 7, 'back'); COMMIT")
    await assert_follows(site, machine)
    assert machine.items[1]["name"] == "back"


@pytest.mark.parametrize("seed", range(4))
async def test_transactions_that_end_in_any_order_all_arrive(site, seed, monkeypatch):
    """With pages of three rows, taken at any time. Each session has keys of its own."""
    monkeypatch.setattr("localsync._postgres.pull.PAGE_ROWS", 3)
    choose = random.Random(seed).choice
    await site.install(f"{ITEMS}; CREATE TABLE other (LIKE items INCLUDING ALL)", SCOPED, "other")
    sessions = [await site.session() for _ in range(4)]
    machine = Machine(site.server.scoped({"shop": [6, 7]}), items="id", other="id")
    moments = 0
    for step in range(300):
        number, table = choose(range(4)), choose(["items", "items", "other"])
        keys = f"generate_series({number * 10 + choose(range(5))}, {number * 10 + 5})"
        upsert = f"""INSERT INTO {table} SELECT {keys}, {choose([6, 7, 8])}, {step}
            ON CONFLICT (id) DO UPDATE SET shop = excluded.shop, name = excluded.name"""
        removal = f"DELETE FROM {table} WHERE id IN (SELECT {keys})"
        await sessions[number](choose(["BEGIN", "COMMIT", "ROLLBACK", upsert, upsert, removal]))
        if choose([True, False]) and not (await machine.take_page()).more:
            moments += 1
            assert machine.items == await site.sql.rows(where="shop IN (6, 7)")
            assert machine.rows["other"] == await site.sql.rows("other")
        if step % 100 == 99:
            machine.cursor = None
    assert moments > 20


async def test_a_large_transaction_comes_in_pages_of_bounded_size(site):
    await site.install(ITEMS, SCOPED)
    machine = await loaded(site.server.scoped({"shop": [7, 8]}))
    await site.sql("INSERT INTO items SELECT n, 7 + n % 3 FROM generate_series(1, 33000) n")
    for pages in (await machine.pull(), await Machine(machine.remote).pull()):
        sizes = [len(page.rows.get("items", ())) for page in pages]
        assert (sum(sizes), max(sizes)) == (22000, 10000)
    assert machine.items == await site.sql.rows(where="shop < 9")


async def test_a_pull_ends_though_more_than_a_page_changes_before_each(site):
    rows = "INSERT INTO items SELECT n, 7, repeat('x', 100000) FROM generate_series(1, 25) n"
    await site.install(f"{ITEMS}; {rows}", "items")
    machine = Machine(site.server)
    for _ in range(30):
        await site.sql("UPDATE items SET stock = stock + 1")
        if not (await machine.take_page()).more:
            break
    assert machine.items == await site.sql.rows()


async def test_a_load_goes_on_from_its_cursor_on_another_connection(site):
    await site.install(
        """CREATE TABLE seats (hall text, number int, plan text, PRIMARY KEY (hall, number));
        INSERT INTO seats SELECT hall, n, repeat('x', 300000)
        FROM unnest(ARRAY['', 'a"b', 'É']) hall, generate_series(-1, 2) n""",
        "seats",
    )
    machine, sent = Machine(site.server, seats=("hall", "number")), 0
    while True:
        machine.remote = await site.connect()
        page = await machine.take_page()
        sent += len(page.rows.get("seats", ()))
        if not page.more:
            break
    assert sent == len(machine.rows["seats"]) == 12
    await site.sql("DELETE FROM seats WHERE (hall, number) = ('a\"b', -1)")
    [page] = await machine.pull()
    assert page.removed == {"seats": [('a"b', -1)]}


async def test_reset_makes_every_machine_load_afresh_and_keeps_the_marks(site, machine):
    sale = machine.write(update(1, add={"stock": 1}))
    await machine.push(sale)
    await machine.pull()
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    await site.sql("ALTER TABLE items DETACH PARTITION high")
    await site.server.reset()
    await answered(waiting)
    await machine.push(sale)
    await assert_follows(site, machine)
    assert (set(machine.items), machine.items[1]["stock"]) == ({1, 2}, 1)


async def test_nothing_of_an_upload_only_table_is_pulled_or_logged(site):
    await site.install(f"{ITEMS}; {SOME}", SCOPED)
    machine = await loaded(site.server.scoped({"shop": 7}))
    await site.server.install([Table("items", scope="shop", pull=False)])
    assert await machine.decide(update(1, name="sent")) is None
    assert await machine.code(update(3, name="another's")) == "gone"
    pages = await machine.pull()
    assert machine.items == {}
    assert list(pages[-1].decided) == [machine.write.secret]
    assert (await site.sql.rows())[1]["name"] == "sent"
    assert await site.sql.value("SELECT count(*) FROM localsync.log") == 0

    await site.server.install([SCOPED])
    await assert_follows(site, machine)


async def test_a_row_leaves_an_upload_only_store_once_its_writes_are_decided(site, db):
    await site.install(f"{ITEMS}; {SOME}", Table("items", scope="shop", pull=False))
    items = await db.collection("items")
    async with db.replicate(site.server.scoped({"shop": 7}), [items]) as replication:
        await site.sql("BEGIN; LOCK items")
        await items.insert({"id": 9, "shop": 7})
        await items.update(9, {"name": "sent"})
        assert list(items.keys()) == [9]
        await site.sql("COMMIT")
        await answered(replication.sync())
        assert (list(items.keys()), await replication.rejections()) == ([], [])
    assert (await site.sql.rows())[9]["name"] == "sent"
