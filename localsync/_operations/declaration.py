"""What a program has asked of one store: its key, its indexes in SQLite, and its rules.

A rule is added to the store when the collection is next used. If it is refused:

- a collection that was in use goes on as it was, so that the program can mend the rows;
- any other is refused at each use, or the program would run without a rule that it named. That
  ends when the collection is asked for again, with only the rules that are named then.
"""

from collections.abc import Iterable
from typing import Any

from localsync._query.indexes import Terms
from localsync._storage.columns import index_definition, indexable
from localsync._storage.layout import Store
from localsync._storage.rulebook import no_rules_when_replicated
from localsync._values.keys import KeyFields
from localsync._values.records import RowCodec
from localsync._values.redefinition import why_schemas_differ
from localsync._values.rules import NO_RULES, Rules


class Declaration:
    def __init__(self, codec: RowCodec, *, takes_any_key: bool) -> None:
        self.codec = codec
        self.takes_any_key = takes_any_key
        """Whether its key is to be whatever the store turns out to have."""
        self.wanted = Store(codec.key)
        """It is replaced whenever more is asked for, and never changed."""
        self._terms: list[Terms] = []
        self._accepted: Rules | None = None
        """The rules with which it was last used."""
        self._is_refused = False
        self.refusal: Exception = ValueError()
        """The latest."""

    @property
    def was_used(self) -> bool:
        return self._accepted is not None

    @property
    def has_new_rules(self) -> bool:
        """Whether one was named since it was last used."""
        return self.wanted.rules != (self._accepted or NO_RULES)

    @property
    def indexes(self) -> list[Terms]:
        """As far as SQLite can have them."""
        found = (indexable(terms, self.codec.key) for terms in self._terms)
        return [terms for terms in found if terms]

    def add_indexes(self, indexes: Iterable[Terms]) -> None:
        known = {tuple(node.signature for node in terms): terms for terms in self._terms}
        known |= {tuple(node.signature for node in terms): terms for terms in indexes}
        if len(known) > len(self._terms):
            self._terms = list(known.values())
            self._want(self.wanted.rules)

    def add_rules(self, rules: Rules) -> None:
        """Each time that the collection is asked for."""
        earlier = NO_RULES if self._is_refused else self.wanted.rules
        self._want(earlier.plus(rules, self.codec.store))
        self._is_refused = False

    def adopt_key(self, key: KeyFields) -> None:
        """The store has turned out to have this one."""
        if self.takes_any_key and key != self.codec.key:
            self.codec.key = key
            self._want(self.wanted.rules)

    def learn_rules(self, stored: Store | None) -> None:
        """Have rows checked by the store's own rules too, at the call."""
        own = NO_RULES if stored is None else stored.rules
        self.codec.rules = own.plus(Rules(self.wanted.rules.unique), self.codec.store)

    def is_met_by(self, stored: Store | None) -> bool:
        wanted = self.wanted
        if stored is None or stored.key != wanted.key:
            return False
        if wanted.rules != NO_RULES and not stored.rules.covers(wanted.rules):
            return False
        return wanted.indexes.keys() <= stored.indexes.keys()

    def note_accepted(self, rules: Rules) -> None:
        self._accepted, self._is_refused = rules, False

    def note_refused(self, refusal: Exception) -> None:
        self.refusal = refusal
        if self._accepted is None or not self.has_new_rules:
            self._is_refused = True
        else:
            self._want(self._accepted)

    def _want(self, rules: Rules) -> None:
        indexes = dict(index_definition(self.codec.store, terms) for terms in self.indexes)
        wanted = Store(self.codec.key, indexes, rules=rules)
        if wanted != self.wanted:
            self.wanted = wanted


def check_rules(name: str, rules: Rules, stored: Store | None, *, is_replicated: bool) -> None:
    """Refuse at the call what the store is known to refuse."""
    if rules and is_replicated:
        raise no_rules_when_replicated(name)
    if stored is not None:
        stored.rules.plus(rules, name)


def check_agrees(codec: RowCodec, key: KeyFields | None, schema: Any) -> None:
    """For a collection that is asked for again."""
    check_option(codec.store, "key", key, codec.key)
    check_option(codec.store, "schema", schema, None if codec.schema is None else codec.schema.cls)


def check_option(name: str, option: str, given: object, current: object) -> None:
    if given is not None and given != current:
        raise ValueError(
            f"collection {name!r} is already open with {option}={current!r}, not "
            f"{given!r}; leave the option out, or close the collection first"
            + (why_schemas_differ(given, current) if option == "schema" else "")
        )
