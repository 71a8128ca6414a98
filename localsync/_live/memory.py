"""Running a query with no await, in any thread or inside a transaction."""

from itertools import chain, islice

from localsync._live.running import RunningQuery
from localsync._query import planner
from localsync._query.head import Head
from localsync._query.nodes import Row
from localsync._query.pipeline import Pipeline
from localsync._query.results import keys_in_order
from localsync._query.table import Table
from localsync._query.walks import Walk
from localsync._state.collection import reading
from localsync._values.keys import Key
from localsync._writes.reading import scan


class FromMemory:
    """Runs one query any number of times."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._planned: tuple[object, Walk] | None = None
        """A direct walk, and how its table showed keys then. An index is never taken away."""

    def rows(self) -> dict[Key, Row]:
        """In order. They are shared, and must not be changed."""
        page = self._page_from_an_index()
        if page is not None:
            return page
        running = RunningQuery(self._pipeline)
        running.run_from_memory()
        items = running.items
        return {key: items[key][0] for key in keys_in_order(items)}

    def keys(self) -> list[Key]:
        return list(self.rows())

    def _page_from_an_index(self) -> dict[Key, Row] | None:
        """The result, if it is just a stretch of an index that has it in order.

        A queue reads that for each claim, under the write lock, and making running steps for one
        row would take several times as long as finding it.
        """
        state, flow = self._pipeline.origin.state, self._pipeline.flow
        if flow.sides or state.on_demand:
            return None
        head, steps = flow.split
        if head.need is None or len(steps) != 1:
            return None
        _, start, stop = steps[0]
        with reading(state):
            table = scan(state)
            walk = self._direct_walk(table, head)
            if walk is None:
                return None
            records, data = table.records, table.codec.data
            keys = chain.from_iterable(walk.runs(head.after or ()))
            rows = ((key, data(key, records[key])) for key in keys)
            if head.where is not None:
                test = head.where.evaluate
                rows = (pair for pair in rows if test(pair[1]))
            return dict(islice(rows, min(start, len(records)), min(stop, len(records))))

    def _direct_walk(self, table: Table, head: Head) -> Walk | None:
        keys_shown = table.shows_its_keys and table.codec.key
        if self._planned is not None and self._planned[0] == keys_shown:
            return self._planned[1]
        walk = planner.direct_walk(table, head)
        if walk is not None:
            self._planned = keys_shown, walk
        return walk
