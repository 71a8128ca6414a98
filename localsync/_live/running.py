"""One running query: a source for each collection that it reads, and its result."""

import asyncio
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, cast

from localsync._live.subsets import Subset
from localsync._query.evaluation import Evaluation, RowDelta
from localsync._query.nodes import Row
from localsync._query.operators import Changes
from localsync._query.pipeline import Pipeline
from localsync._query.results import in_order
from localsync._query.sources import Head, Plan, TableSource
from localsync._state.backend import Backend, SearchableBackend, preload
from localsync._state.collection import CollectionState, reading
from localsync._values.bulk import collector_paused
from localsync._writes.reading import scan


class Origin(NamedTuple):
    """A collection, as a query's pipeline knows it."""

    state: CollectionState
    backend: Backend


class Observer(Protocol):
    """Whoever keeps a query live."""

    def hear(self, delta: RowDelta) -> None:
        """The result changed: only in its order, if the delta is empty."""

    def end(self, error: Exception | None) -> None: ...


class RunningQuery:
    def __init__(self, pipeline: Pipeline, observer: Observer | None = None) -> None:
        self._origins: list[Origin] = pipeline.origins
        self.states = [origin.state for origin in self._origins]
        self.typed = any(state.codec.schema is not None for state in self.states)
        self._observer = observer
        # The sides of a join load one after another, and must then show one moment.
        self._follows = observer is not None or len(self.states) > 1
        self._stage: Literal["loading", "started", "closed"] = "loading"
        self._lag: asyncio.Future[None] | None = None
        self._sources: list[TableSource | Subset] = []
        self._evaluation = Evaluation(pipeline, self._open_source, once=not self._follows)

    def __len__(self) -> int:
        return len(self._evaluation.items)

    def rows(self) -> list[Row]:
        return in_order(self._evaluation.items)

    def plan(self) -> Plan:
        plans = [source.plan for source in self._sources]
        return Plan(
            index=next((plan.index for plan in plans if plan.index), None),
            examined=sum(plan.examined for plan in plans),
            sql=";\n".join(plan.sql for plan in plans if plan.sql) or None,
            sqlite_plan="\n".join(plan.sqlite_plan for plan in plans if plan.sqlite_plan) or None,
        )

    def run_from_memory(self) -> None:
        """Compute the result with no await, in any thread."""
        with reading(*self.states):
            for state in self.states:
                scan(state)  # which raises if it is on-demand
            self._start()

    async def load(self, *, explain: bool = False) -> None:
        """Compute the first result, loading what that needs. `close` must follow in any case."""
        for state, backend in self._origins:
            await preload(state, backend)
        subsets = [source for source in self._sources if isinstance(source, Subset)]
        while unready := [subset for subset in subsets if not subset.ready]:
            await unready[0].load(explain=explain)  # meanwhile, another may fall behind
        for state in self.states:
            state.check_open()
        self._start()

    def close(self) -> None:
        self._stage = "closed"
        self._catch_up()
        for source in self._sources:
            source.close()

    # What its sources tell it

    def settle(self) -> None:
        if self._stage == "loading":
            self._evaluation.absorb()
        # While one source is loading again, the result stays as it was: never half a change.
        elif self._stage == "started" and all(source.ready for source in self._sources):
            delta = self._evaluation.update()
            self._catch_up()
            if delta is not None and self._observer is not None:
                self._observer.hear(delta)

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

    def _open_source(self, origin: Origin, head: Head) -> Callable[[], Changes]:
        state, backend = origin
        source: TableSource | Subset
        if state.on_demand:
            source = Subset(
                state, cast(SearchableBackend, backend), head, self, follows=self._follows
            )
        else:
            source = TableSource(state.rows.view, head, self.settle)
        self._sources.append(source)
        return source.prefix.pull

    def _start(self) -> None:
        """Read the collections in memory. A subset has passed its rows on as they came."""
        tables = [source for source in self._sources if isinstance(source, TableSource)]
        rows = sum(len(state.rows.view.records) for state in self.states)
        with collector_paused(rows, typed=self.typed):
            for table in tables:
                table.start()
            self._evaluation.absorb()
        self._stage = "started"
        if self._observer is not None:
            for table in tables:
                table.watch()
