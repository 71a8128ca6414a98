"""A migration never fails the backend's writes, and never leaves a machine with stale rows."""

import asyncio
from uuid import UUID

import pytest

from localsync.postgres import Table
from tests.gates import answered
from tests.postgres.support import ITEMS, PARTITIONED_ITEMS, blocked, insert, loaded
from tests.replication.conformance import update


@pytest.fixture
async def machine(site):
    """The backend's session has run the trigger, so it has plans that a migration outdates."""
    await site.install(ITEMS, Table("items", scope="shop"))
    await write_in_every_way(site)
    await site.sql("INSERT INTO items VALUES (1, 7, 'tea'), (2, 7, 'milk'), (3, 8, 'rum')")
    return await loaded(site.server.scoped({"shop": 7}))


async def write_in_every_way(site):
    await site.sql("INSERT INTO items VALUES ('50', '7'); UPDATE items SET stock = stock + 1")
    await site.sql("DELETE FROM items WHERE items::text LIKE '(50,%'")


@pytest.mark.parametrize(
    "change",
    [
        "ADD COLUMN size int DEFAULT 5",
        "DROP COLUMN name",
        "RENAME name TO title",
        "ALTER stock TYPE numeric(5, 2)",
        "DROP COLUMN name, ADD COLUMN name text",
    ],
)
async def test_a_change_of_columns_wakes_a_wait_and_reloads_once(site, machine, change):
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    await loaded(site.server)
    await site.sql(f"ALTER TABLE items {change}")
    await answered(waiting)
    assert await machine.reloaded() == {"items"}
    assert repr(machine.items) == repr(await site.sql.rows(where="shop = 7"))
    assert await machine.reloaded() == set()


@pytest.mark.parametrize(
    "change", ["id TYPE bigint", "id TYPE text", "shop TYPE bigint", "shop TYPE char(4)"]
)
async def test_a_retyped_key_or_scope_reloads_once_and_is_then_followed(site, machine, change):
    await site.sql(f"ALTER TABLE items ALTER {change}")
    for reloaded in ({"items"}, set()):
        await write_in_every_way(site)
        assert await machine.reloaded() == reloaded
        assert machine.items == await site.sql.rows(where="shop = '7'")


async def test_keys_that_were_logged_before_a_retype_do_no_harm(site, machine):
    await site.sql("UPDATE items SET stock = 1")
    await site.sql("ALTER TABLE items ALTER id TYPE uuid USING lpad(id::text, 32, '0')::uuid")
    await machine.pull()
    assert set(machine.items) == {UUID(int=1), UUID(int=2)}


BREAKING = {
    "a renamed scope": ("RENAME shop TO site", Table("items", scope={"shop": "site"}), "id"),
    "a dropped scope": ("DROP shop", Table("items"), "id"),
    "a renamed key": ("RENAME id TO code", "items", "code"),
    "a dropped key": ("DROP id, ADD PRIMARY KEY (shop, stock)", "items", ("shop", "stock")),
    "a disabled trigger": ("DISABLE TRIGGER ALL", "items", "id"),
    "a renamed table": ("RENAME TO goods", Table("goods", store="items", scope="shop"), "id"),
}


@pytest.mark.parametrize("case", BREAKING)
async def test_the_backend_goes_on_and_replication_blocks_until_an_install(site, machine, case):
    change, mended, key = BREAKING[case]
    table = "goods" if "goods" in change else "items"
    await site.sql(f"UPDATE items SET stock = id * 10; ALTER TABLE items {change}")
    await site.sql(f"INSERT INTO {table} VALUES ('7', '7'); UPDATE {table} SET stock = stock + 1")
    await site.sql(f"DELETE FROM {table} WHERE name = 'milk'")

    await blocked(machine.pull(), "public.items")
    await blocked(machine.remote.wait(machine.request()), "public.items")
    await blocked(machine.decide(update(1, name="x")), "public.items")

    await site.server.install([mended])
    machine.stores = {"items": key}
    assert await machine.reloaded() == {"items"}
    await site.sql(f"UPDATE {table} SET name = 'oat' WHERE name = 'tea'")
    assert await machine.reloaded() == set()
    names = {row["name"] for row in machine.items.values()}
    assert "oat" in names
    assert not {"tea", "milk"} & names


