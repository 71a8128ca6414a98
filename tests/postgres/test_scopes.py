"""A scope is a wall, and so are `allow`, `columns`, `writable` and the server's policies."""

import asyncio
import dataclasses
import json
from uuid import UUID

import pytest

from localsync import MISSING
from localsync.postgres import Postgres, Table
from localsync.replication import Patch
from tests.gates import answered
from tests.postgres.support import (
    ITEMS,
    Machine,
    blocked,
    grant_as_the_manual_says,
    insert,
    loaded,
    put,
)
from tests.replication.conformance import delete, update

THEIRS = 424242
ROWS = f"""
    INSERT INTO items VALUES (1, 7, 'tea'), (2, 6, 'milk'), ({THEIRS}, 8, 'secret'), (4, NULL, '')
"""


async def machine_with(site, *, scopes=None, review=None, **options):
    await site.install(f"{ITEMS}; {ROWS}", Table("items", **{"scope": "shop"} | options))
    return await loaded(site.server.scoped(scopes or {"shop": 7}, review=review))


@pytest.fixture
async def machine(site):
    return await machine_with(site)


# Reading


async def test_a_remote_reads_only_its_value_or_its_list(site, machine):
    for scopes, keys in [(7, {1}), ("7", {1}), ([6, 7, 2**40], {1, 2}), ([], set())]:
        assert set((await loaded(site.server.scoped({"shop": scopes, "other": 1}))).items) == keys
    assert set((await loaded(site.server)).items) == {1, 2, 4, THEIRS}


async def test_a_scope_may_be_text_or_a_uuid_under_a_name_of_its_own(site):
    await site.install(
        "CREATE TABLE a (id int PRIMARY KEY, o uuid); CREATE TABLE b (id int PRIMARY KEY, o text)",
        Table("a", scope={"org": "o"}),
        Table("b", scope={"team": "o"}),
    )
    org, team = UUID(int=0xAB), 'it\'s {a,"b"} \\ NULL'
    remote = site.server.scoped({"org": str(org).upper(), "team": team})
    machine = await loaded(remote, a="id", b="id")
    assert await machine.decide(insert(1, store="a", o=org), insert(1, store="b", o=team)) is None
    await site.sql("INSERT INTO a VALUES (2, gen_random_uuid()); INSERT INTO b VALUES (2, 'b')")
    await machine.pull()
    assert machine.rows == {"a": {1: {"id": 1, "o": org}}, "b": {1: {"id": 1, "o": team}}}


async def test_it_hears_nothing_of_other_scopes_not_even_keys(site, machine):
    waiting = asyncio.create_task(machine.remote.wait(machine.request()))
    neighbour = await loaded(site.server.scoped({"shop": 8}))
    await site.sql("UPDATE items SET stock = 1 WHERE id <> 1; DELETE FROM items WHERE id <> 1")
    await answered(neighbour.remote.wait(neighbour.request()))
    [page] = await machine.pull()
    assert (page.rows, page.removed) == ({}, {})
    assert not waiting.done()
    await site.sql("DELETE FROM items")
    await answered(waiting)


async def test_a_row_that_leaves_is_removed_and_one_that_enters_arrives(site, machine):
    await site.sql("UPDATE items SET shop = CASE id WHEN 1 THEN 8 ELSE 7 END WHERE id IN (1, 4)")
    [page] = await machine.pull()
    assert (page.removed, list(machine.items)) == ({"items": [1]}, [4])


async def test_a_table_is_blocked_with_no_value_for_its_scope_or_an_unfit_one(site, machine):
    for scopes in ({}, {"org": 7}, {"shop": "7 OR true"}, {"shop": UUID(int=7)}):
        stranger = Machine(site.server.scoped(scopes))
        await blocked(stranger.pull(), "scope 'shop'")
        await blocked(stranger.decide(delete(1)), "scope 'shop'")


@pytest.mark.parametrize("value", [None, [7, None], True, 7.0, b"7", {"a": 7}, [[7]]])
def test_a_scopes_value_of_another_type_is_a_type_error(value):
    with pytest.raises(TypeError, match="the value of the scope 'shop'"):
        Postgres("").scoped({"shop": value})


async def test_only_installed_tables_can_be_reached(site, machine):
    await site.sql("CREATE TABLE secrets (id int PRIMARY KEY)")
    for store in ("secrets", "public.items", "pg_authid", "log", "items\0"):
        await blocked(Machine(site.server, **{store: "id"}).pull(), "no table is installed")
        await blocked(Machine(site.server).decide(insert(1, store=store)), "no table is installed")


