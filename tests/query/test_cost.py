"""Cost, by counting the Python lines that run and the rows examined, never by the clock."""

import operator
import sys
from contextlib import AsyncExitStack, contextmanager
from functools import reduce

import pytest

import localsync
from localsync import F


@contextmanager
def counting():
    lines = [0]

    def trace(frame, event, argument):
        lines[0] += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(previous)


async def filled(size, **options):
    rows = localsync.memory_collection("rows", **options)
    await rows.put_many({"id": n, "n": n, "user": n % 500, "odd": n % 2} for n in range(size))
    return rows


async def lines_of_updates(rows, key):
    with counting() as lines:
        for step in range(1, 6):
            await rows.update(key, {"n": key + step, "user": step})
    return lines[0]


async def test_an_update_costs_the_same_at_100_000_rows_as_at_1_000():
    async def cost(size):
        rows, users = await filled(size, indexes=[F.n]), localsync.memory_collection("users")
        await users.put_many({"id": n} for n in range(500))
        async with AsyncExitStack() as stack:
            for query in (
                rows.order_by(F.n.desc()).limit(50),
                rows.group_by(user=F.user).agg(total=F.n.sum(), top=F.n.max()),
                rows.join(users, on=F.rows.user == F.users.id),
            ):
                (await stack.enter_async_context(query.live())).subscribe(len)
            return await lines_of_updates(rows, size - 3)

    assert await cost(100_000) < 1.3 * await cost(1000)


async def test_a_write_does_not_visit_live_queries_on_other_values_or_closed_ones():
    rows = await filled(1000, indexes=[F.user])
    await lines_of_updates(rows, 6)
    alone = await lines_of_updates(rows, 7)
    async with AsyncExitStack() as stack:
        costs = []
        for users in (range(10), range(10, 1000)):
            for user in users:
                await stack.enter_async_context(rows.where(F.user == user).live())
            costs.append(await lines_of_updates(rows, 6 + len(costs)))
    assert costs[1] < 1.2 * costs[0]
    assert await lines_of_updates(rows, 7) == pytest.approx(alone, rel=0.05)


async def test_the_planner_examines_only_what_an_index_cannot_rule_out():
    rows = await filled(100_000, indexes=[F.n, F.user])
    for query, index, examined in [
        (rows.where(F.user == 7), "F.user", 200),
        (rows.where(F.n.is_in([1, 2, -3])), "F.n", 2),
        (rows.where((F.n >= 10) & (F.n < 40)), "F.n", 30),
        (rows.where((F.odd == 1) & (F.user == 7)), "F.user", 200),
        (rows.where((F.n == 1) | (F.user == 7)), "F.n, F.user", 201),
        (rows.where((F.n == 1) | (F.odd == 7)), None, 100_000),
        (rows.order_by(F.n.desc()).limit(20), "F.n", 20),
        (rows.where(F.odd == 1).order_by(F.n).limit(20), "F.n", 40),
    ]:
        assert await query.explain() == localsync.Plan(index, examined)


def nested(levels):
    expr = F.n == 0
    for level in range(1, levels):
        expr = expr | (F.n == level) if level % 2 else expr & (F.n >= 0)
    return expr


def chain(terms):
    return reduce(operator.or_, (F.n == 2 * n + 1 for n in range(terms)))


@pytest.mark.parametrize(("make", "size"), [(nested, 80), (chain, 5000)])
async def test_building_and_compiling_take_linear_work(make, size):
    rows, work = await filled(4, indexes=[F.n]), []
    for terms in (size // 4, size):
        with counting() as lines:
            found = rows.where(make(terms)).all()
        work.append(lines[0])
        assert [row["n"] for row in found if row["n"]] == [1, 3]
    assert work[1] < 4.5 * work[0]


async def test_the_largest_expressions_work_in_both_modes_and_deeper_ones_are_refused(db, mode):
    rows = db.collection("rows", mode=mode, indexes=[F.n])
    await rows.put_many({"id": n, "n": n} for n in range(1, 5))
    every = reduce(operator.and_, (F.n != 2 * n for n in range(5000)))
    for expr in (nested(80), chain(5000), every, F.n.is_in(range(1, 200_000, 2))):
        assert [row["n"] for row in await rows.where(expr).fetch()] == [1, 3]
    with pytest.raises(ValueError, match="100 levels"):
        nested(102)


async def test_a_window_over_a_large_tie_does_not_read_it_again_and_again():
    async def cost(size):
        rows = await filled(size, indexes=[F.odd])
        async with rows.order_by(F.odd, F.n).limit(1).live():
            with counting() as lines:
                for key in [*range(1, 31)] * 2:
                    await (rows.delete(-key) if -key in rows else rows.put({"id": -key, "odd": -1}))
        return lines[0]

    assert await cost(20_000) < 1.3 * await cost(2000)
