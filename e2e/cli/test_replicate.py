"""`replicate`, through a real PostgreSQL and through a gateway."""

import asyncio
import signal

import pytest
from starlette.exceptions import HTTPException

import localsync
from e2e.cli.support import finish, in_one_process, until_said
from localsync import F, blocking
from localsync.http import gateway
from localsync.postgres import Table
from localsync.replication import MemoryRemote
from tests.gateways import gateway_to, serving_app
from tests.postgres.support import ITEMS

SEATS = "CREATE TABLE seats (line text, n int, PRIMARY KEY (line, n))"


@pytest.fixture
async def shop(site):
    await site.install(f"{ITEMS}; {SEATS}", Table("items", scope="shop"), "seats")
    await site.sql("INSERT INTO items VALUES (1, 7, 'tea', 5), (2, 8, 'jam', 5), (3, 9, 'ink', 5)")
    await site.sql("INSERT INTO seats VALUES ('a', 1)")
    return site


async def test_once_makes_the_stores_with_their_tables_keys_and_syncs_both_ways(cli, shop):
    once = ("replicate", "till", "-", "items", "seats", "--once", "--scope", "shop=7")
    outcome = await cli.ok(*once, "--scope", "shop=8", "--merge", "items.stock=add")
    assert outcome.out == "Synced 'till'.\n"
    async with localsync.connect("till", create=False) as db:
        items, seats = await db.collection("items"), await db.collection("seats")
        assert (sorted(items), list(seats)) == ([1, 2], [("a", 1)])

        async def race():
            await items.update(1, lambda row: row.update(stock=row["stock"] - 1))
            await shop.sql("UPDATE items SET stock = stock + 10 WHERE id = 1")

        await race()
        outcome = await cli(*once, "--merge", "none")  # that write was queued under the merge
        assert "merge items.stock=add is dropped" in outcome.err
        await db.refresh()
        assert (list(items), items[1]["stock"]) == ([1], 14)
        await race()
        outcome = await cli(*once)
    assert outcome.status == 0
    assert "'conflict'" in outcome.err and "holds 1 rejected write;" in outcome.err
    assert (await shop.sql.rows())[1]["stock"] == 24


async def test_it_runs_beside_a_blocking_program(cli, shop):
    command = ("replicate", "till", "-", "items", "--scope", "shop=7")
    await cli.ok(*command, "--once", "--merge", "items.stock=add")
    await shop.sql(
        """CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN NEW.name := 'tea: ' || NEW.stock; RETURN NEW; END $$;
        CREATE TRIGGER stamp BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION stamp();
        UPDATE items SET stock = stock + 10 WHERE id = 1"""
    )

    def sell_and_wait_for_the_servers_stamp():
        with blocking.connect("till", create=False) as db:
            items = db.collection("items")
            items.update(1, lambda row: row.update(stock=row["stock"] - 1))
            return items.where(F.name == "tea: 14").wait(timeout=60)

    process = await cli.start(*command)
    try:
        [row] = await asyncio.to_thread(sell_and_wait_for_the_servers_stamp)
    finally:
        process.terminate()
        outcome = await finish(process)
    assert (outcome.status, row["stock"], (await shop.sql.rows())[1]["stock"]) == (0, 14, 14)


async def test_what_the_server_does_not_accept_makes_nothing(
    cli, shop, folder, make_role, tmp_path
):
    _, url = make_role(password="right")
    cases = {
        ("-", "itmes"): "for the store 'itmes' (the server has items, seats)",
        ("-", "seats", "--key", "seats=n"): "has the primary key ('line', 'n')",
        ("-", "items", "--scope", "shpo=7"): "has the scope 'shop'",
        (url.replace(":right@", ":hunter2@"), "items"): "authentication failed",
        (f"host={tmp_path} password=hunter2", "items"): "replication is offline",
    }

    async def attempt(args, cause):
        process = await cli.start("replicate", "till", *args)
        said = await until_said(process, "Nothing changes until")
        process.terminate()
        outcome = await finish(process)
        assert (outcome.status, outcome.err) == (0, "Stopped; nothing was changed.\n")
        assert cause in said and "hunter2" not in said

    await asyncio.gather(*(attempt(*case) for case in cases.items()))
    assert not folder.exists()


