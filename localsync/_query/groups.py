"""The `group_by` and `agg` step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from localsync._query.aggregates import AGGREGATORS, Extreme, Label
from localsync._query.nodes import Evaluate, Node, Row
from localsync._query.operators import Changes, Item
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.order import identities, sort_key
from localsync._values.records import Damaged, Problem


class _Group:
    """The running totals of the rows that share their values."""

    def __init__(self, fields: int, aggregates: list[Node]) -> None:
        self.size = 0
        self.labels = [Label() for _ in range(fields)]
        self.aggregates = [AGGREGATORS[node.op]() for node in aggregates]
        self.problems: dict[Problem, int] = {}
        """Those of its damaged rows, and how many have each."""

    def count_problem(self, problem: Problem, sign: int) -> None:
        self.problems[problem] = self.problems.get(problem, 0) + sign
        if not self.problems[problem]:
            del self.problems[problem]


class Groups:
    """With no fields to group by there is one group, even of no rows."""

    def __init__(self, by: Mapping[str, Node], results: Mapping[str, Node], *, once: bool) -> None:
        self._once = once
        """If no row will change or leave, none is kept, and a store of any size can be summed."""
        self._names = list(by)
        self._by = [node.evaluate for node in by.values()]
        self._results = [(name, node.evaluate) for name, node in results.items()]
        # An aggregate that several results use is kept once.
        leaves = {leaf.signature: leaf for node in results.values() for leaf in node.leaves()}
        self._signatures = list(leaves)
        self._aggregates = list(leaves.values())
        self._reads_fields = bool(by) or any(node.args for node in self._aggregates)
        self._rows: dict[Key, Row] = {}
        """Each row as it was added, to take the same values away when it changes."""
        self._groups: dict[Key, _Group] = {}

    def __call__(self, changes: Changes) -> Changes:
        rows = self._rows
        gone = {key: rows.pop(key) for key in changes if key in rows}
        new = {key: item[0] for key, item in changes.items() if item is not None}
        if not self._once:
            rows.update(new)
        touched = self._change(gone, -1) | self._change(new, +1)
        if not self._by and () not in self._groups:
            touched[()] = self._group(())
        return {key: self._item(key, group) for key, group in touched.items()}

    def take_rows(self) -> list[Any]:
        held = [*self._rows.values(), *self._groups.values()]
        self._rows.clear()
        self._groups.clear()
        return held

    def _group(self, key: Key) -> _Group:
        if key not in self._groups:
            self._groups[key] = _Group(len(self._by), self._aggregates)
        return self._groups[key]

    def _change(self, by_key: dict[Key, Row], sign: int) -> dict[Key, _Group]:
        """Add rows (+1) or take them away (-1), and give the groups that they belong to.

        Each expression is read from all the rows in one pass, and then split among groups.
        """
        if not by_key:
            return {}
        rows = list(by_key.values())
        labels = [_column(evaluate, rows) for evaluate in self._by]
        members: defaultdict[Key, list[int]] = defaultdict(list)
        for place, key in enumerate(_group_keys(labels, len(rows))):
            members[key].append(place)

        touched = {key: self._group(key) for key in members}
        shares = list(zip(touched.values(), members.values(), strict=True))
        for group, places in shares:
            group.size += sign * len(places)
        for which, column in enumerate(labels):
            for group, places in shares:
                group.labels[which].change([column[place] for place in places], sign)
        for which, node in enumerate(self._aggregates):
            self._change_aggregate(which, _input_of(node, by_key), shares, sign)
        if Damaged in map(type, rows):
            for key, row in zip(_group_keys(labels, len(rows)), rows, strict=True):
                if type(row) is Damaged:
                    touched[key].count_problem(row.problem, sign)
        return touched

    def _change_aggregate(
        self, which: int, column: list[Any], shares: list[tuple[_Group, list[int]]], sign: int
    ) -> None:
        """`shares` has each group, with the places of its rows in the column."""
        for group, places in shares:
            aggregate = group.aggregates[which]
            values = [column[place] for place in places if column[place] is not None]
            aggregate.change(values, sign)
            if self._once and isinstance(aggregate, Extreme):
                aggregate.drop_the_others()

    def _item(self, key: Key, group: _Group) -> Item | None:
        """The group's row. A group that has become empty is dropped."""
        if not group.size and self._by:
            del self._groups[key]
            return None
        # These run for each group and each slice, where comprehensions would cost twice as much.
        totals, row = {}, {}
        for which, signature in enumerate(self._signatures):
            totals[signature] = group.aggregates[which].result()
        for which, name in enumerate(self._names):
            row[name] = group.labels[which].result()
        for name, evaluate in self._results:
            value = evaluate(totals)
            row[name] = None if value is MISSING else value
        if group.problems and self._reads_fields:  # a total that left a row out would be a lie
            row = Damaged(row, min(group.problems, key=lambda problem: problem.message))
        return row, None


def _group_keys(labels: list[list[Any]], row_count: int) -> Iterator[Key]:
    """The key of each row's group, from a column for each field that is grouped by."""
    if not labels:
        return repeat((), row_count)
    return zip(*map(identities, labels), strict=True)


def _input_of(aggregate: Node, rows: dict[Key, Row]) -> list[Any]:
    """What an aggregate takes from each row. A bare `count()` counts a 1 for each."""
    if not aggregate.args:
        return [1] * len(rows)
    column = _column(aggregate.args[0].evaluate, rows.values())
    if aggregate.op != "collect":
        return column
    pairs = zip(rows, column, strict=True)
    return [None if value is None else (sort_key(key), value) for key, value in pairs]


def _column(evaluate: Evaluate, rows: Iterable[Row]) -> list[Any]:
    return [None if value is MISSING else value for value in map(evaluate, rows)]
