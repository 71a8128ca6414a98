"""What `install` makes and grants, and what it refuses."""

import asyncio
import re
import subprocess
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from localsync._postgres import install
from localsync.postgres import Postgres, Table
from tests.gates import answered
from tests.postgres.support import (
    ITEMS,
    PARTITIONED_ITEMS,
    Machine,
    blocked,
    grant_as_the_manual_says,
    grants_in_the_manual,
    insert,
    loaded,
)
from tests.replication.conformance import codes, delete, update

ROWS = "INSERT INTO items VALUES (1, 7), (2, 8)"
SCOPED = Table("items", scope="shop")


@pytest.fixture
def dump(shared_cluster, direct_url):
    def dump(*options):
        text = subprocess.check_output([shared_cluster.pg_dump, *options, direct_url], text=True)
        return [line for line in text.splitlines() if re.match(r"(?!--|\\\w*restrict).", line)]

    return dump


async def test_install_adds_only_triggers_and_its_schema_and_uninstall_leaves_no_trace(site, dump):
    await site.sql(f"{PARTITIONED_ITEMS}; {ROWS}")
    before = dump()
    await site.server.install([SCOPED])
    added = [line for line in dump("--exclude-schema=localsync") if line not in before]
    assert added
    assert all(re.search("TRIGGER localsync_", line) for line in added)

    machine = await loaded(site.server)
    await machine.decide(insert(1))
    for _ in range(2):
        await site.server.uninstall()
        assert dump() == before
    await blocked(machine.pull(), r"not installed.*install\(\)")
    await blocked(machine.decide(insert(1)), "not installed")
    await blocked(site.server.reset(), "not installed")

    await site.sql("DELETE FROM items WHERE id = 1")
    await site.server.install([SCOPED])
    await machine.pull()
    assert list(machine.items) == [2]


async def test_what_is_not_ours_is_never_dropped(site):
    await site.sql(f"{ITEMS}; CREATE SCHEMA localsync; CREATE TABLE localsync.mine ()")
    await blocked(site.server.install(["items"]), "not ours")
    await site.server.uninstall()
    await site.sql("DROP TABLE localsync.mine")
    await site.server.install(["items"])
    await site.sql("CREATE VIEW report AS SELECT count(*) FROM localsync.log")
    await blocked(site.server.uninstall(), "depends.*view report")
    await loaded(site.server)


async def test_installing_again_takes_no_lock_on_a_table_and_causes_no_reload(site):
    await site.install(f"{PARTITIONED_ITEMS}; {ROWS}", SCOPED)
    machine = await loaded(site.server.scoped({"shop": 7}))
    await site.sql("BEGIN; UPDATE items SET stock = 1; INSERT INTO items VALUES (101)")
    for table in ("items", Table("items", scope="shop", allow=[])):
        await answered(site.server.install([table]))
    await site.sql("COMMIT")
    assert await machine.reloaded() == set()


async def test_a_plain_name_keeps_the_options_and_a_table_states_them_all(site):
    table = Table("items", schema="shop", store="goods", scope="shop", columns=[], allow=[])
    await site.sql(f"CREATE SCHEMA shop; SET search_path = shop; {ITEMS}; {ROWS}")
    await site.server.install([table])
    await site.install("CREATE TABLE public.other (id int PRIMARY KEY)", "other")
    await site.server.install(["items"])
    machine = await loaded(site.server.scoped({"shop": 7}), goods="id", other="id")
    assert machine.rows["goods"] == {1: {"id": 1, "shop": 7}}
    assert await machine.code(delete(1, store="goods")) == "forbidden"

    await site.server.install([Table("items", schema="shop")])
    await blocked(machine.pull(), "no table is installed for the store 'goods'")
    assert (await loaded(machine.remote)).items == await site.sql.rows()


@pytest.mark.parametrize(
    ("migration", "name", "options"),
    [
        ("ALTER TABLE old.items SET SCHEMA public", "items", {}),
        ("ALTER TABLE old.items SET SCHEMA public", "items", {"store": "goods", "pull": False}),
        ("ALTER TABLE old.items SET SCHEMA public; ALTER TABLE items RENAME TO wares", "wares", {}),
        (f"DROP TABLE old.items; {ITEMS}", "items", {}),
    ],
    ids=["moved", "moved with no trigger", "renamed", "made anew elsewhere"],
)
async def test_a_plain_name_keeps_the_options_of_a_table_that_has_moved(
    site, migration, name, options
):
    table = Table("items", schema="old", scope="shop", allow=["insert"], columns=[], **options)
    await site.install(f"{ITEMS}; CREATE SCHEMA old; ALTER TABLE items SET SCHEMA old", table)
    [before] = (await site.server._pool.run(install.read_entries)).values()
    await site.install(migration, name)
    [after] = (await site.server._pool.run(install.read_entries)).values()
    assert after == replace(before, schema="public", name=name)


