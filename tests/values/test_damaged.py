"""Rows that a plain SQLite tool left unreadable are never dropped, and can be mended."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import localsync
from localsync import F, InvalidRowError
from tests.values.support import sql


@dataclass
class Row:
    id: int
    n: int = 0


DAMAGE = {
    "not json": (None, "{oops"),
    "not an object": (None, "[1]"),
    "not text": (None, b"\xff\x00"),
    "a number": (None, 5),
    "unknown tag": (None, '{"id":2,"n":{"$ls.new":1}}'),
    "bad tag": (None, '{"id":2,"n":{"$ls.date":"soon"}}'),
    "bottomless": (None, '{"id":2,"n":' + "[" * 100_000 + "]" * 100_000 + "}"),
    "wrong type": (Row, '{"id":2,"n":"many"}'),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_row_fails_only_the_reads_that_would_return_it(db, damage):
    schema, value = DAMAGE[damage]
    good = (schema or dict)(id=1, n=1)
    following = await db.collection("rows", schema=schema)
    await following.put(good)
    sql(db, "INSERT INTO rows (key, value) VALUES (2, ?)", value)
    await db.refresh()
    async with localsync.connect(db.name, directory=Path(db.path).parent) as other:
        for rows in (following, await other.collection("rows", schema=schema)):
            assert (rows.status, sorted(rows), rows[1]) == ("ready", [1, 2], good)
            assert rows.where(F.id == 1).all() == [good]
            named = "store 'rows', key 2: "
            with pytest.raises(InvalidRowError, match=named):
                rows[2]
            with pytest.raises(InvalidRowError, match=named):
                rows.where(F.id == 2).all()
            with pytest.raises(InvalidRowError, match=named):
                await rows.export()
            with pytest.raises(InvalidRowError, match=named):
                await rows.update(2, {"n": 1})
    assert sql(db, "SELECT count(*) FROM rows") == [(2,)]


@pytest.mark.parametrize(
    ("mend", "left"),
    [
        (lambda rows: rows.put({"id": 2}), [{"id": 1}, {"id": 2}]),
        (lambda rows: rows.delete(2), [{"id": 1}]),
        (lambda rows: rows.clear(), []),
    ],
    ids=["put", "delete", "clear"],
)
async def test_a_damaged_row_can_be_mended(db, mend, left):
    rows = await db.collection("rows")
    await rows.put({"id": 1})
    sql(db, "INSERT INTO rows (key, value) VALUES (2, '{oops')")
    await db.refresh()
    await mend(rows)
    assert await rows.export() == left
