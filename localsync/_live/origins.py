"""The collections that a query reads."""

from typing import NamedTuple, cast

from localsync._operations.queries.weighing import Weighing
from localsync._query.arranging import Flow
from localsync._query.indexes import Terms
from localsync._query.table import Table, key_node
from localsync._state.backend import Backend
from localsync._state.collection import CollectionState
from localsync._state.searching import SearchableBackend
from localsync._values.records import RowCodec
from localsync._writes.writer import Writer


class Origin(NamedTuple):
    """A collection, as a query's pipeline knows it."""

    state: CollectionState
    backend: Backend
    writer: Writer

    @property
    def codec(self) -> RowCodec:
        return self.state.codec

    @property
    def table(self) -> Table | None:
        """Its rows, if memory has them all."""
        return None if self.state.on_demand else self.state.rows.view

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


async def weigh(weighing: Weighing, flow: Flow) -> None:
    """Count the sides of a query's joins, as far as that is worth it."""
    for origin, head, most in weighing.to_count(flow):
        await origin.searchable.define(origin.state)
        async with origin.searchable.snapshot() as snapshot:
            counts = await snapshot.count_candidates(origin.state, head, most)
        weighing.note(origin, head, most, counts)
