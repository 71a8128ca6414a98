"""Direct reads of an index, against a sorted list."""

import asyncio
import math
import operator

from hypothesis import given
from hypothesis import strategies as st

import localsync
from localsync import MISSING, F

POSITIONS = [[None, MISSING], [-1], [1, 1.0, True], [2.5], [math.nan], [""], ["a"]]
places = st.sampled_from([(n, value) for n, tied in enumerate(POSITIONS) for value in tied])
TESTS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}


@given(
    history=st.lists(st.tuples(st.integers(0, 9), places | st.none()), max_size=30),
    bounds=st.dictionaries(st.sampled_from(list(TESTS)), places, max_size=3),
    probe=places,
    n=st.integers(0, 11),
)
def test_an_index_reads_like_a_sorted_list(history, bounds, probe, n):
    async def run():
        rows, model = localsync.memory_collection("rows"), {}
        index = rows.index(F.v)
        for key, place in [(0, None), *history]:
            if place is None:
                model.pop(key, None)
                await rows.delete(key, missing_ok=True)
            else:
                model[key] = place
                await rows.put({"id": key} | ({} if place[1] is MISSING else {"v": place[1]}))
            check(index, model)

    def check(index, model):
        ordered = sorted(model, key=lambda key: (model[key][0], key))
        position, value = probe
        within = [k for k in ordered if all(TESTS[b](model[k][0], bounds[b][0]) for b in bounds)]
        assert index.range(**{name: place[1] for name, place in bounds.items()}) == within
        assert index.take(n) == ordered[:n]
        assert index.take(n, reverse=True) == ordered[::-1][:n]
        assert index.take(n, after=value) == [k for k in ordered if model[k][0] > position][:n]
        before = [key for key in ordered[::-1] if model[key][0] < position]
        assert index.take(n, after=value, reverse=True) == before[:n]
        tied = {key for key in ordered if model[key][0] == position}
        equal = tied if position else {key for key in tied if model[key][1] is value}
        assert index.equal(value) == equal
        assert index.any_of(POSITIONS[position]) == tied

    asyncio.run(run())
