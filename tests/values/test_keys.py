from enum import IntEnum
from pathlib import Path
from uuid import UUID

import pytest

import localsync
from localsync import MISSING, InvalidRowError
from tests.values.strategies import spelled
from tests.values.support import sql

ONE = UUID(int=1)
PLAIN = [1, "1", 0, "", "1.0", 2**63 - 1, -(2**63), "a", "A", "a\0b", "é", str(ONE)]
KEYS = [*PLAIN, ONE, "\ud800", f'{{"$ls.uuid":"{ONE}"}}']


async def test_different_keys_stay_different_in_another_connection(db):
    pairs = [(a, b) for a in KEYS for b in KEYS]
    await db.collection("one").put_many({"id": key} for key in KEYS)
    await db.collection("two", key=("a", "b")).put_many({"a": a, "b": b} for a, b in pairs)
    async with localsync.connect(db.name, directory=Path(db.path).parent) as other:
        assert dict(await other.collection("one")) == {key: {"id": key} for key in KEYS}
        assert dict(await other.collection("two")) == {(a, b): {"a": a, "b": b} for a, b in pairs}


async def test_int_and_str_keys_are_stored_as_themselves(db):
    await db.collection("rows").put_many({"id": key} for key in PLAIN)
    stored = [key for (key,) in sql(db, "SELECT key FROM rows")]
    assert sorted(map(spelled, stored)) == sorted(map(spelled, PLAIN))


async def test_a_subclass_is_the_key_of_its_base_type(db):
    rows = await db.collection("rows")
    await rows.insert({"id": IntEnum("Size", "SMALL").SMALL})
    assert spelled(list(rows)) == spelled([1])


@pytest.mark.parametrize("key", [True, 1.0, None, b"1", (1,), [1], 2**63, -(2**63) - 1], ids=repr)
async def test_other_values_are_not_keys(db, key):
    rows = await db.collection("rows")
    await rows.put({"id": 1})
    for write in (
        lambda: rows.put({"id": key}),
        lambda: rows.update(key, {"n": 1}),
        lambda: rows.delete(key),
        lambda: db.collection("pairs", key=("a", "id")).put({"a": 1, "id": key}),
    ):
        with pytest.raises(InvalidRowError, match="field 'id' is the key"):
            write()
    assert await rows.export() == [{"id": 1}]


async def test_a_row_needs_its_key(db):
    with pytest.raises(InvalidRowError, match="store 'rows': field 'id' is the key"):
        db.collection("rows").put({"name": "a"})


@pytest.mark.parametrize("new", [2, "1", True, 1.0, MISSING], ids=repr)
async def test_an_update_cannot_change_a_key(db, new):
    rows = await db.collection("rows")
    await rows.put({"id": 1})
    for edit in ({"id": new}, lambda row: row.update(id=new)):
        with pytest.raises(InvalidRowError, match="store 'rows', key 1"):
            await rows.update(1, edit)
    assert spelled(await rows.export()) == spelled([{"id": 1}])


@pytest.mark.parametrize("key", ["\ud800", ("a", "b\udfff")], ids=ascii)
async def test_a_key_field_with_a_lone_surrogate_is_refused_at_the_call(db, key):
    for make in (db.collection, localsync.memory_collection):
        with pytest.raises(ValueError, match="cannot name a key field"):
            make("rows", key=key)


async def test_a_subclass_of_str_can_name_a_key_field(db):
    class Name(str):
        pass

    await db.collection("one", key=Name("a")).put({"a": 1})
    await db.collection("two", key=[Name("a"), Name("b")]).put({"a": 1, "b": 2})
    async with localsync.connect(db.name) as other:
        assert [*await other.collection("one"), *await other.collection("two")] == [1, (1, 2)]
