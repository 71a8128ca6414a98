"""The kind of source that a running query gets for each of its collections."""

from collections.abc import Callable
from functools import partial

from localsync._live.counts import StoreCount
from localsync._live.origins import Origin
from localsync._live.subsets import Consumer, Subset
from localsync._query.assembly import Pull
from localsync._query.head import Head
from localsync._query.lookups import Lookup
from localsync._query.plans import Plan, combined
from localsync._query.sources import TableCount, TableSource
from localsync._writes.reading import count_rows, provide


class OpenSources:
    """Those of one running query."""

    def __init__(self, consumer: Consumer, *, from_memory: bool, follows: bool) -> None:
        """`from_memory` is for a run with no await."""
        self._consumer = consumer
        self._from_memory = from_memory
        self._follows = follows
        self.tables: list[TableSource] = []
        self.subsets: list[Subset] = []
        self.store_counts: list[StoreCount] = []
        self.all: list[TableSource | TableCount | Subset | StoreCount] = []

    def plan(self) -> Plan:
        return combined([source.plan for source in self.all])

    def watch_tables(self) -> None:
        for source in self.all:
            if isinstance(source, TableSource | TableCount):
                source.watch()

    # What the assembly asks

    def open(self, origin: Origin, head: Head, lookup: Lookup | None) -> Pull:
        state = origin.state
        source: TableSource | Subset
        if state.on_demand and not self._from_memory:
            source = Subset(
                state, origin.searchable, head, lookup, self._consumer, follows=self._follows
            )
            self.subsets.append(source)
        else:
            providing = partial(provide, state) if state.on_demand else None
            source = TableSource(state.rows.view, head, lookup, self._consumer.settle, providing)
            self.tables.append(source)
        self.all.append(source)
        return source.prefix.pull

    def open_count(self, origin: Origin) -> Callable[[], int] | None:
        state = origin.state
        if self._from_memory:
            return partial(count_rows, state)
        source: TableCount | StoreCount
        if not state.on_demand:
            source = TableCount(state.rows.view, self._consumer.settle)
        elif self._follows:
            return None  # the log does not tell a tool's insert from its overwriting a row
        else:
            source = StoreCount(state, origin.searchable)
            self.store_counts.append(source)
        self.all.append(source)
        return source.count
