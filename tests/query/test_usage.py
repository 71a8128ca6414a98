"""Queries as a program meets them: mistakes, values of every kind, and a live query's life."""

import asyncio
import gc
import math
import weakref
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import localsync
from localsync import F
from tests.gates import HeldHandler, Rejected, answered

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
REPEATED = datetime(2024, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"))  # clocks went back


@pytest.mark.parametrize(
    ("mistake", "error", "hint"),
    [
        (lambda q: q.where(F.a == 1 and F.b == 2), TypeError, "`&` for `and`"),
        (lambda q: q.where(F.a in [1, 2]), TypeError, "is_in"),
        (lambda q: q.where(1 in F.a), TypeError, "contains"),
        (lambda q: q.where(F.a == 1 & F.b == 2), TypeError, "parentheses"),
        (lambda q: q.where(F.a is None), TypeError, "is_null"),
        (lambda q: q.order_by("votes"), TypeError, "expression"),
        (lambda q: q.where(F.a.frobnicate()), TypeError, "no method"),
        (lambda q: q.where(F.a.sum() > 1), TypeError, "agg"),
        (lambda q: q.agg(a=F.a), TypeError, "aggregates"),
        (lambda q: q.limit(-1), ValueError, "zero or more"),
        (lambda q: q.select(b=F.a).where(F.a == 1), ValueError, "only 'b'"),
        (lambda q: q.agg(b=F.a.sum()).order_by(F.a), ValueError, "only 'b'"),
        (lambda q: q.join(q, on=F.rows.a == F.rows.a), ValueError, "name="),
        (lambda q: q.join(q, on=F.rows.a < F.b.a, name="b"), ValueError, "equality"),
        (lambda q: q.join(q, on=F.rows.a == F.b.a, name="b").where(F.a), ValueError, "'rows', 'b'"),
    ],
)
def test_a_mistake_is_refused_when_the_query_is_built(mistake, error, hint):
    with pytest.raises(error, match=hint):
        mistake(localsync.memory_collection("rows"))


@pytest.mark.parametrize(
    ("value", "expr", "expected"),
    [
        ({"count": 3}, F.v.count == 3, True),
        ({"a.b": [7]}, F.v["a.b"][0], 7),
        (None, F.v == None, True),
        (None, (F.v > 1) | (F.id == 1), True),
        (None, ~((F.v > 1) & (F.id == 1)), None),
        ("a", F.v < 1, None),
        (1, F.v / 0, None),
        (math.nan, (F.v == math.nan) & (F.v > math.inf), True),
        (Decimal("0.5"), F.v == 0.5, True),
        (2**53 + 1, F.v > float(2**53), True),
        (NOON.astimezone(timezone(timedelta(hours=5))), F.v == NOON, True),
        (NOON, F.v < NOON.replace(tzinfo=None), None),
        ({1}, F.v < {1, 2}, None),
        ("Émile", F.v.like("é%"), False),
        ("Émile", F.v.ilike("é_ILE"), True),
        ("straße", F.v.upper(), "STRASSE"),
        ([1, 2], F.v.contains(2), True),
    ],
)
async def test_what_an_expression_gives(value, expr, expected):
    await (rows := localsync.memory_collection("rows")).put({"id": 1, "v": value})
    assert repr(rows.select(result=expr).first()["result"]) == repr(expected)


async def test_sorting_never_raises_and_keeps_the_kinds_in_order(db, mode):
    values = [None, -math.inf, False, Decimal("0.5"), 2**70, math.nan, "", "Z", "a"]
    values += [date(2026, 1, 1), NOON, b"", [1], (1,), {"a": 1}, {1}]
    rows = db.collection("rows", mode=mode, indexes=[F.v])
    await rows.put_many({"id": -n, "v": value} for n, value in enumerate(values))
    for size in range(len(values) + 1):
        for term, expected in ((F.v, values), (F.v.desc(), values[::-1])):
            found = await rows.order_by(term).limit(size).fetch()
            assert repr([row["v"] for row in found]) == repr(expected[:size])


async def test_iterating_yields_after_changes_to_the_result_and_at_no_other_time():
    rows = localsync.memory_collection("rows")
    async with rows.where(F.n > 0).select(n=F.n).live() as live:
        results = aiter(live)
        assert await anext(results) == []
        rows.put({"id": 1, "n": 1})
        rows.put({"id": 1, "n": 2})
        assert await anext(results) == [{"n": 2}]
        waiting = asyncio.ensure_future(anext(results))
        await rows.put({"id": 2, "n": 0})
        await rows.update(1, {"unselected": True})
        await rows.update(1, {"n": 3})
        assert await waiting == [{"n": 3}]


async def test_a_live_querys_listener_hears_groups_and_pairs_by_their_keys():
    a, b, heard = localsync.memory_collection("a"), localsync.memory_collection("b"), []
    grouped, joined = a.group_by(k=F.k).agg(n=localsync.count()), a.join(b, on=F.a.k == F.b.at)
    await b.put({"id": "x", "at": NOON})
    async with grouped.live() as groups, joined.live() as pairs:
        for live in (groups, pairs):
            live.subscribe(lambda changes: heard.extend((c.kind, c.key) for c in changes))
        await a.put({"id": 1, "k": NOON})
    assert heard == [("insert", (NOON,)), ("insert", (1, "x"))]
    assert type(heard[0][1][0]) is datetime


async def test_a_rejected_write_leaves_the_result_as_it_was(db, mode):
    rows = await db.collection(
        "rows", mode=mode, indexes=[F.n], on_write=(handler := HeldHandler())
    )
    await rows.replace({"id": n, "n": n} for n in range(50))
    async with rows.order_by(F.n).limit(2).select(id=F.id).live() as live:
        write = rows.update(0, {"n": 99})
        assert live.rows == [{"id": 1}, {"id": 2}]
        handler.end(approve=False)
        with pytest.raises(Rejected):
            await write
        assert live.rows == [{"id": 0}, {"id": 1}]


async def test_wait_gives_the_rows_as_soon_as_there_are_any(db, mode):
    rows = await db.collection("rows", mode=mode)
    waiting = asyncio.ensure_future(rows.where(F.n == 1).wait())
    await rows.put({"id": 1, "n": 0})
    assert not waiting.done()
    await rows.put({"id": 2, "n": 1})
    assert await answered(waiting) == [{"id": 2, "n": 1}]


async def test_results_are_private_copies_and_a_closed_live_query_is_freed():
    await (rows := localsync.memory_collection("rows")).put({"id": 1, "tags": []})
    async with rows.select(tags=F.tags).live() as live:
        live.rows[0]["tags"].append("spoilt")
        rows.first()["tags"].append("spoilt")
        assert live.rows == [{"tags": []}] and rows.all() == [{"id": 1, "tags": []}]
    reference = weakref.ref(live)
    del live
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([REPEATED, REPEATED.replace(fold=1)], [1, 1]),
        ([frozenset({1}), {1}], [2]),
        ([{math.nan}, frozenset({float("nan")})], [2]),
        ([datetime.min.replace(tzinfo=timezone(timedelta(hours=1)))] * 2, [2]),
    ],
)
async def test_the_keys_of_changes_tell_groups_apart_as_the_query_does(values, counts):
    rows, folded = localsync.memory_collection("rows"), {}
    async with rows.group_by(at=F.at).agg(n=localsync.count()).live() as live:
        live.subscribe(lambda changes: folded.update({c.key: c.row["n"] for c in changes}))
        for key, value in enumerate(values):
            await rows.put({"id": key, "at": value})
    assert list(folded.values()) == counts
