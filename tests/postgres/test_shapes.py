"""A patch means the same whether its shape has code of its own, or shares the generic code."""

import pytest

from localsync.postgres import Table
from tests.postgres.support import Machine, blocked, grant_as_the_manual_says, insert, put
from tests.replication.conformance import delete, update

TABLE = """
    CREATE TYPE mood AS ENUM ('good');
    CREATE TABLE items (
        id int PRIMARY KEY, shop int DEFAULT 8, stock int DEFAULT 5, "it's $1 {a}\\" text,
        mood mood, serial int GENERATED ALWAYS AS IDENTITY, counts int DEFAULT 0
    );
    CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.counts := OLD.counts + 1;
        RETURN CASE WHEN NEW.stock <> 13 THEN NEW END;
    END $$;
    CREATE TRIGGER tally BEFORE UPDATE OF stock ON items FOR EACH ROW EXECUTE FUNCTION tally();
"""
ODD = "it's $1 {a}\\"


@pytest.fixture(autouse=True, params=["own", "generic"])
def code(request, monkeypatch):
    if request.param == "generic":
        monkeypatch.setattr("localsync._postgres.repertoire._ROOM", 0)


async def test_a_statement_names_only_the_fields_of_its_patch(site):
    await site.install(TABLE, "items")
    patches = [
        insert(1),
        put(2, stock=None),
        update(1, **{ODD: "'; --"}, mood="good"),
        update(2, add={"stock": 3}),
        update(2, stock=13),  # which the trigger skips
        put(1, serial=9),
    ]
    assert await Machine(site.server).decide(*patches) is None
    assert await site.sql.rows() == {
        1: {"id": 1, "shop": 8, "stock": 5, ODD: "'; --", "mood": "good", "serial": 1, "counts": 0},
        2: {"id": 2, "shop": 8, "stock": 3, ODD: None, "mood": None, "serial": 2, "counts": 1},
    }


@pytest.mark.parametrize("pull", [True, False])
async def test_the_verdicts(site, pull):
    await site.install(TABLE, Table("items", scope="shop", pull=pull))
    await site.sql("INSERT INTO items VALUES (1, 7), (2, 8)")
    machine = Machine(site.server.scoped({"shop": 7}))
    conflict = await machine.decide(update(1, expect={"counts": 1, "shop": 7, "stock": 1}))
    assert (conflict.code, conflict.fields) == ("conflict", ("counts", "stock"))
    for patch, code in [
        (insert(1, shop=7, checked=False), "exists"),
        (insert(3), "forbidden"),
        (insert(3, shop=7), None),
        (put(2, shop=7), "forbidden"),
        (update(1, add={"shop": 1}), "forbidden"),
        (update(1, mood="bad"), "invalid"),
        (update(1, stock=2**40), "invalid"),
        (update(2, stock=1), "gone"),
        (update(2, expect={}), "gone"),
        (delete(1, expect={"id": 1, "stock": 5, "mood": None}), None),
    ]:
        assert await machine.code(patch) == code, patch


async def test_a_grant_is_needed_only_for_the_columns_that_are_set(site, make_role):
    await site.install(TABLE, "items")
    role, url = make_role()
    await grant_as_the_manual_says(site, role)
    await site.sql(f"REVOKE INSERT, UPDATE ON items FROM {role}")
    await site.sql(f"GRANT INSERT (id, stock), UPDATE (stock) ON items TO {role}")
    machine = Machine(await site.connect(url))
    assert await machine.decide(insert(1, stock=1), put(1, stock=2)) is None
    await blocked(machine.decide(update(1, shop=1)), "permission denied")