async def test_a_mistyped_store_does_not_block_those_that_replicate_already(cli, shop):
    once = ("replicate", "till", "-", "items", "--once", "--scope", "shop=7")
    await cli.ok(*once, "--identity", "ann")
    process = await cli.start("replicate", "till", "-", "items", "saets", "--once")
    await until_said(process, "Nothing changes until the server accepts 'saets'")
    process.send_signal(signal.SIGINT)
    (await finish(process)).failed(1, "interrupted; nothing was changed")
    contradictions = [
        ("replicate", "till", "-", "seats", "--identity", "bob"),
        ("replicate", "till", "-", "items", "--key", "items=name"),
        ("replicate", "till", "-", "seats", "--merge", "seats.n=add", "--scope", "shop=7"),
    ]
    identity, key, merge = await asyncio.to_thread(in_one_process, contradictions)
    identity.failed(1, "another identity")
    key.failed(1, "has the key 'id'")
    merge.failed(1, "'n' is a key field")
    await cli.ok(*once)
    async with localsync.connect("till") as db:
        assert (await db.info()).stores == {"items": 1}


async def test_a_scope_that_is_left_out_or_limits_nothing_is_said(shop):
    once = ("replicate", "till", "-", "--once")
    commands = [
        (*once, "seats", "--scope", "shop=7"),
        (*once, "items"),
        (*once, "seats"),  # and `items` goes on, though it is not named
        (*once, "items", "--scope", "shop=7", "--scope", "org=1"),
    ]
    shared, new, existing, unknown = await asyncio.to_thread(in_one_process, commands)
    shared.failed(0, "no replicated table has the scope 'shop'")
    for outcome in (new, existing):
        outcome.failed(0, "'items' has the scope 'shop'", "replicated for every scope")
    unknown.failed(0, "no replicated table has the scope 'org'")


async def test_a_mistyped_merge_is_refused_with_a_new_store_and_otherwise_said(shop):
    once = ("replicate", "till", "-", "items", "--once", "--scope", "shop=7", "--merge")
    commands = [
        (*once, "items.stock=add"),
        (*once, "items.stok=add", "seats"),
        (*once, "items.stok=add"),
    ]
    right, with_new_store, alone = await asyncio.to_thread(in_one_process, commands)
    assert (right.status, right.err) == (0, "")
    with_new_store.failed(1, "'stok'", "no such column", "nothing was changed")
    assert "merge items.stock=add is dropped" in alone.err and "no such column" in alone.err


async def test_a_database_that_replicates_starts_with_no_server(cli, db, tmp_path):
    await (await db.replicate(MemoryRemote(), [db.collection("todos")])).close()
    options = ("--scope", "shop=7", "--merge", "todos.n=add")
    process = await cli.start("replicate", "app", f"host={tmp_path}", "todos", *options)
    assert "Replicating 'todos'" in await until_said(process, "replication is offline")


async def test_once_blames_a_leader_that_does_not_answer(cli, db):
    asked = asyncio.Event()

    class Silent(MemoryRemote):
        async def pull(self, request):
            asked.set()
            await asyncio.Event().wait()

    async with (
        db.replicate(Silent(), [db.collection("todos")]),
        serving_app(gateway_to(MemoryRemote())) as url,
    ):
        await asked.wait()
        outcome = await cli("replicate", "app", url, "todos", "--once", "--timeout", "0.5")
    assert (outcome.status, "other process" in outcome.err) == (3, True), outcome.err
    assert "longer --timeout" not in outcome.err


async def test_the_server_is_told_the_version_and_a_delete_meanwhile_is_not_undone(cli):
    versions = []

    class Deleting(MemoryRemote):
        async def pull(self, request):
            versions.append(request.version)
            await localsync.delete_database("till")
            return await super().pull(request)

    async with localsync.connect("till", version=3):
        pass
    async with serving_app(gateway_to(Deleting())) as url:
        outcome = await cli("replicate", "till", url, "todos", "--once")
    outcome.failed(1, "there is no database 'till'")
    assert (versions, await localsync.list_databases()) == ([3], [])


