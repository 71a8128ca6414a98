"""The collections that a query reads."""

from typing import NamedTuple, cast

from localsync._query.indexes import Terms
from localsync._query.table import key_node
from localsync._state.backend import Backend
from localsync._state.collection import CollectionState
from localsync._state.searching import SearchableBackend
from localsync._writes.writer import Writer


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
