"""The server's own rules hold: what they add comes back, and what breaks them is rejected alone."""

import asyncio
import dataclasses
from uuid import UUID

import pytest

from localsync import MISSING
from localsync.postgres import Table
from localsync.replication import Patch
from tests.gates import answered
from tests.postgres.support import (
    ITEMS,
    PARTITIONED_ITEMS,
    Machine,
    blocked,
    grant_as_the_manual_says,
    insert,
    loaded,
    put,
)
from tests.replication.conformance import codes, delete, update


def trigger(body, when="BEFORE INSERT OR UPDATE", name="rule"):
    return f"""
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
        CREATE TRIGGER {name} {when} ON items FOR EACH ROW EXECUTE FUNCTION {name}();"""


FILLED = f"""
    CREATE DOMAIN grade AS int NOT NULL DEFAULT 3;
    CREATE TABLE items (
        id int PRIMARY KEY,
        stock int NOT NULL DEFAULT 5,
        note text DEFAULT 'none',
        twice int GENERATED ALWAYS AS (stock * 2) STORED,
        serial int GENERATED ALWAYS AS IDENTITY,
        grade grade,
        writes int NOT NULL DEFAULT 0
    );
    {trigger("NEW.writes := NEW.writes + 1; RETURN NEW")}"""
DEFAULTS = {"id": 1, "stock": 5, "note": "none", "twice": 10, "serial": 1, "grade": 3, "writes": 1}


async def test_defaults_generated_columns_and_triggers_apply_and_come_back(site):
    await site.install(FILLED, "items")
    machine = await loaded(site.server)
    assert await machine.decide(insert(1)) is None
    await machine.pull()
    assert machine.items == {1: DEFAULTS}
    assert await machine.decide(update(1, stock=6, twice=99), update(1, twice=0)) is None
    await machine.pull()
    assert machine.items == {1: DEFAULTS | {"stock": 6, "twice": 12, "writes": 2}}


@pytest.mark.parametrize("patch", [insert, put])
async def test_a_none_is_left_to_the_default_only_in_a_whole_row_and_if_not_null(site, patch):
    await site.install(FILLED, "items")
    machine = Machine(site.server)
    nones = dict.fromkeys(["stock", "note", "serial", "grade"]) | {"twice": 99}
    assert await machine.decide(patch(1, **nones)) is None
    assert await site.sql.rows() == {1: DEFAULTS | {"note": None}}
    assert await machine.decide(update(1, stock=8), put(1, **nones | {"serial": 1})) is None
    assert (await site.sql.rows())[1]["stock"] == 8

    refusal = await machine.decide(update(1, stock=None))
    assert (refusal.code, refusal.key, refusal.fields) == ("invalid", 1, ("stock",))
    assert await machine.code(update(1, serial=7)) == "invalid"
    assert await machine.decide(delete(1, expect={"id": 1} | nones)) is None


CONSTRAINED = f"""
    CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'bad');
    CREATE TABLE items (
        id int PRIMARY KEY, name text UNIQUE, stock int CHECK (stock >= 0), code code,
        parent int REFERENCES items, later int REFERENCES items DEFERRABLE INITIALLY DEFERRED,
        room int4range, EXCLUDE USING gist (room WITH &&)
    );
    INSERT INTO items (id, name, room) VALUES (1, 'tea', '[1,5)');
    {
    trigger('''
        IF NEW.name = 'raise' THEN RAISE 'closed today'; END IF;
        IF NEW.name = 'lock' THEN RAISE lock_not_available; END IF;
        IF NEW.name = 'own' THEN RAISE SQLSTATE 'U0001'; END IF;
        IF NEW.name = 'deny' THEN RAISE insufficient_privilege; END IF;
        ASSERT NEW.name IS DISTINCT FROM 'assert';
        RAISE NOTICE 'chatter';
        RETURN NEW''')
}"""
BROKEN = [
    {"name": "tea"},
    {"name": "".join(str(n**7) for n in range(9000))},
    {"stock": -1},
    {"code": "bad"},
    {"code": "long"},
    {"parent": 99},
    {"later": 99},
    {"room": "[4,9)"},
    {"name": "raise"},
    {"name": "lock"},
    {"name": "own"},
    {"name": "assert"},
]


async def test_what_breaks_a_rule_is_rejected_whole_and_alone(site):
    await site.install(CONSTRAINED, "items")
    machine = Machine(site.server)
    outbox = []
    for number, fields in enumerate(BROKEN, 10):
        outbox += [machine.write(update(1, stock=1), insert(2, **fields))]
        outbox += [machine.write(insert(number))]
    answers = await machine.remote.push(outbox)
    assert codes(answers) == ["invalid", None] * len(BROKEN)
    rows = await site.sql.rows()
    assert (sorted(rows), rows[1]["stock"]) == ([1, *range(10, 10 + len(BROKEN))], None)

    assert "closed today" in answers[16].message
    assert await machine.code(insert(2, name="deny")) == "forbidden"
    for fields in ({"stock": -1}, {"later": 99}):
        refusal = await machine.decide(insert(2, **fields))
        assert (refusal.store, refusal.key) == ("items", 2)


