"""The `group_by` and `agg` step."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from localsync._query.aggregates import AGGREGATORS, Extreme
from localsync._query.nodes import Node, Row
from localsync._query.operators import Changes, Item
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.order import identity
from localsync._values.records import Damaged


class _Group:
    def __init__(self, fields: int, aggregates: list[Node]) -> None:
        self.size = 0
        self.labels = [Extreme(0) for _ in range(fields)]
        """1, 1.0 and True are one group, which shows a value that one of its rows has."""
        self.aggregates = [AGGREGATORS[node.op]() for node in aggregates]
        self.problems: Counter[str] = Counter()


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
        columns = [map(identity, map(evaluate, rows)) for evaluate in self._by]
        keys = zip(*columns, strict=True) if columns else [()] * len(rows)
        members: defaultdict[Key, list[Row]] = defaultdict(list)
        for key, row in zip(keys, rows, strict=True):
            members[key].append(row)
        touched = {key: self._group(key) for key in members}
        for key, group in touched.items():
            self._change_group(group, members[key], sign)
        return touched

    def _change_group(self, group: _Group, rows: list[Row], sign: int) -> None:
        group.size += sign * len(rows)
        for label, evaluate in zip(group.labels, self._by, strict=True):
            label.change([None if v is MISSING else v for v in map(evaluate, rows)], sign)
        for aggregate, node in zip(group.aggregates, self._aggregates, strict=True):
            values = map(node.args[0].evaluate, rows) if node.args else rows
            aggregate.change([v for v in values if v is not None and v is not MISSING], sign)
            if self._once and isinstance(aggregate, Extreme):
                aggregate.drop_the_others()
        if problems := [row.problem for row in rows if type(row) is Damaged]:
            counted = Counter(problems)
            group.problems = group.problems + counted if sign > 0 else group.problems - counted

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
        if group.problems and self._reads_fields:  # a total that left a row out would be a lie
            row = Damaged(row, min(group.problems))
        return row, None
