"""A join is led by its smaller side, and looks the other up only while that pays."""

import asyncio
import itertools
from dataclasses import dataclass

import pytest

from localsync import F
from localsync._operations.queries import paging
from localsync._query import pace
from tests.on_demand.test_collections import held
from tests.query.test_cost import counting

ROWS = 3000


@dataclass
class Issue:
    id: int
    project: int = -1


@pytest.fixture
def small_slices(monkeypatch):
    for name in ("_FEWEST", "_FIRST", "_MOST"):
        monkeypatch.setattr(pace, name, 20)
    monkeypatch.setattr(paging, "_PAGE", 20)
    monkeypatch.setattr(paging, "_PAIRS_FOR_A_PAGE", 20)


async def test_a_side_that_each_lookup_would_go_through_is_read_once(db, small_slices):
    issues, projects = await db.collection("issues", indexes=[F.team]), db.collection("projects")
    await issues.put_many({"id": n, "team": 1, "project": n} for n in range(ROWS))
    await projects.put_many({"id": n, "team": 1, "open": n < 200} for n in range(300))
    on = (F.issues.team == F.projects.team) & (F.issues.project == F.projects.id)
    query = projects.where(F.open == True).join(issues, on=on).select(id=F.issues.id)
    assert (await query.explain()).examined < 3 * ROWS
    assert await query.fetch() == [{"id": n} for n in range(200)]
    async with query.live() as live:
        with counting() as lines:
            await projects.update(200, {"open": True})
        assert live.rows == [{"id": n} for n in range(201)]
    assert lines[0] < 3 * ROWS  # a row that is looked at takes ten or more


async def test_lookups_by_a_compound_index_go_on_though_their_values_combine(db):
    stock = await db.collection("stock", indexes=[(F.shop, F.sku)])
    wanted = await db.collection("wanted")
    await stock.put_many({"id": n, "shop": n // 60, "sku": n % 60} for n in range(3600))
    await wanted.put_many({"id": n, "shop": n, "sku": n} for n in range(30))
    on = (F.stock.shop == F.wanted.shop) & (F.stock.sku == F.wanted.sku)
    await wanted.put_many({"id": -n, "shop": n, "sku": 29 + n} for n in range(1, 30))
    async with wanted.where(F.shop >= 0).join(stock, on=on).live() as live:
        with counting() as lines:
            await wanted.put({"id": 59, "shop": 59, "sku": 59})
        assert len(live.rows) == 60
    assert lines[0] < 3 * ROWS


async def test_rows_older_than_their_indexed_field_are_seldom_read_and_never_held(db):
    untyped = db.collection("issues", mode="on-demand")
    await untyped.put_many({"id": -n} for n in range(1, ROWS))
    await untyped.close()
    issues = db.collection("issues", mode="on-demand", schema=Issue, indexes=[F.project])
    projects = db.collection("projects", mode="on-demand")
    await issues.put_many(Issue(n, n) for n in range(10))
    await projects.put_many({"id": n, "open": n != 9} for n in range(600))
    query = projects.where(F.open == True).join(issues, on=F.issues.project == F.projects.id)
    assert (await query.explain()).examined < 1.5 * ROWS
    async with query.live() as live:
        await projects.update(9, {"open": True})
        assert len(live.rows) == 10 and held(issues) == set(range(10))


@pytest.mark.parametrize("few", ["issues", "projects"])
async def test_the_side_with_fewer_rows_leads(db, mode, few):
    issues = db.collection("issues", mode=mode, indexes=[F.project, F.open])
    projects = db.collection("projects", mode=mode)
    is_open = (lambda n: n % 1000 == 7) if few == "issues" else (lambda n: True)
    await issues.put_many({"id": n, "project": n, "open": is_open(n)} for n in range(ROWS))
    await projects.put_many({"id": n} for n in range(ROWS))
    end = ROWS if few == "issues" else 19
    query = issues.join(projects, on=F.issues.project == F.projects.id)
    query = query.where((F.issues.open == True) & (F.projects.id < end))
    assert [row["issues"]["id"] for row in await query.fetch()] == list(filter(is_open, range(end)))
    assert (await query.explain()).examined < 200


@pytest.mark.parametrize("how", ["inner", "left"])
async def test_one_rows_many_partners_are_paired_in_slices(db, mode, how, small_slices):
    issues, projects = [await db.collection(name, mode=mode) for name in ("issues", "projects")]
    await issues.put_many({"id": n, "project": 1} for n in range(ROWS))
    await projects.put({"id": 1, "size": 2})
    query = issues.where(F.project == 1).join(projects, F.issues.project == F.projects.id, how=how)
    with counting() as lines:
        fetching = asyncio.ensure_future(query.agg(size=F.projects.size.sum()).fetch())
        totals = [0]
        while not fetching.done():
            await asyncio.sleep(0)
            totals.append(lines[0])
    assert fetching.result() == [{"size": 2 * ROWS}]
    assert max(b - a for a, b in itertools.pairwise(totals)) < 5 * ROWS