async def test_it_goes_on_once_the_table_is_installed_and_follows_until_ctrl_c(cli, site, db):
    await site.sql(ITEMS)
    items = await db.collection("items")
    await items.put({"id": 1, "name": "held before"})
    process = await cli.start("replicate", "app", "-", "items")
    await until_said(process, "localsync postgres install")
    await site.server.install(["items"])
    await until_said(process, "Up to date")
    assert (await site.sql.rows())[1]["name"] == "held before"
    await site.sql("INSERT INTO items (id) VALUES (2)")
    await items.where(localsync.F.id == 2).wait()
    await items.put({"id": 3})
    await site.sql.until("count(*) = 3 FROM items")
    process.send_signal(signal.SIGINT)
    outcome = await finish(process)
    assert (outcome.status, outcome.out, outcome.err[:8]) == (0, "", "Stopped;")


async def test_a_second_process_says_so_and_takes_over_from_a_killed_one(cli, shop):
    first = await cli.start("replicate", "till", "-", "items")
    await until_said(first, "Up to date")
    second = await cli.start("replicate", "till", "-", "items")
    assert "Another process is replicating" in await until_said(second, "Up to date")
    first.kill()
    await first.wait()
    await shop.sql("INSERT INTO items (id) VALUES (4)")
    async with localsync.connect("till") as db:
        await (await db.collection("items")).where(localsync.F.id == 4).wait()
    assert (await cli.json("status", "till"))["state"] == "online"
    second.kill()
    await second.wait()
    assert (await cli.json("status", "till"))["state"] == "stopped"


async def test_a_delete_ends_it_and_the_database_stays_deleted(cli, shop):
    process = await cli.start("replicate", "till", "-", "items")
    await until_said(process, "Up to date")
    assert await localsync.delete_database("till")
    (await finish(process)).failed(1, "replication stopped", "reason: delete")
    assert await localsync.list_databases() == []


async def test_a_long_load_shows_its_progress_in_plain_lines_or_in_place(cli, shop):
    await shop.sql(
        "INSERT INTO items SELECT n, 7, repeat('x', 10000) FROM generate_series(4, 400) AS n"
    )
    piped, terminal = await asyncio.gather(
        cli("replicate", "one", "-", "items", "--once"),
        cli.on_terminal("replicate", "two", "-", "items", "--once"),
    )
    for outcome in (piped, terminal):
        assert outcome.status == 0
        assert outcome.err.index("rows so far") < outcome.err.index("Received 400 rows")
    assert piped.err.replace("\n", "").isprintable()
    assert terminal.err.count("\r\x1b[KLoading") > 1


async def test_over_http_headers_are_sent_and_a_refusal_times_out_with_its_cause(cli):
    server = MemoryRemote()
    server.put("goods", {"sku": "a", "n": 1}, key="sku")

    async def remote_for(request):
        if request.headers["authorization"] != "Bearer right":
            raise HTTPException(401, f"who is {request.headers['authorization']}?")
        return server

    async with serving_app(gateway(remote_for)) as url:
        once = ("replicate", "till", url, "goods", "--once", "--header")
        process = await cli.start(*once, "Authorization: Bearer right")
        await until_said(process, "Nothing changes until")  # its key is not `id`
        process.kill()
        await cli.ok(*once, "Authorization: Bearer right", "--key", "goods=sku")
        async with localsync.connect("till") as db:
            await (await db.collection("goods")).update("a", {"n": 2})
        refused = await cli(*once, "Authorization: Bearer hunter2", "--timeout", "6")
        assert server.rows["goods"]["a"]["n"] == 1
        await cli.ok(*once, "authorization:Bearer right")
    assert server.rows["goods"]["a"]["n"] == 2
    warning, verdict = refused.err.splitlines()
    assert (refused.status, refused.out, "hunter2" in refused.err) == (3, "", False)
    assert "blocked" in warning and "401" in verdict and "1 unsent write" in verdict


async def test_an_outage_and_its_end_are_each_said_once(cli, db):
    server, todos = MemoryRemote(), db.collection("todos")
    async with serving_app(gateway_to(server)) as url:
        process = await cli.start("replicate", "app", url, "todos")
        await until_said(process, "Up to date")
        server.offline = True
        await todos.put({"id": 1})
        said = await until_said(process, "replication is offline")
        server.offline = False
        said += await until_said(process, "Online.")
        process.terminate()
        assert (await finish(process)).status == 0
    assert len(said.splitlines()) == 2, said
    assert list(server.rows["todos"]) == [1]
