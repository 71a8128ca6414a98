"""Generated pipelines over generated histories, against the naive model."""

import asyncio
import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import localsync
from localsync import F
from tests.query import build, model

FIELDS = ["k", "n", "s"]
KEYS = [0, 1, 2, 3, 4, 5, "x", "y"]
values = st.sampled_from(
    [None, None, 0, 1, 1, 2, 2, 3, 1.0, True, 0.1, 1e17, math.nan, math.inf, "a", "A", "ab", ""]
)
rows = st.fixed_dictionaries({"id": st.sampled_from(KEYS)}, optional=dict.fromkeys(FIELDS, values))
changes = st.tuples(st.sampled_from("aab"), rows | rows | st.sampled_from(KEYS))
histories = st.lists(st.lists(changes, min_size=1, max_size=3), max_size=10)
tables = st.fixed_dictionaries(dict.fromkeys("ab", st.lists(rows, max_size=12)))
constants = values.filter(lambda value: value is not None).map(lambda value: ("value", value))


def scalars(fields):
    field = st.sampled_from(fields)
    return st.one_of(
        *[field] * 4,
        st.tuples(st.sampled_from(["add", "sub", "div", "coalesce"]), field, field | constants),
        st.tuples(st.sampled_from(["lower", "upper", "length"]), field),
    )


def conditions(fields):
    scalar, comparison = scalars(fields), st.sampled_from(["eq", "ne", *model.COMPARISONS])
    text = st.sampled_from(["a", "a%", "_b", "%"]).map(lambda value: ("value", value))
    test = st.one_of(
        st.tuples(comparison, scalar, constants | scalar),
        st.tuples(comparison, constants, scalar),
        st.tuples(st.sampled_from(["is_null", "is_missing"]), st.sampled_from(fields)),
        st.tuples(st.just("in"), scalar, st.tuples(st.just("value"), st.lists(values, max_size=3))),
        st.tuples(st.sampled_from(["like", "ilike", "startswith", "contains"]), scalar, text),
    )
    logic = st.tuples(st.sampled_from(["and", "or"]), test, test)
    return test | logic | st.tuples(st.just("not"), test | logic)


def top_level(names):
    return [("field", name) for name in names]


@st.composite
def pipelines(draw, store="a", depth=0):
    """Gives a pipeline, and the fields that its rows have."""
    steps, fields, sides = [], top_level(FIELDS), None
    kinds = ["where", "order_by", "limit", "top", "offset", "select", "distinct", "agg"]
    for kind in draw(st.lists(st.sampled_from(kinds + ["join"] * (not depth)), max_size=4 - depth)):
        scalar = scalars(fields)
        if kind == "where":
            steps.append((kind, draw(conditions(fields))))
        if kind in ("order_by", "top"):
            term = st.tuples(scalar, st.booleans(), st.sampled_from(["first", "last"]))
            steps.append(("order_by", draw(st.lists(term, min_size=1, max_size=2))))
        if kind in ("limit", "offset", "top"):
            steps.append((kind.replace("top", "limit"), draw(st.integers(0, 3))))
        if kind in ("select", "distinct"):
            steps += [("select", {"p": draw(scalar), "q": draw(scalar)})]
            steps += [("distinct",)] * (kind == "distinct")
            fields, sides = top_level("pq"), None
        if kind == "agg":
            by = draw(st.dictionaries(st.sampled_from("gh"), scalar))
            total = st.tuples(st.sampled_from(["count", "sum", "avg", "min", "max"]), scalar)
            steps.append(("agg", by, {"t": draw(total), "c": ("count",)}))
            fields, sides = top_level([*by, "t", "c"]), None
        if kind == "join":
            if sides is None:
                fields, sides = [("field", store, *field[1:]) for field in fields], 1
            other, theirs = draw(pipelines(draw(st.sampled_from("ab")), depth=1))
            name, sides = f"side{sides}", sides + 1
            theirs = [("field", name, *field[1:]) for field in theirs]
            equal = st.tuples(st.just("eq"), st.sampled_from(fields), st.sampled_from(theirs))
            on = draw(equal | equal | st.tuples(st.just("and"), equal, equal))
            how = draw(st.sampled_from(["inner", "left", "right", "full"]))
            steps.append(("join", other, name, on, how))
            fields = fields + theirs
    return (store, *steps), fields


async def follow(collections, pipeline, first, history):
    stored = {name: {row["id"]: row for row in each} for name, each in first.items()}
    for name, collection in collections.items():
        await collection.replace(stored[name].values())
    query = build.query(pipeline, collections)
    async with query.live() as live:
        for burst in [[], *history]:
            writes = []
            for name, change in burst:
                if isinstance(change, dict):
                    stored[name][change["id"]] = change
                    writes.append(collections[name].put(change))
                else:
                    stored[name].pop(change, None)
                    writes.append(collections[name].delete(change, missing_ok=True))
            await asyncio.gather(*writes)
            expected = model.rows(pipeline, stored)
            for found in (live.rows, await query.fetch()):
                assert model.same(found, expected), (found, expected)


K, N = top_level("kn")
NULL_GROUPS = ("b", ("agg", {"k": K}, {"c": ("count",)}))
ON_K = ("eq", ("field", "a", "k"), ("field", "side1", "k"))
MANY = {"a": [{"id": key, "n": key // 2} for key in range(30)], "b": []}


@pytest.mark.parametrize("kind", ["scanned", "indexed", "on-demand"])
@settings(max_examples=250)
@given(pipeline=pipelines().map(lambda made: made[0]), first=tables, history=histories)
@example(  # a descending window loses its first row again and again, until it is underfilled
    pipeline=("a", ("order_by", [(N, True, "last")]), ("limit", 3)),
    first=MANY,
    history=[[("a", key)] for key in reversed(range(30))] + [[("a", {"id": 1})]],
)
@example(  # a null group empties and returns under an outer join
    pipeline=("a", ("join", NULL_GROUPS, "side1", ON_K, "full")),
    first={"a": [{"id": 1, "k": None}], "b": [{"id": 1}, {"id": 2, "k": None}]},
    history=[[("b", 1)], [("b", 2)], [("b", {"id": 3})], [("a", 1)]],
)
@example(  # a running float sum would keep the error of the row that left
    pipeline=("a", ("agg", {}, {"t": ("sum", N), "m": ("avg", N)})),
    first={"a": [{"id": 1, "n": 0.1}, {"id": 2, "n": 1e17}, {"id": 3}], "b": []},
    history=[[("a", 2)], [("a", 1)], [("a", 3)]],
)
def test_a_live_query_and_a_fresh_one_equal_the_model(kind, pipeline, first, history):
    indexes = [] if kind == "scanned" else [F.k, F.n, F.s, F.s.lower()]

    async def run():
        if kind != "on-demand":
            made = {name: localsync.memory_collection(name, indexes=indexes) for name in "ab"}
            return await follow(made, pipeline, first, history)
        async with localsync.connect("app", durability="normal") as db:
            made = {name: db.collection(name, mode=kind, indexes=indexes) for name in "ab"}
            await follow(made, pipeline, first, history)

    asyncio.run(run())
