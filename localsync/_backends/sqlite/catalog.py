"""The stores that a connection knows the file to have, and what its collections need of them."""

from collections.abc import Iterable

from localsync._query.indexes import Terms
from localsync._state.collection import CollectionState
from localsync._storage.columns import index_definition, indexable
from localsync._storage.layout import Catalog, Store
from localsync._values.keys import KeyFields


class KnownStores:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.unlogged = _unlogged(catalog)
        """The stores that lack a trigger, and so cannot be followed."""
        self._declared: dict[str, list[Terms]] = {}
        self._indexes: dict[str, dict[str, str]] = {}
        """The SQLite indexes that each on-demand collection needs for what it declared."""
        self._keys: dict[str, KeyFields] = {}
        self._key_assumed: dict[str, CollectionState] = {}
        """Collections that were asked for with no key before their stores existed."""

    def add(self, state: CollectionState, *, key_assumed: bool) -> None:
        self._indexes[state.name] = {}
        self._declared[state.name] = []
        self._keys[state.name] = state.codec.key
        if key_assumed:
            self._key_assumed[state.name] = state
        else:
            self._key_assumed.pop(state.name, None)

    def declare_indexes(self, name: str, indexes: Iterable[Terms]) -> None:
        known = {tuple(node.signature for node in terms): terms for terms in self._declared[name]}
        known |= {tuple(node.signature for node in terms): terms for terms in indexes}
        self._declared[name] = list(known.values())
        self._indexes[name] = dict(index_definition(name, terms) for terms in self.declared(name))

    def declared(self, name: str) -> list[Terms]:
        """As far as SQLite can have them."""
        found = (indexable(terms, self._keys[name]) for terms in self._declared[name])
        return [terms for terms in found if terms]

    def missing_definition(self, state: CollectionState) -> Store | None:
        """The store as this collection needs it, unless it is known to be so."""
        stored = self.catalog.get(state.name)
        indexes = self._indexes[state.name]
        if stored is not None:
            has_indexes = indexes.keys() <= stored.indexes.keys()
            if has_indexes and stored.key == state.codec.key:
                return None
        return Store(state.codec.key, dict(indexes))

    def adopt(self, catalog: Catalog, *, afresh: bool) -> None:
        """Within a history, stores, indexes and triggers are only added, so old news is harmless.

        A new history starts `afresh`, since a restore can take any of them away.
        """
        if afresh:
            self.catalog = {}
        for name, store in catalog.items():
            known = self.catalog.get(name, store)
            indexes = {**known.indexes, **store.indexes}
            self.catalog[name] = Store(store.key, indexes, known.is_logged or store.is_logged)
            state = self._key_assumed.pop(name, None)
            if state is not None and state.codec.key != store.key:
                state.codec.key = self._keys[name] = store.key
                self.declare_indexes(name, ())
        self.unlogged = _unlogged(self.catalog)


def _unlogged(catalog: Catalog) -> list[str]:
    return [name for name, store in catalog.items() if not store.is_logged]