async def test_a_deferred_constraint_is_judged_at_the_mutations_end(site):
    await site.install(CONSTRAINED, "items")
    assert await Machine(site.server).decide(insert(2, later=3), insert(3, later=2)) is None


async def test_patches_keep_their_order_for_foreign_and_unique_keys(site):
    await site.install(CONSTRAINED, "items")
    swap = [update(1, name="spare"), update(2, name="tea"), update(1, name="rum")]
    machine = Machine(site.server)
    assert await machine.decide(insert(3), insert(2, parent=3, name="rum"), *swap) is None
    assert (await site.sql.rows())[1]["name"] == "rum"


async def test_a_child_can_be_deleted_after_its_parent_has_cascaded(site):
    await site.install(
        """CREATE TABLE items (id int PRIMARY KEY, parent int REFERENCES items ON DELETE CASCADE);
        INSERT INTO items VALUES (1, NULL), (2, 1)""",
        "items",
    )
    assert await Machine(site.server).decide(delete(1, expect={}), delete(2, expect={})) is None
    assert await site.sql.rows() == {}


async def test_a_write_that_a_trigger_skips_is_accepted(site):
    soft_delete = "UPDATE items SET name = 'deleted' WHERE id = OLD.id; RETURN NULL"
    await site.install(
        f"""{ITEMS}; INSERT INTO items VALUES (1, 7, 'tea'); {trigger(soft_delete, "BEFORE DELETE")}
        CREATE TRIGGER quiet BEFORE UPDATE ON items
        FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
        "items",
    )
    machine = Machine(site.server)
    assert await machine.decide(update(1, name="tea"), put(1, name="tea"), delete(1)) is None
    assert (await site.sql.rows())[1]["name"] == "deleted"


async def test_a_taken_key_is_told_from_another_tables_in_a_partition_too(site):
    audit = trigger("INSERT INTO audit VALUES (1); RETURN NULL", "AFTER INSERT")
    await site.install(f"{PARTITIONED_ITEMS}; CREATE TABLE audit (id int PRIMARY KEY); {audit}")
    await site.server.install(["items"])
    machine = Machine(site.server)
    outbox = [machine.write(insert(key, checked=False)) for key in (101, 101, 102, 5000)]
    assert codes(await machine.push(*outbox)) == [None, "exists", "invalid", "invalid"]


# Keys


@pytest.mark.parametrize(
    ("column", "fit", "unfit"),
    [
        ("uuid", UUID(int=1), [str(UUID(int=2)), 2]),
        ("smallint", 1, ["2", 2**20, UUID(int=2)]),
        ("varchar(3)", "1", [2, "long", "a\0", "\ud800", UUID(int=2)]),
    ],
)
async def test_a_key_of_another_type_than_its_column_is_invalid(site, column, fit, unfit):
    await site.install(f"CREATE TABLE items (id {column} PRIMARY KEY)", "items")
    machine = Machine(site.server)
    for key in unfit:
        refusal = await machine.decide(insert(key))
        assert (refusal.code, refusal.key) == ("invalid", key)
    assert await machine.decide(put(fit), put(fit)) is None
    assert list(await site.sql.rows()) == [fit]


@pytest.mark.parametrize(
    "column",
    [
        "serial",
        "int GENERATED ALWAYS AS IDENTITY",
        "int GENERATED BY DEFAULT AS IDENTITY",
        "int DEFAULT nextval('shared')",
    ],
)
async def test_a_key_that_the_sequence_has_yet_to_give_out_is_invalid(site, column):
    table = f"CREATE SEQUENCE shared; CREATE TABLE items (id {column} PRIMARY KEY)"
    await site.install(table, "items")
    machine = Machine(site.server)
    assert await machine.code(insert(1)) == "invalid"
    await site.sql("INSERT INTO items DEFAULT VALUES; DELETE FROM items")
    assert [await machine.code(each) for each in (insert(2), put(2))] == ["invalid"] * 2
    assert await machine.decide(insert(1), insert(-5)) is None
    assert await site.sql.value("INSERT INTO items DEFAULT VALUES RETURNING id") == 2


@pytest.mark.parametrize(("step", "to_come", "never"), [(1, 100, 101), (-1, -100, -101)])
async def test_a_key_past_the_sequences_end_is_free(site, step, to_come, never):
    sequence = f"INCREMENT {step} START 0 MINVALUE -100 MAXVALUE 100"
    table = f"CREATE TABLE items (id int GENERATED ALWAYS AS IDENTITY ({sequence}) PRIMARY KEY)"
    await site.install(table, "items")
    machine = Machine(site.server)
    assert await machine.code(insert(to_come)) == "invalid"
    assert await machine.decide(insert(never), insert(-to_come)) is None


async def test_an_update_cannot_change_a_key(site):
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1)", "items")
    machine = Machine(site.server)
    for patch in (update(1, id=2), update(1, id=MISSING), update(1, add={"id": 1})):
        assert await machine.code(patch) == "invalid"
    assert await machine.decide(update(1, id=1, name="x")) is None


async def test_wrong_key_fields_block(site):
    await site.install("CREATE TABLE seats (a int, b int, PRIMARY KEY (b, a))", "seats")
    for fields in ("b", ("a", "b"), ("b", "a", "c")):
        await blocked(Machine(site.server, seats=fields).pull(), r"primary key \('b', 'a'\)")
    swapped = Patch(store="seats", key=(1, 2), kind="insert", set={"a": 1, "b": 2})
    for patch in (swapped, delete(1, store="seats")):
        await blocked(Machine(site.server).decide(patch), "primary key")
    assert await Machine(site.server).decide(dataclasses.replace(swapped, key=(2, 1))) is None


async def test_a_padded_key_is_removed_as_it_was_sent(site):
    await site.install(
        "CREATE TABLE items (id char(3) PRIMARY KEY, shop char(3))", Table("items", scope="shop")
    )
    machine = await loaded(site.server.scoped({"shop": "x"}))
    assert await machine.decide(insert("a", shop="x  ")) is None
    await machine.pull()
    assert list(machine.items) == ["a  "]
    assert await machine.decide(delete("a  ", expect={"shop": "x"})) is None
    await machine.pull()
    assert machine.items == {}


# Locks


@pytest.fixture
async def two_items(site):
    await site.install(f"{ITEMS}; INSERT INTO items VALUES (1), (2)", "items")
    return Machine(site.server), await site.session()


def sale(key):
    return update(key, add={"stock": 1}, expect={})


async def stocks(site):
    return [row["stock"] for row in await site.sql("SELECT stock FROM items ORDER BY id")]


async def test_a_push_holds_the_locks_of_one_mutation_at_a_time(site, two_items):
    machine, backend = two_items
    await backend("BEGIN; UPDATE items SET stock = 10 WHERE id = 2")
    pushing = asyncio.create_task(machine.push(machine.write(sale(1)), machine.write(sale(2))))
    await site.sql.until_waiting()
    assert await site.sql.value("SELECT stock FROM items WHERE id = 1 FOR UPDATE NOWAIT") == 1
    await backend("COMMIT")
    assert await answered(pushing) == [None, None]
    assert await stocks(site) == [1, 11]


async def test_a_check_sees_the_write_that_it_waited_for(site, two_items):
    machine, backend = two_items
    await backend("BEGIN; UPDATE items SET stock = 10")
    pushing = asyncio.create_task(machine.code(update(1, stock=1, expect={"stock": 0})))
    await site.sql.until_waiting()
    await backend("COMMIT")
    assert await answered(pushing) == "conflict"


@pytest.mark.parametrize("patch", [put(3, stock=1), update(1, stock=1), sale(1)])
async def test_a_write_lands_on_a_row_that_was_made_while_it_waited(site, two_items, patch):
    machine, backend = two_items
    await backend(f"BEGIN; DELETE FROM items; INSERT INTO items VALUES ({patch.key})")
    pushing = asyncio.create_task(machine.decide(patch))
    await site.sql.until_waiting()
    await backend("COMMIT")
    assert await answered(pushing) is None
    assert await stocks(site) == [1]


async def test_a_loop_that_outlives_its_machine_applies_nothing_twice(site, two_items):
    machine, backend = two_items
    outbox = [machine.write(sale(1)), machine.write(sale(2)), machine.write(sale(1))]
    await backend("BEGIN; SELECT FROM items WHERE id = 2 FOR UPDATE")
    abandoned = asyncio.create_task(machine.push(*outbox))
    await site.sql.until_waiting()
    abandoned.cancel()
    again = asyncio.create_task(machine.push(*outbox))
    await asyncio.wait([abandoned])
    await site.sql.until_waiting(2)
    await backend("COMMIT")
    assert await answered(again) == [None] * 3
    assert await stocks(site) == [2, 1]


async def test_a_deadlock_is_tried_again(site, two_items):
    machine, backend = two_items
    await backend("SET deadlock_timeout = '1min'; BEGIN; UPDATE items SET stock = 10 WHERE id = 2")
    pushing = asyncio.create_task(machine.decide(sale(1), sale(2)))
    await site.sql.until_waiting()
    await backend("UPDATE items SET stock = stock + 10 WHERE id = 1; COMMIT")
    assert await answered(pushing) is None
    assert await stocks(site) == [11, 11]


async def test_a_serialization_failure_is_tried_again(site, two_items, postgres_database):
    machine, backend = two_items
    await site.sql(
        f"ALTER DATABASE {postgres_database} SET default_transaction_isolation = serializable"
    )
    machine.remote = await site.connect(site.direct_url)
    await backend("BEGIN; UPDATE items SET stock = 10")
    pushing = asyncio.create_task(machine.decide(sale(1)))
    await site.sql.until_waiting()
    await backend("COMMIT")
    assert await answered(pushing) is None
    assert await stocks(site) == [11, 10]
    await machine.pull()


async def test_ten_seconds_wait_for_a_lock_blocks_and_rejects_nothing(site, two_items):
    machine, backend = two_items
    await backend("BEGIN; LOCK items")
    mutation = machine.write(sale(1))
    calls = [machine.push(mutation), machine.pull(), site.server.uninstall()]
    await asyncio.gather(*(blocked(call, "a lock for over 10 seconds") for call in calls))
    await backend("COMMIT")
    assert await machine.push(mutation) == [None]


async def test_a_push_that_runs_out_of_time_answers_what_it_has(site):
    await site.install(f"{ITEMS}; {trigger('PERFORM pg_sleep(0.2); RETURN NEW')}", "items")
    machine = Machine(await site.connect(timeout=2))
    outbox = [machine.write(insert(key)) for key in range(50)]
    answers = await machine.remote.push(outbox)
    assert 0 < len(answers) < 50
    assert list(await site.sql.rows()) == list(range(len(answers)))


async def test_our_transactions_end_if_their_machine_vanishes(site, make_role):
    """A policy sees the settings of a pull's transaction."""
    role, url = make_role()
    await site.install(
        f"""{ITEMS}; INSERT INTO items VALUES (1); ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY bounded ON items USING (
            current_setting('idle_in_transaction_session_timeout')::interval BETWEEN '1s' AND '30s'
        )""",
        "items",
    )
    await grant_as_the_manual_says(site, role)
    assert list((await loaded(await site.connect(url))).items) == [1]


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ("name regconfig", "klingon"),
        (
            "name text, parsed tsquery GENERATED ALWAYS AS (to_tsquery('simple', name)) STORED",
            "a b",
        ),
        ("name text CHECK (one_word(name) <> '')", "a b"),
    ],
)
async def test_a_value_is_to_blame_whatever_the_code_of_its_error(site, columns, name):
    await site.install(
        f"""CREATE FUNCTION one_word(text) RETURNS text LANGUAGE sql
            AS $$SELECT (SELECT unnest(string_to_array($1, ' ')))$$;
        CREATE TABLE items (id int PRIMARY KEY, {columns})""",
        "items",
    )
    machine = Machine(site.server)
    assert await machine.code(insert(1, name=name)) == "invalid"
    assert await machine.code(insert(1, name="english")) is None


