"""The stores that a connection knows the file to have, and what its collections need of them."""

from collections.abc import Callable

from localsync._operations.declaration import Declaration
from localsync._state.collection import CollectionState
from localsync._storage.layout import Catalog, Store
from localsync._values.rules import NO_RULES, Rules


class KnownStores:
    def __init__(self, catalog: Catalog, on_change: Callable[[], None]) -> None:
        self.catalog = catalog
        self.unlogged = _unlogged(catalog)
        """The stores that lack a trigger, and so cannot be followed."""
        self.declarations: dict[str, Declaration] = {}
        self._on_change = on_change

    def add(self, state: CollectionState, *, key_assumed: bool) -> None:
        self.declarations[state.name] = Declaration(state.codec, takes_any_key=key_assumed)

    def rules(self, name: str) -> Rules:
        """Those that the store has, whoever named them."""
        stored = self.catalog.get(name)
        return NO_RULES if stored is None else stored.rules

    def missing_definition(self, state: CollectionState) -> Store | None:
        """The store as this collection needs it, unless it is known to be so."""
        declaration = self.declarations[state.name]
        return None if declaration.is_met_by(self.catalog.get(state.name)) else declaration.wanted

    def note_refused(self, name: str, refusal: Exception) -> None:
        declaration = self.declarations[name]
        declaration.note_refused(refusal)
        declaration.learn_rules(self.catalog.get(name))

    def adopt(self, catalog: Catalog, *, afresh: bool) -> None:
        """Within a history, all of this is only added, so old news is harmless.

        A new history starts `afresh`, since a restore can take any of it away.
        """
        if afresh:
            self.catalog = {}
        for name, store in catalog.items():
            known = self.catalog.get(name, store)
            indexes = {**known.indexes, **store.indexes}
            rules = known.rules if known.rules.covers(store.rules) else store.rules
            self.catalog[name] = Store(
                store.key, indexes, known.is_logged or store.is_logged, rules
            )
        for name, declaration in self.declarations.items():
            if name in catalog:
                declaration.adopt_key(catalog[name].key)
                declaration.takes_any_key = False  # memory is about to hold rows by this one
            declaration.learn_rules(self.catalog.get(name))
        self.unlogged = _unlogged(self.catalog)
        self._on_change()


def _unlogged(catalog: Catalog) -> list[str]:
    return [name for name, store in catalog.items() if not store.is_logged]
