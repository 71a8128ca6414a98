"""An expression's value depends on the row alone, whatever the decimal context."""

import asyncio
import decimal
import math
import subprocess
import sys
from contextlib import AsyncExitStack
from decimal import Decimal

import pytest

import localsync
from localsync import F, InvalidRowError
from tests.values.support import sql

SIGNALS = list(decimal.DefaultContext.traps)
CONTEXTS = {
    "traps all": {"prec": 2, "Emax": 3, "Emin": -3, "capitals": 0, "clamp": 1, "traps": SIGNALS},
    "traps none": {"prec": 50, "rounding": decimal.ROUND_UP, "capitals": 0, "traps": []},
}


@pytest.fixture(params=CONTEXTS)
def odd_context(request):
    """For a `with` block. It gives the context, whose flags start clear."""
    return lambda: decimal.localcontext(decimal.Context(**CONTEXTS[request.param], flags=[]))


def signalled(context):
    return [signal.__name__ for signal, is_set in context.flags.items() if is_set]


@pytest.mark.parametrize(
    ("expr", "a", "b", "expected"),
    [
        (F.a / F.b, "2", 3, "0." + "6" * 27 + "7"),
        (F.b / F.a, "3", 1, "0." + "3" * 28),
        (F.a + F.b, "0.5", 10**27, "1" + "0" * 27),
        (F.a + F.b, "1.5", 10**27, "1" + "0" * 26 + "2"),
        (F.a - F.b, "1234.50", True, "1233.50"),
        (F.a * F.b, "1E+5000", 2, "2E+5000"),
        (F.a * F.a, "1E+999999", 0, None),
        (F.a / F.b, "1", 0, None),
        (F.a - F.a, "Infinity", 0, None),
        (F.a + F.b, "sNaN", 1, None),
        (F.a + F.b, "NaN", 1, "NaN"),
        (F.a + F.b, "1", 0.5, None),
        (F.a + F.b, "1", "1", None),
    ],
)
async def test_operators_use_28_digits_rounded_half_to_even(odd_context, expr, a, b, expected):
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "a": Decimal(a), "b": b})
    with odd_context() as context:
        [row] = rows.select(v=expr).all()
    assert repr(row["v"]) == repr(expected and Decimal(expected))
    assert signalled(context) == []


ASCENDING = [
    -math.inf,
    Decimal("-1E+30"),
    Decimal("0.1"),
    0.1,  # a little more than a tenth
    0.5,
    Decimal("0.5"),
    Decimal("1.00000000000000000000000000000000001"),
    Decimal("1.00000000000000000000000000000000002"),
    1.5,
    Decimal("sNaN"),
    math.nan,
]
TIED = [5, 10]  # with the value before


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
@pytest.mark.parametrize("indexes", [[], [F.v]], ids=["scan", "index"])
async def test_decimals_and_floats_compare_exactly(db, odd_context, mode, indexes):
    everything = list(range(len(ASCENDING)))
    with odd_context() as context:
        rows = await db.collection("rows", mode=mode, indexes=indexes)
        await rows.put_many({"id": n, "v": v, "in": [v]} for n, v in enumerate(ASCENDING))

        async def ids(query):
            return [row["id"] for row in await query.fetch()]

        for field in (F.v, F["in"]):
            assert await ids(rows.order_by(field)) == everything
            assert await ids(rows.order_by(field.desc())) == everything[::-1]
            assert await ids(rows.order_by(field).limit(4)) == [0, 1, 2, 3]
            groups = await rows.group_by(v=field).agg(first=F.id.min()).fetch()
            assert [row["first"] for row in groups] == [n for n in everything if n not in TIED]
            assert len(await rows.select(v=field).distinct().fetch()) == len(groups)
        assert await ids(rows.where(F.v == Decimal("0.5"))) == [4, 5]
        assert await ids(rows.where(F.v.is_in([0.1, Decimal("1.5")]))) == [3, 8]
        assert await ids(rows.where((F.v > Decimal("0.1")) & (F.v > 0.0) & (F.v < 1.0))) == [
            3,
            4,
            5,
        ]
        assert await ids(rows.where(F.v >= Decimal("sNaN"))) == [9, 10]
        assert await ids(rows.where(F["in"].contains(0.5))) == [4, 5]
        pairs = await rows.join(rows, on=F.rows.v == F.twin.v, name="twin").fetch()
        assert len(pairs) == len(ASCENDING) + 2 * len(TIED)
    assert signalled(context) == []


async def test_a_live_query_takes_out_under_one_context_what_it_took_in_under_another(odd_context):
    rows = localsync.memory_collection("rows", indexes=[F.v / 3])
    totals = rows.agg(least=(F.v / 3).min(), most=F.all.max(), sum=F.v.sum(), mean=F.v.avg())
    groups = rows.group_by(v=F.v).agg(n=localsync.count())
    async with AsyncExitStack() as stack:
        live = await stack.enter_async_context(totals.live())
        live_groups = await stack.enter_async_context(groups.live())
        heard = []
        live_groups.subscribe(heard.extend)
        with odd_context() as context:
            values = map(Decimal, ["1E+40", "1", "1", "0.25"])
            await rows.put_many({"id": n, "v": v, "all": [v]} for n, v in enumerate(values))
            exact = live.rows[0]["sum"]
        await rows.delete(0)
        assert exact == Decimal("1" + "0" * 39 + "2.25")
        least = Decimal("0.08" + "3" * 27)
        assert live.rows == [{"least": least, "most": [1], "sum": Decimal("2.25"), "mean": 0.75}]
        assert rows.index(F.v / 3).range() == [3, 1, 2]
        assert {type(change.key[0]) for change in heard} == {Decimal}
    assert signalled(context) == []


async def test_a_decimal_is_stored_and_named_in_one_way(db, odd_context):
    rows = await db.collection("rows")
    sql(db, """INSERT INTO rows VALUES (2, '{"id":2,"v":{"$ls.decimal":"many"}}')""")
    await db.refresh()
    with odd_context() as context:
        await rows.put({"id": 1, "v": Decimal("1.2345E+30")})
        assert repr(F.v == [Decimal("1E+3")]) == "F.v == [Decimal('1E+3')]"
        assert rows[1]["v"] == 12345 * 10**26
        with pytest.raises(InvalidRowError, match="does not decode"):
            rows[2]
    stored = sql(db, "SELECT value FROM rows WHERE key = 1")
    assert stored == [('{"id":1,"v":{"$ls.decimal":"1.2345E+30"}}',)]
    assert signalled(context) == []


PROGRAM = """
import asyncio, decimal
decimal.DefaultContext.rounding = decimal.ROUND_DOWN
decimal.DefaultContext.Emax = 3
decimal.DefaultContext.traps[decimal.Inexact] = True
import localsync

async def main():
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "v": decimal.Decimal(200_000)})
    print(rows.select(v=localsync.F.v / 3).first()["v"])

asyncio.run(main())
"""


async def test_the_default_for_new_contexts_does_not_count_either():
    output = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", PROGRAM])
    assert output.decode().strip() == "66666." + "6" * 22 + "7"
