"""One running query: a source for each collection that it reads, and its result."""

import asyncio
from collections import defaultdict
from typing import Literal, Protocol

from localsync._live.origins import Origin, weigh
from localsync._live.sources import OpenSources
from localsync._operations.queries.paging import absorb_page
from localsync._operations.queries.weighing import Weighing
from localsync._query.evaluation import Evaluation, RowDelta
from localsync._query.operators import Item
from localsync._query.pace import Pace
from localsync._query.pipeline import Pipeline
from localsync._query.plans import Plan, combined
from localsync._query.sources import TableSource
from localsync._state.backend import preload
from localsync._state.collection import reading
from localsync._values.bulk import collector_paused
from localsync._values.keys import Key
from localsync._writes.reading import table_to_query

_MOST_LOOKUPS_IN_A_ROW = 20


class Observer(Protocol):
    """Whoever keeps a query live."""

    def hear(self, delta: RowDelta) -> None:
        """The result changed: only in its order, if the delta is empty."""

    def end(self, error: Exception | None) -> None: ...


class RunningQuery:
    """It runs once, by `run_from_memory` or by `load`."""

    _evaluation: Evaluation

    def __init__(self, pipeline: Pipeline, observer: Observer | None = None) -> None:
        self._pipeline = pipeline
        self._origins: list[Origin] = pipeline.origins
        self.states = [origin.state for origin in self._origins]
        self.typed = pipeline.is_typed
        self._observer = observer
        self._stage: Literal["loading", "started", "closed"] = "loading"
        self._lag: asyncio.Future[None] | None = None
        self._lookups_in_a_row = 0
        self._sources: OpenSources | None = None
        self._weighing = Weighing()

    @property
    def items(self) -> dict[Key, Item]:
        return self._evaluation.items

    def plan(self) -> Plan:
        assert self._sources is not None
        return combined([self._sources.plan(), self._weighing.plan])

    def run_from_memory(self) -> None:
        """Compute the result with no await, in any thread."""
        with reading(*self.states):
            rows = sum(len(table_to_query(state).records) for state in self.states)
            sources = self._assemble(from_memory=True, follows=len(self.states) > 1)
            with collector_paused(rows, typed=self.typed):
                while True:
                    for table in sources.tables:
                        while not table.ready:
                            table.read()
                    self._evaluation.absorb()  # a join may then want rows looked up
                    if all(table.ready for table in sources.tables):
                        return

    async def load(self, *, explain: bool = False) -> None:
        """Compute the first result, loading what that needs. `close` must follow in any case."""
        for origin in self._origins:
            await preload(origin.state, origin.backend)
        if len(self.states) > 1:
            await self._until_indexed()  # by which the sides of a join are weighed
            await weigh(self._weighing, self._pipeline.flow)
        # Slices and sides are read one after another, and must then show one moment. Only a lone
        # store has a snapshot to give it that.
        is_one_store = len(self.states) == 1 and self.states[0].on_demand
        follows = self._observer is not None or not is_one_store
        sources = self._assemble(from_memory=False, follows=follows)
        for count in sources.store_counts:
            await count.load()
        await self._read_sources(sources, explain)
        for state in self.states:
            state.check_open()
        self._stage = "started"
        self._lookups_in_a_row = 0
        if self._observer is not None:
            sources.watch_tables()

    async def wind_down(self) -> None:
        """Keep the result as it is, and leave `close` little to do."""
        assert self._sources is not None
        self._stage = "closed"
        self._catch_up()
        for subset in self._sources.subsets:
            await subset.let_go()
        await self._evaluation.wind_down()

    def close(self) -> None:
        self._stage = "closed"
        self._catch_up()
        if self._sources is not None:
            for source in self._sources.all:
                source.close()

    # What its sources tell it

    def settle(self) -> None:
        sources = self._sources
        assert sources is not None
        # While one source is loading again, the result stays as it was: never half a change.
        if self._stage != "started" or any(subset.is_reading for subset in sources.subsets):
            return
        self._evaluation.gather()
        while unready := [table for table in sources.tables if not table.ready]:
            for table in unready:
                table.read()
            self._evaluation.gather()
        if sources.subsets and self._look_up(sources):
            return
        delta = self._evaluation.update()
        self._catch_up()
        if delta is not None and self._observer is not None:
            self._observer.hear(delta)

    def take_page(self) -> None:
        if self._stage == "loading":
            absorb_page(self._evaluation)

    def fall_behind(self) -> None:
        """Writes and `refresh` wait until all its sources are ready at once, not just this one."""
        if self._stage == "started" and self._lag is None:
            self._lag = asyncio.get_running_loop().create_future()
            for state in self.states:
                state.audience.lagging.add(self._lag)

    def fail(self, error: Exception) -> None:
        """While it is loading, `load` tries that source again, and raises for itself."""
        if self._stage == "started" and self._observer is not None:
            self._observer.end(error)

    def _catch_up(self) -> None:
        if self._lag is not None:
            for state in self.states:
                state.audience.lagging.discard(self._lag)
            self._lag.set_result(None)
            self._lag = None

    def _look_up(self, sources: OpenSources) -> bool:
        """Have storage read the rows that its joins have come to want. False if there are none."""
        unready = [subset for subset in sources.subsets if not subset.ready]
        self._lookups_in_a_row = self._lookups_in_a_row + 1 if unready else 0
        for subset in unready:
            if self._lookups_in_a_row > _MOST_LOOKUPS_IN_A_ROW:
                subset.want_every_match()  # or it might never catch up with the writers
            subset.read_on()
        return bool(unready)

    # Its first result

    def _assemble(self, *, from_memory: bool, follows: bool) -> OpenSources:
        self._sources = OpenSources(self, from_memory=from_memory, follows=follows)
        self._evaluation = Evaluation(
            self._pipeline, self._sources, self._weighing, once=not follows
        )
        return self._sources

    async def _until_indexed(self) -> None:
        pace = Pace()
        for state in self.states:
            while state.rows.view.is_behind:
                state.rows.view.catch_up(pace.rows)
                await pace.pause()

    async def _read_sources(self, sources: OpenSources, explain: bool) -> None:
        """Until all are ready at once. While one is read, another may fall behind."""
        # The smaller side of a join goes first, so that a slice of the other makes few pairs.
        tables = sorted(sources.tables, key=lambda source: len(source.table.records))
        # Each table's rows have a cost of their own, as has pairing the rows that were read.
        paces: defaultdict[TableSource | None, Pace] = defaultdict(Pace)
        while True:
            table = next((table for table in tables if not table.ready), None)
            pace = paces[None if self._evaluation.is_behind else table]
            pace.begin_slice()
            with collector_paused(pace.rows, typed=self.typed):
                if table is not None and not self._evaluation.is_behind:
                    table.read(pace.rows)
                self._evaluation.absorb(pace.rows)
            if self._evaluation.is_behind or (table is not None and not table.ready):
                sources.watch_tables()
                await pace.pause()
            elif all(table.ready for table in tables):
                subset = next((subset for subset in sources.subsets if not subset.ready), None)
                if subset is None:
                    return
                self._lookups_in_a_row += 1
                if self._lookups_in_a_row > _MOST_LOOKUPS_IN_A_ROW + len(sources.subsets):
                    subset.want_every_match()
                sources.watch_tables()
                await subset.load(explain=explain)