async def test_a_table_that_gave_its_name_to_another_keeps_its_scope_and_not_its_store(site):
    await site.install(ITEMS, SCOPED)
    await site.install(f"ALTER TABLE items RENAME TO archive; {ITEMS}", "archive", "items")
    found = await site.sql("SELECT name, store, scope_column FROM localsync.tables ORDER BY name")
    assert [tuple(row.values()) for row in found] == [
        ("archive", "archive", "shop"),
        ("items", "items", "shop"),
    ]


async def test_a_new_scope_waits_for_writers_without_stopping_others_and_misses_none(site):
    await site.install(f"{ITEMS}; {ROWS}", "items")
    slow = await site.session()
    await slow("BEGIN; UPDATE items SET name = 'slow' WHERE id = 1")
    installing = asyncio.create_task(site.server.install([SCOPED]))
    await site.sql.until_waiting()
    await answered(site.sql("UPDATE items SET name = 'quick' WHERE id = 2"))
    assert not installing.done()
    await slow("COMMIT")
    await answered(installing)
    machine = await loaded(site.server.scoped({"shop": 7}))
    await site.sql("UPDATE items SET stock = 1")
    await machine.pull()
    assert machine.items == await site.sql.rows(where="shop = 7")


async def test_installs_and_first_pulls_may_race(site):
    await site.sql(ITEMS)
    await asyncio.gather(*(site.server.install([SCOPED]) for _ in range(3)))
    machines = await asyncio.gather(*(loaded(site.server) for _ in range(12)))
    assert [await machine.reloaded() for machine in machines] == [set()] * 12


async def test_the_statements_serve_a_migration_tool_and_change_nothing(site, dump):
    await site.sql(f"{ITEMS}; {ROWS}")
    before = dump()
    job = partial(install.statements, [SCOPED], timedelta(days=1))
    text = (await site.server._pool.run(job)).text
    assert dump() == before
    for _ in range(2):
        await site.sql(text)
    assert (await site.server._pool.run(job)).text == text
    assert list((await loaded(site.server.scoped({"shop": 7}))).items) == [1]


async def test_what_cannot_be_replicated_is_refused_with_the_reason(site, dump):
    await site.sql(
        f"""{ITEMS}; CREATE TABLE keyless (id int); CREATE TABLE dated (id date PRIMARY KEY);
        CREATE VIEW shown AS SELECT 1 AS id; CREATE TABLE tagged (id int PRIMARY KEY, tags int[]);
        CREATE TABLE elder (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (elder);
        CREATE TABLE fine (id int PRIMARY KEY); CREATE TABLE taken (id int PRIMARY KEY)"""
    )
    await site.server.install(["taken"])
    before = dump()
    for table, reason in [
        ("nowhere", "search path has no table 'nowhere'"),
        (Table("items", schema="nowhere"), "nowhere.items does not exist"),
        ("keyless", "no primary key"),
        ("dated", "column 'id', which must store integers"),
        (Table("tagged", scope="tags"), "column 'tags', which must store integers"),
        ("shown", "not a plain or partitioned table"),
        ("elder", "inherit"),
        (Table("items", scope="org"), "no column 'org'"),
        (Table("items", columns=["size"]), "no column 'size'"),
        (Table("items", columns=["name"], writable=["stock"]), "shows no column 'stock'"),
        (Table("items", store="fine"), "store 'fine' belongs to the table public.fine"),
        (Table("items", store="taken"), "store 'taken' belongs to the table public.taken"),
        ("fine", "named twice"),
    ]:
        with pytest.raises(ValueError, match=reason):
            await site.server.install(["fine", table])
    assert dump() == before