async def test_another_scopes_cursor_resets_every_store_and_shows_nothing(site, machine):
    await site.install("CREATE TABLE shared (id int PRIMARY KEY)", "shared")
    machine = await loaded(site.server.scoped({"shop": 8}), items="id", shared="id")
    await site.sql(f"DELETE FROM items WHERE id = {THEIRS}")
    machine.remote = site.server.scoped({"shop": 7})
    [page] = await machine.pull()
    assert (set(page.reset), page.removed, list(machine.items)) == ({"items", "shared"}, {}, [1])


async def test_a_write_is_applied_once_across_a_change_of_scope(site, machine):
    sale = machine.write(update(1, add={"stock": 1}))
    for shops in (7, [6, 7], 8):
        assert await site.server.scoped({"shop": shops}).push([sale]) == [None]
    assert (await site.sql.rows())[1]["stock"] == 1


def forgeries(value):
    """The JSON value, with each part in turn put out of order."""
    yield from [None, -1, 0, 3, 2**63 - 1, 2**70, "", "'; --", "\0", "items", [], ["8"], ["x", "y"]]
    if isinstance(value, list):
        for place, part in enumerate(value):
            for forged in forgeries(part):
                yield [*value[:place], forged, *value[place + 1 :]]


async def test_a_forged_cursor_neither_fails_nor_shows_another_scope(site, machine, monkeypatch):
    monkeypatch.setattr("localsync._postgres.pull.PAGE_ROWS", 2)
    await site.sql("INSERT INTO items SELECT generate_series(10, 19), 7")
    machine.cursor = None
    await machine.take_page()
    await site.sql(f"UPDATE items SET stock = 1; DELETE FROM items WHERE id = {THEIRS}")
    await machine.take_page()  # now it is part of the way through both a load and the log
    for forged in forgeries(json.loads(machine.cursor)):
        machine.cursor = json.dumps(forged)
        page = await machine.take_page()
        assert {row["shop"] for row in page.rows.get("items", ())} <= {7}
        assert page.removed == {}


async def test_a_pull_reads_only_its_own_scopes_part_of_the_log(site, machine):
    """The server counts the entries that it reads, and reports them when a session ends."""
    await site.sql("INSERT INTO items SELECT generate_series(10, 5000), 8")
    await site.sql("UPDATE items SET stock = 1 WHERE id = 1; ANALYZE localsync.log")
    async with Postgres(site.direct_url) as server:
        machine.remote = server.scoped({"shop": 7})
        await machine.pull()
    assert machine.items[1]["stock"] == 1
    log = "FROM pg_stat_all_tables WHERE relid = 'localsync.log'::regclass"
    await site.sql.until(f"seq_tup_read + idx_tup_fetch > 0 {log}")
    assert await site.sql.value(f"SELECT seq_tup_read + idx_tup_fetch {log}") < 20


# Writing

TRESPASSES = [
    (update(THEIRS, name="x"), "gone"),
    (update(THEIRS, shop=7), "gone"),
    (update(THEIRS, name="x", expect={"name": "secret"}), "gone"),
    (update(THEIRS, name="x", expect={"name": "wrong"}), "gone"),
    (update(4, name="x"), "gone"),
    (delete(THEIRS), "gone"),
    (delete(THEIRS, expect={}), "gone"),
    (put(THEIRS, shop=7, name="x"), "forbidden"),
    (put(THEIRS, shop=8, name="x"), "forbidden"),
    (insert(THEIRS, shop=7), "exists"),
    (insert(9, shop=8), "forbidden"),
    (insert(9, shop=8, name="secret"), "forbidden"),
    (insert(9), "forbidden"),
    (put(9), "forbidden"),
    (update(1, shop=8), "forbidden"),
    (update(1, shop=MISSING), "forbidden"),
    (update(1, add={"shop": 1}), "forbidden"),
    (update(1, name="secret"), "invalid"),
    (update(1, name="to be moved"), "forbidden"),
]


@pytest.mark.parametrize("author", ["the machine", "the review"])
async def test_a_write_past_the_scope_is_rejected_and_quotes_no_row(site, author):
    async def review(mutation):
        return dataclasses.replace(mutation, patches=[patch])

    machine = await machine_with(site, review=review if author == "the review" else None)
    await site.sql(
        """ALTER TABLE items ADD UNIQUE (name);
        CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.shop := 8; RETURN NEW; END';
        CREATE TRIGGER move BEFORE UPDATE ON items
        FOR EACH ROW WHEN (NEW.name = 'to be moved') EXECUTE FUNCTION move()"""
    )
    before = await site.sql.rows()
    for patch, code in TRESPASSES:
        refusal = await machine.decide(patch if author == "the machine" else update(1, stock=1))
        assert refusal is not None, patch
        assert (patch, refusal.code) == (patch, code)
        assert "secret" not in repr(refusal)
    assert await site.sql.rows() == before


