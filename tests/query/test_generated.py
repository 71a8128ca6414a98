"""Generated queries over generated histories, against the naive model. `--stress` runs more."""

import random
from contextlib import contextmanager
from decimal import Decimal

import pytest

from localsync import F
from localsync._backends.sqlite import decoding
from localsync._live import running
from localsync._operations.queries import paging, weighing
from localsync._query import head, indexes, pace, planner, results, sources, table
from localsync._storage import finding, news, routes, statements, walks
from localsync._writes import batch, writer
from tests.query import build, history, model

SEEDS = {"memory": 30, "eager": 10, "on-demand": 20, "mixed": 10}

# With these tiny, a few rows are read as many are: in slices and pages, by indexes that lag. Those
# of one line get one size, and no less than the first number.
SIZES = [
    (2, {pace: ["_FEWEST", "_FIRST", "_MOST"]}),  # alike, so that the clock has no say
    (1, {module: ["AT_ONCE"] for module in (indexes, table, writer, decoding)}),
    (1, {results: ["_SORTED_AT_ONCE"]}),
    (1, {planner: ["_MOST_MERGED", "_MOST_COMBINED"], head: ["_COMBINATIONS"]}),
    (1, {routes: ["_FEW_KEYS", "_MOST_MERGED", "_MOST_COMBINED", "_MOST_REGIONS"]}),
    (1, {walks: ["_MOST_MERGED"], statements: ["_MOST_REGIONS"]}),
    (1, {paging: ["_PAGE"], finding: ["_PAGE"]}),
    (1, {news: ["_FEW"], batch: ["_MOST_SEARCHES"]}),
    (1, {paging: ["_PAIRS_FOR_A_PAGE"]}),
    (1, {paging: ["_VALUES_IN_A_LOOKUP"]}),
    (0, {sources: ["_FEW_IN_VAIN"]}),
    (0, {weighing: ["_FEW"]}),
    (0, {running: ["_MOST_LOOKUPS_IN_A_ROW"]}),
]


@contextmanager
def tiny_sizes(seed):
    """Two seeds in three have tiny sizes."""
    draw = random.Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        for least, alike in SIZES if seed % 3 else []:
            size = least + draw.choice([0, 0, 1, 2, 4])
            for module, names in alike.items():
                for name in names:
                    patch.setattr(module, name, size)
        yield


async def play(place, seed):
    with tiny_sizes(seed):
        await history.play(place, seed)


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        times = 50 if metafunc.config.getoption("--stress") else 1
        cases = [(place, n) for place, count in SEEDS.items() for n in range(0, count * times, 10)]
        metafunc.parametrize(("place", "first_seed"), cases)


async def test_queries_and_their_writes_equal_the_model(place, first_seed):
    for seed in range(first_seed, first_seed + 10):
        await play(place, seed)


K, N = ("field", "k"), ("field", "n")
NULL_GROUPS = ("b", ("agg", {"k": K}, {"c": ("count",)}))
ON_K = ("eq", ("field", "a", "k"), ("field", "side1", "k"))
# A pipeline, the first rows, and then each row to put or key to delete.
STORIES = {
    "a descending window loses its first row until it is underfilled": (
        ("a", ("order_by", [(N, True, "last")]), ("limit", 3)),
        {"a": [{"id": key, "n": key // 2} for key in range(30)], "b": []},
        [*(("a", key) for key in reversed(range(30))), ("a", {"id": 1})],
    ),
    "a null group empties and returns under an outer join": (
        ("a", ("join", NULL_GROUPS, "side1", ON_K, "full")),
        {"a": [{"id": 1, "k": None}], "b": [{"id": 1}, {"id": 2, "k": None}]},
        [("b", 1), ("b", 2), ("b", {"id": 3}), ("a", 1)],
    ),
    "keys are found by numbers of other types": (
        ("a", ("where", ("in", ("field", "id"), ("value", [True, 2.5, 5.0, Decimal(7), "3"])))),
        {"a": [{"id": key} for key in range(9)]},
        [("a", 5), ("a", {"id": 5}), ("a", {"id": "3"}), ("a", {"id": "5"})],
    ),
    "a float sum keeps no error of a row that left": (
        ("a", ("agg", {}, {"t": ("sum", N), "m": ("avg", N)})),
        {"a": [{"id": 1, "n": 0.1}, {"id": 2, "n": 1e17}, {"id": 3}], "b": []},
        [("a", 2), ("a", 1), ("a", 3)],
    ),
}


@pytest.mark.parametrize("indexed", [[], [F.k, F.n]], ids=["scanned", "indexed"])
@pytest.mark.parametrize("story", STORIES)
async def test_a_history_that_chance_seldom_makes(db, mode, story, indexed):
    pipeline, first, changes = STORIES[story]
    collections = {name: db.collection(name, mode=mode, indexes=indexed) for name in first}
    tables = {name: {row["id"]: row for row in rows} for name, rows in first.items()}
    for name, rows in first.items():
        await collections[name].put_many(rows)
    query = build.query(pipeline, collections)
    async with query.live() as live:
        for name, change in changes:
            is_row = isinstance(change, dict)
            action = (
                ("put", name, {change["id"]: change}) if is_row else ("delete_key", name, change)
            )
            model.perform(action, tables, {name: {}})
            await build.perform(action, collections)
            for found in (live.rows, await query.fetch()):
                history.agree(found, model.rows(pipeline, tables))
