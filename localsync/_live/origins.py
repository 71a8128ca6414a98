"""The collections that a query reads, and the kind of source that it gets for each."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

from localsync._live.counts import StoreCount
from localsync._live.plans import combined
from localsync._live.subsets import Consumer, Subset
from localsync._query import planner
from localsync._query.assembly import Pull
from localsync._query.head import Head
from localsync._query.indexes import Terms
from localsync._query.lookups import Lookup
from localsync._query.narrowing import Points
from localsync._query.nodes import Node
from localsync._query.sources import Plan, TableCount, TableSource
from localsync._query.table import key_node
from localsync._state.backend import Backend
from localsync._state.collection import CollectionState
from localsync._state.searching import SearchableBackend
from localsync._writes.reading import count_rows, provide
from localsync._writes.writer import Writer

# How many rows of an on-demand store a test is taken to leave, since they are not at hand to count.
_BY_EQUALITY, _BY_RANGE = 100, 10_000


class Origin(NamedTuple):
    """A collection, as a query's pipeline knows it."""

    state: CollectionState
    backend: Backend
    writer: Writer

    @property
    def searchable(self) -> SearchableBackend:
        return cast(SearchableBackend, self.backend)

    @property
    def indexes(self) -> list[Terms]:
        """With the key, if that is one field."""
        view = self.state.rows.view
        if self.state.on_demand:
            found = self.searchable.indexes_of(self.state)
        else:
            found = [index.terms for index in list(view.indexes.values()) if index.terms]
        field = self.state.codec.key
        has_key = isinstance(field, str) and (self.state.on_demand or view.shows_its_keys)
        return [*found, (key_node(str(field)),)] if has_key else found


class Weighing:
    """What the assembly asks of any sources, to choose which side of a join is looked up."""

    def estimate(self, origin: Origin, head: Head) -> float:
        if not origin.state.on_demand:
            return planner.estimate(origin.state.rows.view, head)
        key = origin.state.codec.key
        indexed = {terms[0].signature for terms in origin.indexes}
        sizes = [math.inf]
        for test in head.tests:
            if test.node.signature not in indexed:
                continue
            if not isinstance(test, Points):
                sizes.append(_BY_RANGE)
            elif isinstance(key, str) and test.node.signature == key_node(key).signature:
                sizes.append(len(test.values))
            else:
                sizes.append(len(test.values) * _BY_EQUALITY)
        return min(sizes)

    def finds_by(self, origin: Origin, head: Head, terms: Sequence[Node]) -> bool:
        wanted = {node.signature for node in terms}
        pinned = {test.node.signature for test in head.tests if isinstance(test, Points)}
        for index in origin.indexes:
            for node in index:
                if node.signature in wanted:
                    return True
                if node.signature not in pinned:
                    break
        return False


class OpenSources(Weighing):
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
