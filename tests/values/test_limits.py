from dataclasses import dataclass
from datetime import date
from typing import Any

import pytest

import localsync
from localsync import InvalidRowError
from tests.values.support import sql

MIB = 1024 * 1024


@dataclass
class Row:
    id: Any
    v: Any = None


@pytest.fixture(params=[None, Row], ids=["untyped", "typed"])
def rows(request):
    return localsync.memory_collection("rows", schema=request.param)


def nest(wrap, levels):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: (v,), lambda v: {1: v}]
)
async def test_a_row_has_up_to_100_levels_counting_itself(rows, wrap):
    await rows.put({"id": 1, "v": None})
    row = await rows.update(1, {"v": nest(wrap, 99)})
    assert (row.v if isinstance(row, Row) else row["v"]) == nest(wrap, 99)
    await rows.put({"id": 1, "v": nest(wrap, 99)})
    for levels in (100, 5000):
        with pytest.raises(InvalidRowError, match=r"key 1: field 'v'.* 100 levels"):
            rows.put({"id": 1, "v": nest(wrap, levels)})


async def test_a_shared_part_counts_at_its_deepest(rows):
    shared = nest(lambda v: [v], 98)
    await rows.put({"id": 1, "v": [shared, shared]})
    with pytest.raises(InvalidRowError, match="100 levels"):
        rows.put({"id": 1, "v": [shared, [shared]]})


async def test_a_cycle_is_refused(rows):
    loop = []
    loop += [loop, loop]
    with pytest.raises(InvalidRowError, match="100 levels"):
        rows.put({"id": 1, "v": loop})


@pytest.mark.parametrize(
    "value",
    [
        nest(lambda v: [v, v], 90),
        nest(lambda v: {"a": v, "b": v}, 90),
        [[[date.min] * 10_000] * 10_000],
        ["x" * MIB] * 100_000,
    ],
    ids=["lists", "dicts", "dates", "strings"],
)
async def test_a_small_value_that_would_expand_hugely_is_refused_unexpanded(rows, value):
    with pytest.raises(InvalidRowError, match="16 MiB"):
        rows.put({"id": 1, "v": value})


async def test_a_row_has_up_to_16_mib_of_json(db):
    rows = db.collection("rows")
    room = 16 * MIB - len('{"id":1,"v":""}')
    await rows.put({"id": 1, "v": "x" * room})
    assert sql(db, "SELECT length(value) FROM rows") == [(16 * MIB,)]
    for text in ("x" * (room + 1), "x" * (room - 1) + "é", "x" * (room - 1) + "\n"):
        with pytest.raises(InvalidRowError, match=r"key 1.*16 MiB"):
            rows.put({"id": 1, "v": text})


async def test_a_key_has_up_to_1_kib(rows):
    await rows.put_many([{"id": "x" * 1024}, {"id": "\U0001f600" * 256}])
    for key in ("x" * 1025, "\U0001f600" * 256 + "x", "x" * MIB):
        with pytest.raises(InvalidRowError, match="1 KiB") as refusal:
            rows.put({"id": key})
        assert len(str(refusal.value)) < 300
    with pytest.raises(InvalidRowError, match="64 bits"):
        rows.put({"id": 7**9000})


async def test_the_parts_of_a_key_share_the_limit():
    pairs = localsync.memory_collection("pairs", key=("a", "b"))
    await pairs.put({"a": "x" * 512, "b": "x" * 512})
    with pytest.raises(InvalidRowError, match="1 KiB"):
        pairs.put({"a": "x" * 512, "b": "x" * 513})
