"""SQL's candidates hold every match, and the results are an eager collection's."""

import asyncio
import json
from dataclasses import dataclass
from datetime import datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import localsync
from localsync import F
from localsync._storage.search import Search
from tests.connections.support import raw
from tests.on_demand.awkward import NOON, ODD_NAMES, PLAIN, TEXTS, VALUES
from tests.query import build, model

PATHS = [("v",), ("o", "v"), ("t", 0), ("t", -1), *((name,) for name in ODD_NAMES)]
INDEXES = [build.expression(("field", *path)) for path in PATHS] + [F.v.lower(), F.v.upper()]
V = ("field", "v")


def make_row(key, value):
    holder = [[value], (value,), {0: value}, [0, value]][key % 4] if key >= 0 else [value]
    odd = ODD_NAMES[key % len(ODD_NAMES)]
    return {"id": key, "v": value, "o": {"v": value}, "t": holder, odd: value}


OURS = [make_row(n, value) for n, value in enumerate(VALUES)] + [{"id": "bare"}, {"id": "\ud800"}]
THEIRS = [make_row(-1 - n, value) for n, value in enumerate(PLAIN)]
ROWS = {"rows": {row["id"]: row for row in OURS + THEIRS}}

fields = st.sampled_from([V] * 8 + [("field", *path) for path in PATHS])
subjects = fields | fields | st.tuples(st.sampled_from(["lower", "upper"]), st.just(V))
constants = st.tuples(st.just("value"), st.sampled_from(VALUES[1:]))
comparisons = st.sampled_from(["eq", "eq", "ne", *model.COMPARISONS])
patterns = st.builds(str.__add__, st.sampled_from(TEXTS), st.sampled_from(["", "%", "_"]))
tests = st.one_of(
    st.tuples(comparisons, subjects, constants),
    st.tuples(comparisons, constants, subjects),
    st.tuples(st.sampled_from(["is_null", "is_missing"]), fields),
    st.tuples(
        st.just("in"), subjects, st.tuples(st.just("value"), st.lists(st.sampled_from(VALUES)))
    ),
    st.tuples(
        st.sampled_from(["startswith", "like"]), subjects, st.tuples(st.just("value"), patterns)
    ),
)
predicates = st.recursive(
    tests,
    lambda inner: (
        st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or"]), inner, inner)
    ),
    max_leaves=4,
)
terms = st.lists(st.tuples(subjects, st.booleans(), st.sampled_from(["first", "last"])), max_size=2)


@pytest.fixture(params=["scanned", "indexed"])
def store(request, monkeypatch):
    """Runs a pipeline in both modes, and gives the two results and the keys that SQL returned."""
    candidates, read = set(), Search.read

    def spy(search, sql, size):
        candidates.update(page := read(search, sql, size))
        return page

    async def connect():
        dbs = [await localsync.connect("app", durability="normal") for _ in range(2)]
        indexes = INDEXES if request.param == "indexed" else []
        large = dbs[0].collection("rows", mode="on-demand", indexes=indexes)
        await large.put_many(OURS)
        for row in THEIRS:
            raw(dbs[0].path, "INSERT INTO rows VALUES (?, ?)", row["id"], json.dumps(row))
        return dbs, [large, await dbs[1].collection("rows")]

    def run(pipeline):
        candidates.clear()
        queries = [build.query(pipeline, {"rows": rows}) for rows in collections]
        return *(runner.run(query.fetch()) for query in queries), candidates

    monkeypatch.setattr(Search, "read", spy)
    with asyncio.Runner() as runner:
        _, collections = runner.run(connect())
        yield run


def check(store, predicate):
    pipeline = ("rows", ("where", predicate))
    on_demand, eager, candidates = store(pipeline)
    matches = [row["id"] for row in model.rows(pipeline, ROWS)]
    assert set(matches) <= candidates
    assert [row["id"] for row in on_demand] == matches
    assert repr(on_demand) == repr(eager)


@pytest.mark.parametrize("store", ["indexed"], indirect=True)
def test_each_awkward_value_as_each_kind_of_bound(store):
    for value in VALUES[1:]:
        for comparison in ("eq", *model.COMPARISONS):
            check(store, (comparison, V, ("value", value)))


@settings(max_examples=400)
@given(predicate=predicates)
@example(predicate=("eq", ("lower", V), ("value", "k")))
def test_sql_returns_every_match_and_python_keeps_just_those(store, predicate):
    check(store, predicate)


@settings(max_examples=300)
@given(predicate=st.none() | tests, terms=terms, limit=st.integers(1, 120))
@example(predicate=("gt", V, ("value", "")), terms=[(V, True, "first")], limit=1)
def test_an_ordered_read_that_stops_early_gives_the_eager_result(store, predicate, terms, limit):
    steps = [("where", predicate), ("order_by", terms), ("limit", limit)]
    on_demand, eager, _ = store(("rows", *(step for step in steps if step[1])))
    assert [row["id"] for row in on_demand] == [row["id"] for row in eager]


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
async def test_an_integer_in_a_path_reaches_into_a_list_or_a_dict(db, depth):
    expr, values = F.v, [7]
    for _ in range(depth):
        expr, values = expr[0], [outer for v in values for outer in ([v], {"0": v}, {0: v}, (v,))]
    rows = db.collection("rows", mode="on-demand", indexes=[expr])
    await rows.put_many({"id": key, "v": value} for key, value in enumerate([*values, 7, [[8]]]))
    query = rows.where(expr == 7)
    assert [row["id"] for row in await query.fetch()] == list(range(4**depth))
    assert ((await query.explain()).index is not None) == (depth <= 3)


@dataclass
class Task:
    id: int
    priority: int = 5
    due: datetime | None = None


async def test_queries_see_a_schemas_defaults_and_conversions_in_older_rows(db):
    old = [{"id": 1}, {"id": 2, "priority": 1, "due": NOON.isoformat()}, {"id": 3, "priority": 9}]
    await db.collection("tasks").put_many(old)
    await db.collection("tasks").close()
    tasks = db.collection("tasks", mode="on-demand", schema=Task, indexes=[F.priority, F.due])
    for query, keys in [
        (tasks.where(F.priority == 5), [1]),
        (tasks.where(F.priority > 2), [1, 3]),
        (tasks.where(F.priority == None), []),
        (tasks.where(F.due >= NOON), [2]),
        (tasks.order_by(F.priority).limit(2), [2, 1]),
        (tasks.order_by(F.priority.desc()).limit(2), [3, 1]),
    ]:
        assert [task.id for task in await query.fetch()] == keys
