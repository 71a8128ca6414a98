"""`postgres install`, `uninstall` and `reset`, on a real server."""

import asyncio
from datetime import timedelta

import psycopg
import pytest

from e2e.cli.support import in_one_process
from localsync.postgres import Table
from tests.postgres.support import ITEMS, blocked, insert, loaded

IS_INSTALLED = "SELECT to_regnamespace('localsync') IS NOT NULL"
OPTIONS = "SELECT store, scope_name, scope_column, pull, allow, columns, writable"


async def options(site, schema="public"):
    [row] = await site.sql(f"{OPTIONS} FROM localsync.tables WHERE schema = $1", schema)
    return tuple(row.values())


async def test_each_option_is_kept_until_it_is_given_again_or_undone(cli, site):
    await site.sql(ITEMS)
    await site.server.install([Table("items", store="goods")], keep=timedelta(days=3))
    install = ("postgres", "install", "-", "items")
    await cli.ok(*install, "--scope", "till=shop", "--allow", "insert, update", "--no-pull")
    outcome = await cli.ok(*install, "--columns", "name", "--columns", "stock", "--writable", "")
    kept = ("goods", "till", "shop", False, ["insert", "update"])
    assert await options(site) == (*kept, ["name", "stock"], [])
    shown = "public.items goods id till=shop no insert,update name,stock ''"
    assert outcome.out.splitlines()[-1].split() == shown.split()

    await site.sql("ALTER TABLE items DROP COLUMN stock")  # which a kept option still names
    await site.sql("UPDATE localsync.tables SET pull = true WHERE name = 'items'")  # as the manual
    await cli.ok(*install, "--scope", "default", "--allow", "default")
    assert await options(site) == ("goods", None, None, True, None, ["name", "stock"], [])
    assert await site.sql.value("SELECT keep FROM localsync.state") == timedelta(days=3)
    machine = await loaded(site.server, goods="id")
    await site.sql("INSERT INTO items VALUES (1, 7, 'tea')")
    await machine.pull()
    assert machine.rows == {"goods": {1: {"id": 1, "name": "tea"}}}


async def test_schema_chooses_between_tables_of_one_name(cli, site):
    await site.sql(f"{ITEMS}; CREATE SCHEMA old; CREATE TABLE old.items (LIKE items INCLUDING ALL)")
    await site.server.install(["items", Table("items", schema="old", store="archive")])
    await cli.ok("postgres", "install", "-", "items", "--schema", "old", "--scope", "shop")
    assert (await options(site, "old"))[:3] == ("archive", "shop", "shop")
    assert (await options(site))[:3] == ("items", None, None)


async def test_sql_changes_nothing_and_a_plain_client_installs_with_it(cli, site):
    await site.sql(f'{ITEMS}; CREATE TABLE "caf\xe9\xa0%" (id int PRIMARY KEY, shop int)')
    install = ("postgres", "install", "-", "items", "caf\xe9\xa0%", "--sql")
    script = (await cli(*install, "--scope", "shop", env={"PYTHONIOENCODING": "ascii"})).out
    assert not await site.sql.value(IS_INSTALLED)
    await site.sql(script)
    before = await site.sql("SELECT xmin::text, * FROM localsync.tables")
    again = (await cli(*install)).out  # which has kept the scope
    assert await site.sql("SELECT xmin::text, * FROM localsync.tables") == before
    await site.sql(script)
    await site.sql(again)

    machine = await loaded(site.server.scoped({"shop": 7}))
    await site.sql("INSERT INTO items (id, shop) VALUES (1, 7), (2, 8)")
    assert await machine.code(insert(3, shop=7)) is None
    assert await machine.code(insert(4, shop=8)) == "forbidden"
    await machine.pull()
    assert sorted(machine.items) == [1, 3]


