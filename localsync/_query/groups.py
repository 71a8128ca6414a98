"""The `group_by` and `agg` step."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from localsync._query.aggregates import AGGREGATORS, Extreme
from localsync._query.nodes import Evaluate, Node, Row
from localsync._query.operators import Changes, Item
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.order import identities
from localsync._values.records import Damaged, Problem


class _Group:
    def __init__(self, fields: int, aggregates: list[Node]) -> None:
        self.size = 0
        self.labels = [Extreme(0) for _ in range(fields)]
        """1, 1.0 and True are one group, which shows a value that one of its rows has."""
        self.aggregates = [AGGREGATORS[node.op]() for node in aggregates]
        self.problems: Counter[Problem] = Counter()


class Groups:
    """With no fields to group by there is one group, even of no rows."""

    def __init__(self, by: Mapping[str, Node], results: Mapping[str, Node], *, once: bool) -> None:
        self._once = once
        """If no row will change or leave, none is kept, and a store of any size can be summed."""
        self._names = list(by)
        self._by = [node.evaluate for node in by.values()]
        self._results = results
        leaves = {leaf.signature: leaf for node in results.values() for leaf in node.leaves()}
        self._aggregates = list(leaves.values())
        self._reads_fields = bool(by) or any(node.args for node in self._aggregates)
        self._rows: dict[Key, Row] = {}
        self._groups: dict[Key, _Group] = {}

    def __call__(self, changes: Changes) -> Changes:
        gone = [row for key in changes if (row := self._rows.pop(key, None)) is not None]
        new = {key: item[0] for key, item in changes.items() if item}
        if not self._once:
            self._rows |= new
        touched = self._change(gone, -1) | self._change(list(new.values()), +1)
        if not self._by and () not in self._groups:
            touched[()] = self._group(())
        return {key: self._item(key, group) for key, group in touched.items()}

    def _group(self, key: Key) -> _Group:
        if key not in self._groups:
            self._groups[key] = _Group(len(self._by), self._aggregates)
        return self._groups[key]

    def _change(self, rows: list[Row], sign: int) -> dict[Key, _Group]:
        """Each expression is read from all the rows in one pass, and then split among groups."""
        if not rows:
            return {}
        labels = [_column(evaluate, rows) for evaluate in self._by]
        inputs = [_column(n.args[0].evaluate, rows) if n.args else rows for n in self._aggregates]
        keys = list(zip(*map(identities, labels), strict=True)) if labels else [()] * len(rows)
        members: defaultdict[Key, list[int]] = defaultdict(list)
        for place, key in enumerate(keys):
            members[key].append(place)
        touched = {key: self._group(key) for key in members}
        for group, places in zip(touched.values(), members.values(), strict=True):
            group.size += sign * len(places)
            for label, column in zip(group.labels, labels, strict=True):
                label.change([column[place] for place in places], sign)
            for aggregate, column in zip(group.aggregates, inputs, strict=True):
                aggregate.change([v for place in places if (v := column[place]) is not None], sign)
                if self._once and isinstance(aggregate, Extreme):
                    aggregate.drop_the_others()
        for key, row in zip(keys, rows, strict=True):
            if type(row) is Damaged:
                touched[key].problems[row.problem] += sign
        return touched

    def _item(self, key: Key, group: _Group) -> Item | None:
        if not group.size and self._by:
            del self._groups[key]
            return None
        totals = {
            node.signature: aggregate.result()
            for node, aggregate in zip(self._aggregates, group.aggregates, strict=True)
        }
        row = {name: label.result() for name, label in zip(self._names, group.labels, strict=True)}
        for name, node in self._results.items():
            row[name] = None if (value := node.evaluate(totals)) is MISSING else value
        if group.problems:
            group.problems = +group.problems
        if group.problems and self._reads_fields:  # a total that left a row out would be a lie
            row = Damaged(row, min(group.problems, key=lambda problem: problem.message))
        return row, None


def _column(evaluate: Evaluate, rows: list[Row]) -> list[Any]:
    return [None if value is MISSING else value for value in map(evaluate, rows)]