async def test_a_key_that_is_only_made_from_a_sequence_is_not_held_to_it(site):
    await site.install(
        """CREATE SEQUENCE tick;
        CREATE TABLE items (id bigint PRIMARY KEY DEFAULT 1000000 + nextval('tick') % 1024)""",
        "items",
    )
    assert await Machine(site.server).code(insert(1_000_001)) is None


async def test_a_json_null_is_checked_like_any_other_value(site):
    await site.install(
        """CREATE TABLE items (id int PRIMARY KEY, data jsonb NOT NULL DEFAULT '{}');
        INSERT INTO items VALUES (1, 'null'), (2, '"theirs"')""",
        "items",
    )
    machine = Machine(site.server)
    mine = [update(key, expect={"data": None}, data="mine") for key in (1, 2)]
    assert [await machine.code(patch) for patch in mine] == [None, "conflict"]


async def test_an_upload_needs_no_policy_that_shows_it(site, make_role):
    role, url = make_role()
    await site.install(
        f"""{ITEMS}; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY only_add ON items FOR INSERT WITH CHECK (true)""",
        Table("items", scope="shop", pull=False),
    )
    await grant_as_the_manual_says(site, role)
    machine = Machine((await site.connect(url)).scoped({"shop": 7}))
    assert [await machine.code(insert(shop, shop=shop)) for shop in (7, 8)] == [None, "forbidden"]
    assert list(await site.sql.rows()) == [7]
