"""Reading one side of a join only for the values that the other side has.

The join says which values it wants, and the side's source reads their rows by key or index. A row
that nobody wants has no partner, so leaving it out changes no result.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from operator import contains
from typing import Any

from localsync._query.head import Head
from localsync._query.indexes import Terms
from localsync._query.nodes import Node, Row
from localsync._query.operators import Changes
from localsync._values.keys import Key
from localsync._values.order import identity
from localsync._values.records import Record, RowCodec

Values = tuple[Any, ...]


class Lookup:
    def __init__(self, terms: Terms) -> None:
        """`terms` read the values from the rows that are looked up."""
        self._terms = terms
        self._parts = [node.evaluate for node in terms]
        # Each of these goes by the identities of the values.
        self._wanted: dict[Values, Values] = {}
        self._demand: dict[Values, int] = {}
        """How many times each is wanted."""
        self._unread: dict[Values, None] = {}
        self._maybe_unwanted: set[Values] = set()
        self._keys: dict[Values, set[Key]] = {}
        self._values: dict[Key, Values] = {}
        """With `_keys`, the rows that were passed on."""
        self._asked: list[set[Any]] = []
        """The values that the latest lookup gave for each term."""
        self.read_in_vain = 0
        """How many rows it came to that have others, since no index served it well."""
        self._has_ended = False

    # What the join tells it

    def want(self, values: Sequence[Any]) -> None:
        if self._has_ended:
            return
        name = tuple(map(identity, values))
        self._demand[name] = self._demand.get(name, 0) + 1
        if name not in self._wanted:
            self._wanted[name] = tuple(values)
            self._unread[name] = None

    def let_go(self, values: Sequence[Any]) -> None:
        """The rows stay until `take_unwanted`, as a row that changes leaves and comes back."""
        if self._has_ended:
            return
        name = tuple(map(identity, values))
        self._demand[name] -= 1
        if not self._demand[name]:
            del self._demand[name]
            self._maybe_unwanted.add(name)

    # What the source asks of it

    @property
    def is_met(self) -> bool:
        """Whether the source has taken on every value."""
        return not self._unread

    def take_unread(self, head: Head, most: int) -> Head:
        """Some of the values whose rows are yet to be read, as a head that includes those."""
        names = list(islice(reversed(self._unread), most))
        for name in names:
            del self._unread[name]
        self._asked = list(map(set, zip(*names, strict=True)))
        self.read_in_vain = 0
        columns = zip(*(self._wanted[name] for name in names), strict=True)
        for node, values in zip(self._terms, columns, strict=True):
            head = head.narrowed(Node("is_in", (node,), values))
        return head

    def note_read(self, codec: RowCodec, records: Mapping[Key, Record | None]) -> None:
        """These were among the candidates for the head that it gave last."""
        for key, record in records.items():
            if record is not None:
                name = self._name_of(codec.data(key, record))
                self.read_in_vain += not all(map(contains, self._asked, name))

    def take_unwanted(self) -> dict[Key, None]:
        """The rows to take back."""
        keys: dict[Key, None] = {}
        for name in self._maybe_unwanted - self._demand.keys():
            del self._wanted[name]
            self._unread.pop(name, None)
            keys |= dict.fromkeys(self._keys.pop(name, ()))
        self._maybe_unwanted.clear()
        for key in keys:
            del self._values[key]
        return keys

    def admit(self, changed: Iterable[Key], matches: Changes) -> Changes:
        """Some rows changed, of which these match now. Give the ones to pass on."""
        for key in changed:
            if key in self._values:
                self._keys[self._values.pop(key)].remove(key)
        admitted: Changes = {}
        for key, item in matches.items():
            assert item is not None
            name = self._name_of(item[0])
            if name in self._wanted:
                admitted[key] = item
                self._values[key] = name
                self._keys.setdefault(name, set()).add(key)
        return admitted

    def end(self) -> None:
        """The source will pass on every match."""
        self._has_ended = True
        self._wanted, self._demand = {}, {}
        self.start_over()

    def start_over(self) -> None:
        """The source has taken every row back."""
        self._unread = dict.fromkeys(self._wanted)
        self._keys, self._values = {}, {}

    def _name_of(self, row: Row) -> Values:
        return tuple([identity(part(row)) for part in self._parts])
