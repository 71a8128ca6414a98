"""The steps at the start of a query, which its source takes over."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from localsync._query.cursors import Cursor
from localsync._query.lazy import lazy
from localsync._query.narrowing import Narrowing, Points, Span, conjuncts, narrow
from localsync._query.nodes import Node
from localsync._query.operators import Changes
from localsync._query.ranks import Ranker, Term, ranker
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec

_COMBINATIONS = 256  # of the values of several `is_in`, that a live query may be listed under


@dataclass(frozen=True, eq=False)
class Head:
    where: Node | None
    terms: tuple[Term, ...]
    need: int | None
    """How many rows from the start of the order the rest of the query can see."""
    after: Cursor | None = None
    """No row up to here in the order passes `where`, so a read may begin at it."""

    @lazy
    def narrowing(self) -> Narrowing | None:
        return narrow(self.where)

    @lazy
    def tests(self) -> list[Points | Span]:
        """What holds of single expressions in every match."""
        return [part for part in conjuncts(self.narrowing) if isinstance(part, Points | Span)]

    @lazy
    def rank(self) -> Ranker | None:
        return ranker(self.terms) if self.terms or self.need is not None else None

    def narrowed(self, test: Node) -> Head:
        """For the matches that pass one more test, in no order."""
        return Head(test if self.where is None else Node("&", (self.where, test)), (), None)

    def equalities(self) -> list[Points]:
        """Tests that every match passes, by whose values a table can tell which queries to feed."""
        tests = [test for test in self.tests if isinstance(test, Points) and test.values]
        chosen, combinations = [], 1
        for test in sorted(tests, key=lambda test: len(test.values)):
            if combinations == 1 or combinations * len(test.values) <= _COMBINATIONS:
                chosen.append(test)
                combinations *= len(test.values)
        return chosen

    def matches(self, codec: RowCodec, records: Mapping[Key, Record | None]) -> Changes:
        """An item for each row that matches."""
        test = None if self.where is None else self.where.evaluate
        rank = self.rank
        items: Changes = {}
        for key, record in records.items():
            if record is not None:
                row = record.data or codec.data(key, record)
                if test is None or test(row):
                    items[key] = row, rank and rank(key, row)
        return items