@pytest.mark.parametrize(
    ("there", "back"),
    [("RENAME shop TO site", "RENAME site TO shop"), ("DISABLE TRIGGER ALL", "ENABLE TRIGGER ALL")],
)
async def test_what_was_written_between_a_migration_and_its_undoing_arrives(
    site, machine, there, back
):
    await site.sql(f"ALTER TABLE items {there}; UPDATE items SET stock = 9")
    await site.sql(f"ALTER TABLE items {back}")
    await machine.pull()
    assert machine.items == await site.sql.rows(where="shop = 7")


async def test_a_table_that_was_made_anew_keeps_its_options(site, machine):
    await site.sql(f"DROP TABLE items; {ITEMS}; INSERT INTO items VALUES (5, 7), (6, 8)")
    await blocked(machine.pull(), "trigger")
    await site.server.install(["items"])
    await machine.pull()
    assert list(machine.items) == [5]


async def test_a_plain_name_never_drops_a_scope_whose_column_is_gone(site, machine):
    await site.sql("ALTER TABLE items RENAME shop TO site")
    with pytest.raises(ValueError, match="has no column 'shop'"):
        await site.server.install(["items"])


async def test_a_write_to_a_column_that_is_missing_waits_for_it(site, machine):
    sales = [update(1, add={"stock": 1})] * 300
    outbox = [machine.write(patch) for patch in [*sales, insert(9, shop=7, size=2), *sales]]
    assert await machine.remote.push(outbox) == [None] * 300
    await blocked(machine.remote.push(outbox[300:]), "no column 'size'")
    assert (await site.sql.rows())[1]["stock"] == 300
    for change in ("ADD size int", "DROP size"):
        await site.sql(f"ALTER TABLE items {change}")
        assert await machine.push(*outbox) == [None] * 601
    assert (await site.sql.rows())[1]["stock"] == 600


async def test_a_pull_that_a_migration_overtakes_gives_the_new_columns(site, machine):
    await site.sql("UPDATE items SET stock = 5")
    migration = await site.session()
    await migration("BEGIN; ALTER TABLE items RENAME name TO title")
    pulling = asyncio.create_task(machine.pull())
    await site.sql.until_waiting()
    await migration("COMMIT")
    await answered(pulling)
    assert machine.items == await site.sql.rows(where="shop = 7")


async def test_a_key_or_scope_of_any_length_can_be_written(site):
    await site.install(
        "CREATE TABLE items (id text PRIMARY KEY, shop text)", Table("items", scope="shop")
    )
    machine = await loaded(site.server.scoped({"shop": "x" * 255}))
    await site.sql(
        """INSERT INTO items VALUES ('a', repeat('x', 255)), ('b', repeat('x', 256)), ('c', NULL),
        (repeat('k', 9000), (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n))"""
    )
    [page] = await machine.pull()
    assert (list(machine.items), page.removed) == (["a"], {})


async def test_rows_loaded_into_a_partition_with_its_triggers_off_arrive(site):
    await site.install(PARTITIONED_ITEMS, "items")
    machine = await loaded(site.server)
    await site.sql(
        """ALTER TABLE low DISABLE TRIGGER ALL; INSERT INTO low VALUES (1);
        ALTER TABLE low ENABLE TRIGGER ALL"""
    )
    await machine.pull()
    assert list(machine.items) == [1]


async def test_dropping_a_column_that_the_options_name_only_reloads(site):
    table = Table("items", columns=["name", "stock"], writable=["name"])
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1, 7, 'tea')", table)
    machine = await loaded(site.server)
    await site.sql("ALTER TABLE items DROP name")
    await machine.pull()
    assert machine.items == {1: {"id": 1, "stock": 0}}
    await site.server.install(["items"])
    with pytest.raises(ValueError, match="has no column 'name'"):
        await site.server.install([table])
