"""The steps that the server takes for a mutation, and the code of each kind.

A step's code depends only on its `Shape`, and its values travel apart, so that the server plans a
statement once for all the steps that share it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

from psycopg.sql import NULL, SQL, Composable, Identifier
from psycopg.sql import Literal as Constant

from localsync._postgres.columns import Column
from localsync._postgres.statements import listed, statement
from localsync._postgres.stores import Store
from localsync._values.mutations import Patch, Refusal

Action: TypeAlias = Literal[
    "parse",
    "check_absent",
    "check_present",
    "check_if_present",
    "insert",
    "update",
    "put",
    "delete",
]

_PARSE = statement("push/parse")
_CHECK_ABSENT = statement("push/check_absent")
_CHECK_PRESENT = statement("push/check_present")
_CHECK_SEQUENCE = statement("push/check_sequence")
_INSERT = statement("push/insert")
_UPDATE = statement("push/update")
_LOCK = statement("push/lock")
_DELETE = statement("push/delete")
_NOTHING = SQL("NULL;\n")


class Shape(NamedTuple):
    """A step's values are the parts of its key, then one for each field, then each difference."""

    action: Action
    store: Store
    fields: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    shape: Shape
    values: Sequence[str | None]
    patch: Patch
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """For the verdicts that mean something else in this step than they usually do."""


def code_of(shape: Shape) -> Composable:
    """PL/pgSQL that reads the array `step`, and sets `verdict` if the mutation must stop."""
    return _Writer(shape).code()


class _Writer:
    def __init__(self, shape: Shape) -> None:
        store = self._store = shape.store
        self._action = shape.action
        values = _values()
        self._key_texts = [next(values) for _ in store.key]
        self._key: dict[Column, Composable] = {
            column: Identifier(f"key_{number}") for number, column in enumerate(store.key)
        }
        self._fields = {store.columns[name]: next(values) for name in shape.fields}
        self._added = {store.columns[name]: next(values) for name in shape.added}
        self._parts = {
            "table": store.entry.table,
            "has_key": store.has_key(self._key.values()),
            "in_scope": store.in_scope(),
        }

    def code(self) -> Composable:
        """The key goes into variables. Were it parsed in the statements, the server would think a
        new plan for each step worth its while."""
        variables = (
            SQL("{} {} := {};").format(variable, column.lookup_type, text)
            for (column, variable), text in zip(self._key.items(), self._key_texts, strict=True)
        )
        return SQL("DECLARE {}\nBEGIN\n{}END;").format(SQL(" ").join(variables), self._body())

    def _body(self) -> Composable:
        match self._action:
            case "parse":
                return _PARSE.format(values=listed(c.parsed(v) for c, v in self._fields.items()))
            case "check_absent":
                return _CHECK_ABSENT.format(**self._parts)
            case "check_present":
                return self._check_present(if_absent=Constant("gone"))
            case "check_if_present":
                return self._check_present(if_absent=NULL)
            case "insert":
                return self._insert()
            case "update":
                return self._update(if_absent=SQL("verdict := 'gone';"))
            case "put":
                return self._update(if_absent=self._insert())
            case "delete":
                return _DELETE.format(oid=self._store.relation.oid, **self._parts)

    def _check_present(self, if_absent: Composable) -> Composable:
        return _CHECK_PRESENT.format(
            differences=listed(column.differs_from(old) for column, old in self._fields.items()),
            if_absent=if_absent,
            oid=self._store.relation.oid,
            **self._parts,
        )

    def _insert(self) -> Composable:
        given = self._key | self._fields | self._added
        columns = [column for column in given if not column.is_generated]
        checks = [self._check_sequence(column, part) for column, part in self._key.items()]
        parts, scope = self._parts, self._store.scope
        if not self._store.entry.pull and scope in columns and scope not in self._added:
            # The plan has checked that value, and a policy may not let the row be read back.
            parts = parts | {"in_scope": SQL("true")}
        return SQL("").join(checks) + _INSERT.format(
            columns=listed(Identifier(column.name) for column in columns),
            values=listed(column.parsed(given[column]) for column in columns),
            **parts,
        )

    def _check_sequence(self, column: Column, part: Composable) -> Composable:
        if column.sequence is None or column.kind != "integer":
            return SQL("")
        return _CHECK_SEQUENCE.format(
            sequence=Identifier(column.sequence.schema, column.sequence.name),
            part=part,
            beyond=SQL(">" if column.sequence.counts_up else "<"),
            lowest=column.sequence.lowest,
            highest=column.sequence.highest,
        )

    def _update(self, if_absent: Composable) -> Composable:
        changes = {column: column.increased(value) for column, value in self._added.items()}
        for column, value in self._fields.items():
            # A put has the whole row, and an UPDATE may not even name such a column.
            if not (self._action == "put" and column.is_always_identity):
                changes[column] = column.parsed(value)
        assignments = (SQL("{} = {}").format(Identifier(c.name), v) for c, v in changes.items())
        update = _UPDATE.format(assignments=listed(assignments), **self._parts)
        return _LOCK.format(
            if_locked=update if changes else _NOTHING, if_absent=if_absent, **self._parts
        )


def _values() -> Iterator[Composable]:
    """The first item of `step` is the number of its shape."""
    return (SQL("(step ->> {})").format(number) for number in count(1))