async def test_a_row_may_move_between_a_remotes_own_scopes(site):
    machine = await machine_with(site, scopes={"shop": [6, 7]})
    assert await machine.decide(update(1, shop=6), put(2, shop=7)) is None


async def test_a_scoped_remote_only_reads_a_shared_table_until_allow_says_otherwise(site):
    machine = await machine_with(site, scope=None)
    assert len(machine.items) == 4
    writes = [insert(9), put(10), put(1, name="x"), update(1, name="y"), delete(2)]
    assert [await machine.code(patch) for patch in writes] == ["forbidden"] * 5
    assert await Machine(site.server).decide(put(1, name="z")) is None
    await site.server.install([Table("items", allow=["insert", "update", "delete"])])
    assert await machine.decide(*writes) is None


@pytest.mark.parametrize("review", ["none", "passes", "adds a field", "changes the kind"])
@pytest.mark.parametrize("allowed", ["insert", "update", "delete"])
async def test_allow_binds_each_patch_and_a_put_as_what_it_turns_out_to_be(site, allowed, review):
    def revised(patch):
        if patch.kind == "put" and review == "changes the kind":
            patch = dataclasses.replace(patch, kind="update" if patch.key == 1 else "insert")
        return dataclasses.replace(patch, set={**patch.set, "stock": 1})

    async def reviewer(mutation):
        if review != "passes":
            return dataclasses.replace(mutation, patches=[*map(revised, mutation.patches)])

    machine = await machine_with(
        site, allow=[allowed], review=None if review == "none" else reviewer
    )
    writes = [
        ("insert", insert(9, shop=7)),
        ("insert", put(10, shop=7)),
        ("update", put(1, shop=7, name="x")),
        ("update", update(1, name="y")),
        ("delete", delete(1)),
    ]
    for operation, patch in writes:
        assert await machine.code(patch) == (None if operation == allowed else "forbidden")


async def test_columns_hides_the_rest_from_reads_writes_and_checks(site):
    machine = await machine_with(site, columns=["stock"])
    assert machine.items == {1: {"id": 1, "shop": 7, "stock": 0}}
    for patch in [
        update(1, name="x"),
        put(1, shop=7, name=None),
        insert(9, shop=7, name="x"),
        update(1, stock=1, expect={"name": "tea"}),
        delete(1, expect={"name": "wrong"}),
    ]:
        refusal = await machine.decide(patch)
        assert (refusal.code, refusal.fields) == ("forbidden", ("name",))
    assert await machine.decide(put(1, shop=7, stock=2)) is None
    await site.sql("ALTER TABLE items ADD cost int")
    assert await machine.reloaded() == set()
    assert (machine.items[1]["stock"], (await site.sql.rows())[1]["name"]) == (2, "tea")


async def test_writable_allows_besides_only_the_key_and_the_scope_of_a_new_row(site):
    machine = await machine_with(site, scopes={"shop": [6, 7]}, writable=[])
    for patch, field in [
        (update(1, name="x"), "name"),
        (update(1, name=MISSING), "name"),
        (update(1, add={"stock": 1}), "stock"),
        (update(1, shop=6), "shop"),
        (put(1, shop=6), "shop"),
        (put(1, shop=7, name=None), "name"),
        (insert(9, shop=7, stock=1), "stock"),
    ]:
        refusal = await machine.decide(patch)
        assert (refusal.code, refusal.fields) == ("forbidden", (field,))
    blank = {"name": None, "stock": None}  # as a typed row has them
    assert await machine.decide(insert(9, shop=7, **blank), put(10, shop=6), put(1, shop=7)) is None
    assert await machine.decide(delete(1, expect={"name": "tea"})) is None


async def test_a_review_may_write_what_the_machine_may_not_and_sees_nothing_forbidden(site):
    seen = []

    async def review(mutation):
        """It translates an old version's store and field, and stamps the row."""
        [patch] = mutation.patches
        seen.append(patch)
        fields = {"stock": patch.set["count"], "name": "stamped"}
        revised = Patch(store="items", key=1, kind="update", set=fields)
        return dataclasses.replace(mutation, patches=[revised])

    machine = await machine_with(site, review=review, columns=["stock"], allow=["update"])
    assert await machine.code(update(1, count=1, name="mine")) == "forbidden"
    assert await machine.decide(update(1, count=2)) is None
    assert await machine.decide(update(1, store="goods", count=3)) is None
    assert len(seen) == 2
    assert (await site.sql.rows())[1] == {"id": 1, "shop": 7, "name": "stamped", "stock": 3}


