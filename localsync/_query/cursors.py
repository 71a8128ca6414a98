"""A place in a query's order, and the test that `after` makes of it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from localsync._query.lazy import lazy
from localsync._query.nodes import Evaluate, Node, Row
from localsync._query.ranks import Term, ranker
from localsync._values.keys import Key, KeyFields
from localsync._values.missing import MISSING

Cursor: TypeAlias = tuple[Any, ...]
"""The place just past a row: its value for each term, with None for a null, and then its key.

With fewer items, it is past all the rows that begin so.
"""


def cursor_at(terms: Sequence[Term], key: Key, row: Row) -> Cursor:
    values = (term.node.evaluate(row) for term in terms)
    return (*(None if value is MISSING else value for value in values), key)


class After(Node):
    """True of the rows that sort after a given one.

    Keys are read from the rows' fields, since a schema may have converted the given row's.
    """

    def __init__(self, terms: Sequence[Term], key_fields: KeyFields, key: Key, row: Row) -> None:
        self.cursor = cursor_at(terms, key, row)
        self._key_fields = key_fields
        self._rank = ranker(terms)
        self._last = self._rank(key, row)
        directions = [(term.descending, term.nulls_first) for term in terms]
        super().__init__("after", tuple(term.node for term in terms), (self.cursor, directions))

    @property
    def given(self) -> list[tuple[Node, Any]]:
        """Each term and each field of the key, with the value that the row had for it."""
        *values, key = self.cursor
        fields = self._key_fields
        parts = [(fields, key)] if isinstance(fields, str) else zip(fields, key, strict=True)
        of_key = [(Node("path", (), (field,)), part) for field, part in parts]
        return [*zip(self.args, values, strict=True), *of_key]

    @lazy
    def text(self) -> str:
        return "after(...)"

    @lazy
    def evaluate(self) -> Evaluate:
        fields, rank, last = self._key_fields, self._rank, self._last
        if isinstance(fields, str):
            return lambda row: last < rank(row.get(fields), row)
        return lambda row: last < rank(tuple(map(row.get, fields)), row)