async def test_a_schema_of_a_later_format_blocks(site):
    await site.install(ITEMS, "items")
    await site.sql("UPDATE localsync.state SET format = 2")
    await blocked(loaded(site.server), "upgrade localsync")
    await blocked(site.server.install(["items"]), "upgrade localsync")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Table(""), ValueError, "empty"),
        (lambda: Table(1), TypeError, "name must be a str"),
        (lambda: Table("a", store="a\0"), ValueError, "NUL"),
        (lambda: Table("a", scope=["a"]), TypeError, "scope must be"),
        (lambda: Table("a", scope={"a": "a", "b": "b"}), ValueError, "one entry"),
        (lambda: Table("a", allow="insert"), TypeError, "allow must be a list"),
        (lambda: Table("a", allow=["put"]), ValueError, "not 'put'"),
        (lambda: Table("a", columns=[1]), TypeError, "each name in columns"),
        (lambda: Table("a", pull="no"), TypeError, "pull must be"),
        (lambda: Postgres(None), TypeError, "conninfo must be a str"),
        (lambda: Postgres("", watch=0), ValueError, "watch must be a positive"),
        (lambda: Postgres("", timeout=None), TypeError, "timeout must be a number"),
        (lambda: Postgres("").scoped(None), TypeError, "scopes must be a mapping"),
        (lambda: Postgres("").scoped({"a": "x" * 256}), ValueError, "255 characters"),
        (lambda: Postgres("").scoped({}, settings={"a.b": 7}), TypeError, "'a.b' must be a str"),
        (lambda: Postgres("").scoped({}, review=1), TypeError, "review must be"),
        (lambda: Postgres("").install("items"), TypeError, "tables must be a list"),
        (lambda: Postgres("").install([], keep=30), TypeError, "keep must be a timedelta"),
        (lambda: Postgres("").install([], keep=timedelta()), ValueError, "keep must be positive"),
    ],
)
async def test_a_misused_argument_is_named(call, error, words):
    with pytest.raises(error, match=words):
        await call()


# Roles


async def test_public_is_granted_nothing_even_by_default_privileges(site, make_role):
    role, _ = make_role()
    for kind in ("TABLES", "SEQUENCES", "SCHEMAS"):
        await site.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC")
    await site.install(ITEMS, SCOPED)
    assert not await site.sql.value(
        """SELECT has_schema_privilege($1::name, 'localsync', 'USAGE, CREATE') OR EXISTS (
            SELECT FROM pg_class WHERE relnamespace = 'localsync'::regnamespace
                AND has_table_privilege($1::name, oid, 'SELECT, INSERT, UPDATE, DELETE')
            UNION ALL
            SELECT FROM pg_proc WHERE pronamespace = 'localsync'::regnamespace
                AND has_function_privilege($1::name, oid, 'EXECUTE')
        )""",
        role,
    )


async def use_everything(server):
    machine = await loaded(server.scoped({"shop": 7}))
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    try:
        writes = [insert(-1, shop=7), insert(-1, shop=7), update(-1, shop=7), delete(-1, expect={})]
        answers = await machine.push(*map(machine.write, writes))
        await answered(waiting)
    finally:
        waiting.cancel()
        await asyncio.gather(waiting, return_exceptions=True)
    await machine.pull()
    return codes(answers)


async def test_the_manuals_grants_are_enough_and_each_that_is_missing_blocks(site, make_role):
    await site.install(
        """REVOKE ALL ON SCHEMA public FROM PUBLIC;
        CREATE TABLE items (id serial PRIMARY KEY, shop int, number serial)""",
        SCOPED,
    )
    grants = grants_in_the_manual()
    for missing in [*grants, None]:
        role, url = make_role()
        await grant_as_the_manual_says(site, role, [each for each in grants if each != missing])
        await site.server.reset()
        await site.sql("DELETE FROM items")
        async with Postgres(url, watch=0.01) as server:
            if missing is None:
                assert await use_everything(server) == [None, "exists", None, None]
                await blocked(server.reset(), "permission denied")
            else:
                await blocked(use_everything(server), "permission denied")


async def test_a_missing_grant_rejects_nothing(site, make_role):
    role, url = make_role()
    await site.install(f"{ITEMS}; {ROWS}", "items")
    await grant_as_the_manual_says(site, role)
    await site.sql(f"REVOKE INSERT ON items FROM {role}")
    machine = Machine(await site.connect(url))
    outbox = [machine.write(update(1, stock=1)), machine.write(insert(3))]
    assert await machine.remote.push(outbox) == [None]
    await blocked(machine.remote.push(outbox[1:]), "permission denied for table items")
    await grant_as_the_manual_says(site, role)
    assert await machine.push(*outbox) == [None, None]


@pytest.mark.parametrize("installer", ["the owner", "a superuser"])
async def test_the_backends_roles_need_no_new_grant(site, make_role, postgres_database, installer):
    (owner, url), (writer, _) = make_role(), make_role()
    await site.sql(
        f"""GRANT CREATE ON DATABASE {postgres_database} TO {owner};
        GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}; {PARTITIONED_ITEMS};
        GRANT ALL ON items TO {writer}"""
    )
    server = await site.connect(url if installer == "the owner" else None)
    await server.install([SCOPED])
    machine = await loaded(server)
    await site.sql("CREATE TABLE later PARTITION OF items DEFAULT")
    await site.sql(f"SET ROLE {writer}; TRUNCATE items; INSERT INTO items VALUES (5000)")
    await machine.pull()
    assert list(machine.items) == [5000]
    await server.uninstall()