async def test_a_script_lists_its_options_and_changes_none_that_it_was_not_given(cli, site):
    await site.sql(ITEMS)
    made = await cli("postgres", "install", "-", "items", "--allow", "update", "--sql")
    listed = "public.items items id default yes update default default"
    assert made.err.splitlines()[-1].split() == listed.split()
    assert made.out.startswith("".join(f"-- {line}\n" for line in made.err.splitlines()))

    for other in ({"scope": "shop"}, {"writable": []}, {"pull": False}, {"store": "goods"}):
        await site.server.install([Table("items", **other)])
        with pytest.raises(psycopg.Error, match="installed here with other options"):
            await site.sql(made.out)
    await site.server.install([Table("items", allow=["delete"])])
    await site.sql(made.out)
    assert await options(site) == ("items", None, None, True, ["update"], None, None)


async def test_a_moved_table_keeps_its_options_and_one_that_cannot_be_followed_is_named(site):
    await site.install(
        f"{ITEMS}; CREATE TABLE logs (id int PRIMARY KEY)",
        Table("items", scope="shop", allow=["insert"], columns=["name"]),
        Table("logs", pull=False),
    )
    await site.sql(
        "CREATE SCHEMA app; ALTER TABLE items SET SCHEMA app; ALTER TABLE logs RENAME TO events"
    )
    commands = [
        ("postgres", "install", "-", "items", "--schema", "app", "--writable", "name"),
        ("postgres", "install", "-", "events"),
    ]
    moved, renamed = await asyncio.to_thread(in_one_process, commands)
    assert (moved.status, moved.err) == (0, "")
    kept = ("items", "shop", "shop", True, ["insert"], ["name"])
    assert await options(site, "app") == (*kept, ["name"])
    assert "public.logs was installed for upload only, and is gone" in renamed.err


async def test_giving_up_on_a_lock_is_a_timeout(site):
    await site.install(ITEMS, "items")
    await site.sql("BEGIN; INSERT INTO items VALUES (1)")
    commands = [
        ("postgres", "install", "-", "items", "--scope", "shop"),
        ("postgres", "uninstall", "-", "--yes"),
    ]
    impatient = "from localsync._postgres import install; install.LOCK_PATIENCE = 0"
    for outcome in await asyncio.to_thread(in_one_process, commands, setup=impatient):
        outcome.failed(3, "held a lock", "nothing was changed")


async def test_reset_and_uninstall_ask_first(cli, site, postgres_database):
    await site.install(ITEMS, "items")
    machine = await loaded(site.server)
    for declined in await asyncio.gather(
        cli.on_terminal("postgres", "reset", "-", typed=b"n\n"),
        cli.on_terminal("postgres", "uninstall", "-", typed=b"\n"),
    ):
        assert (declined.status, repr(postgres_database) in declined.err) == (1, True)
    assert await machine.reloaded() == set()
    assert (await cli.on_terminal("postgres", "reset", "-", typed=b"y\n")).status == 0
    assert await machine.reloaded() == {"items"}
    assert "Uninstalled 1 table" in (await cli.ok("postgres", "uninstall", "-", "--yes")).out
    assert not await site.sql.value(IS_INSTALLED)
    await blocked(machine.pull(), "not installed")


async def test_each_failure_names_its_cause_and_installs_nothing(site, make_role, tmp_path):
    await site.sql(ITEMS)
    _, url = make_role(password="right")
    commands = [
        ("postgres", "install", "-", "items", "itmes\x1b"),
        ("postgres", "install", "-", "items", "--writable", "stok"),
        ("postgres", "reset", "-", "--yes"),
        ("postgres", "install", url.replace(":right@", ":hunter2@"), "items"),
        ("postgres", "install", f"host={tmp_path} password=hunter2", "items"),
    ]
    outcomes = await asyncio.to_thread(in_one_process, commands)
    causes = [
        (r"no table 'itmes\x1b'", "--schema"),
        ("no column 'stok'",),
        ("not installed", "`localsync postgres install`"),
        ("authentication failed",),
        ("connection",),
    ]
    for outcome, cause in zip(outcomes, causes, strict=True):
        outcome.failed(1, *cause)
        assert "hunter2" not in outcome.err
    assert not await site.sql.value(IS_INSTALLED)