# The server's own policies

POLICIES = """
    ALTER TABLE items ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON items USING (shop = nullif(current_setting('app.shop', true), '')::int);
    CREATE POLICY frozen ON items AS RESTRICTIVE FOR UPDATE USING (name <> 'frozen');
    CREATE POLICY kept ON items AS RESTRICTIVE FOR DELETE USING (name <> 'kept');
    INSERT INTO items VALUES (5, 7, 'frozen'), (6, 7, 'kept')"""


@pytest.fixture
async def policed(site, make_role):
    role, url = make_role()
    table = Table("items", allow=["insert", "update", "delete"])
    await site.install(f"{ITEMS}; {ROWS}; {POLICIES}", table)
    await grant_as_the_manual_says(site, role)
    return await site.connect(url)


async def test_a_write_that_a_policy_forbids_is_rejected(site, policed):
    machine = Machine(policed.scoped({}, settings={"app.shop": "7"}))
    before = await site.sql.rows()
    for patch, code in [
        (insert(9, shop=8), "forbidden"),
        (update(1, shop=8), "forbidden"),
        (update(5, stock=1), "forbidden"),
        (update(5, stock=1, expect={"stock": 0}), "forbidden"),
        (put(5, stock=1), "forbidden"),
        (put(THEIRS, shop=7), "forbidden"),
        (delete(6), "forbidden"),
        (insert(THEIRS, shop=7), "exists"),
        (update(THEIRS, stock=1), "gone"),
        (delete(THEIRS, expect={}), "gone"),
    ]:
        assert (patch, await machine.code(patch)) == (patch, code)
    assert await site.sql.rows() == before
    assert await machine.decide(update(6, stock=1), delete(5, expect={"name": "frozen"})) is None


async def test_settings_choose_what_a_policy_shows_and_reach_no_other_remote(site, policed):
    machine = await loaded(policed.scoped({}, settings={"app.shop": "7"}))
    await machine.decide(update(1, stock=1))
    assert set(machine.items) == {1, 5, 6}
    assert (await loaded(policed)).items == {}
    assert await Machine(policed).code(update(1, stock=2)) == "gone"

    machine.remote = policed.scoped({}, settings={"app.shop": "6"})
    await machine.pull()
    assert set(machine.items) == {2}
    await site.sql("ALTER POLICY own ON items USING (id = 4)")
    await machine.pull()
    assert set(machine.items) == {4}


async def test_settings_are_set_for_each_mutation_and_cause_no_reload(site, machine):
    await site.sql("ALTER TABLE items ALTER name SET DEFAULT current_setting('app.user')")
    user = "O'Neil $text$ \\ {} %s"
    machine.remote = site.server.scoped({"shop": 7}, settings={"app.user": user})
    await machine.push(*(machine.write(insert(key, shop=7)) for key in (10, 11)))
    assert await machine.reloaded() == set()
    assert [machine.items[key]["name"] for key in (10, 11)] == [user, user]


@pytest.mark.parametrize("pull", [True, False])
async def test_a_difference_cannot_put_a_row_in_another_scope(site, pull):
    await site.install(ITEMS, Table("items", scope="shop", pull=pull))
    machine = Machine(site.server.scoped({"shop": 7}))
    for fields in ({"id": 1}, {"id": 1, "shop": 7}):
        patch = Patch(store="items", key=1, kind="insert", set=fields, add={"shop": 8})
        assert await machine.code(patch) is not None
    assert await site.sql.rows() == {}


@pytest.mark.parametrize("pull", [True, False])
@pytest.mark.parametrize("key", ["id", "shop, id"])
async def test_nor_can_a_generated_scope(site, pull, key):
    table = f"""CREATE TABLE items (
        id int, till int, shop int GENERATED ALWAYS AS (till / 100) STORED, PRIMARY KEY ({key})
    )"""
    await site.install(table, Table("items", scope="shop", pull=pull))
    machine = Machine(site.server.scoped({"shop": 7}))

    async def code_for(till):
        fields = {"id": till, "shop": 7, "till": till}
        row_key = till if key == "id" else (7, till)
        return await machine.code(Patch(store="items", key=row_key, kind="insert", set=fields))

    assert [await code_for(801), await code_for(701)] == ["forbidden", None]
    assert list(await site.sql.rows()) == [701]
