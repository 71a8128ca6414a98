"""One running query: its sources, its steps and its result."""

from collections.abc import Callable
from typing import TypeAlias

from localsync._collection.rows import Rows
from localsync._collection.subsets import Subset
from localsync._query.nodes import Row
from localsync._query.operators import Item
from localsync._query.pipeline import Pipeline
from localsync._query.results import alike
from localsync._query.sources import Head, Plan, Source
from localsync._values.bulk import collector_paused
from localsync._values.keys import Key

RowDelta: TypeAlias = dict[Key, tuple[Row | None, Row | None]]


class Run:
    def __init__(self, pipeline: Pipeline, *, live: bool = False) -> None:
        self.sources: list[tuple[Rows, Source]] = []
        self.items: dict[Key, Item] = {}
        # The sides of a join load one after another, and must then show one moment.
        self._follows = live or pipeline.has_join
        self._pull = pipeline.assemble(self._open_source, once=not self._follows)
        self.typed = any(rows.codec.schema for rows, _ in self.sources)

    def _open_source(self, rows: Rows, head: Head) -> Source:
        source = Source(rows.view, head)
        if rows.on_demand:
            source = Subset(rows, head, follows=self._follows)
        source.settle = self._absorb
        self.sources.append((rows, source))
        return source

    async def load(self, *, explain: bool = False) -> None:
        """Compute the first result, loading what that needs. `close` must follow in any case."""
        for rows, _ in self.sources:
            await rows.preload()
        while waiting := [source for _, source in self.sources if not source.ready]:
            await waiting[0].load(explain=explain)
        for rows, _ in self.sources:
            rows.check_open()
        self.start()

    @collector_paused()
    def start(self) -> None:
        """Compute the first result from memory."""
        for rows, source in self.sources:
            if not source.ready or not rows.on_demand:
                rows.scan()
            source.start()
        self._absorb()

    def _absorb(self) -> None:
        changes = self._pull()
        for key in changes if self.items else ():
            self.items.pop(key, None)
        self.items |= {key: item for key, item in changes.items() if item}

    def follow(self, on_change: Callable[[RowDelta], None]) -> None:
        """Keep the result current. `on_change` hears an empty delta if only the order changed."""

        def settle() -> None:
            # While one source is loading again, the result stays as it was: never half a change.
            if all(source.ready for _, source in self.sources):
                delta, moved = self._update()
                if delta or moved:
                    on_change(delta)

        for _, source in self.sources:
            source.settle = settle
            source.watch()

    def close(self) -> None:
        for _, source in self.sources:
            source.close()

    def plan(self) -> Plan:
        plans = [source.plan for _, source in self.sources]
        return Plan(
            next((plan.index for plan in plans if plan.index), None),
            sum(plan.examined for plan in plans),
            ";\n".join(plan.sql for plan in plans if plan.sql) or None,
            "\n".join(plan.sqlite_plan for plan in plans if plan.sqlite_plan) or None,
        )

    def _update(self) -> tuple[RowDelta, bool]:
        delta: RowDelta = {}
        moved = False
        for key, new in self._pull().items():
            old = self.items.pop(key, None)
            if new is not None:
                self.items[key] = new
            before, after = old[0] if old else None, new[0] if new else None
            if not alike(before, after):
                delta[key] = before, after
            elif old and new and old[1] != new[1]:
                moved = True
        return delta, moved
