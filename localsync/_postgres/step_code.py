"""The PL/pgSQL of a step. It reads the array `step`, and sets `verdict` if the mutation must stop.

A shape's own code has static statements. Generic code puts the same statements together for each
step, from the fields that it has, and the server plans them each time. No static statement could
serve every shape: defaults, column grants and `UPDATE OF` triggers go by the columns that it names.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple, Protocol

from psycopg.sql import NULL, SQL, Composable, Composed, Identifier, Literal

from localsync._postgres.columns import NUMBERS, Column
from localsync._postgres.statements import listed, quoted, statement
from localsync._postgres.steps import Action, Shape
from localsync._postgres.stores import Store

_CHECK_ABSENT = statement("push/check_absent")
_CHECK_PRESENT = statement("push/check_present")
_CHECK_SEQUENCE = statement("push/check_sequence")
_COMPARE = statement("push/compare")
_INSERT = statement("push/insert")
_UPDATE = statement("push/update")
_STAY_INSIDE = statement("push/stay_inside")
_LOCK = statement("push/lock")
_DELETE = statement("push/delete")
_EXECUTE = statement("push/execute")
_NOTHING = SQL("NULL;\n")
_TRUE = SQL("true")


@lru_cache(maxsize=128)  # a push sends many blocks, mostly with the same shapes
def code_of(shape: Shape) -> Composable:
    """For a `step` with the parts of its key, then each field, then each difference."""
    return SQL(_Writer(shape.action, shape.store, _Static(shape)).code().as_string())


def generic_code_of(action: Action, store: Store) -> Composable:
    """For a `step` with the parts of its key, an object of fields, and one of differences."""
    return _Writer(action, store, _Generic(store)).code()


class _Value(NamedTuple):
    """For a column, as the statements that name columns read it."""

    column: Column
    text: Composable
    is_given: Composable = _TRUE
    """The condition that the step has it."""


_Items = Sequence[tuple[_Value, Composable]]
"""Pieces of a statement, each of which belongs there if its value is given."""


class _Manner(Protocol):
    """How the statements that name columns are made and run."""

    variables: list[Composable]
    key: list[_Value]
    fields: list[_Value]
    added: list[_Value]

    def listed(self, items: _Items) -> Composable: ...

    def either(self, value: _Value, if_given: Composable, otherwise: Composable) -> Composable: ...

    def run(self, query: Composed, into: str) -> Composable:
        """Code that sets a variable from the query's row, and `FOUND`."""

    def if_any(self, items: _Items, code: Composable) -> Composable: ...


class _Static:
    def __init__(self, shape: Shape) -> None:
        store = shape.store
        texts = (SQL("(step ->> {})").format(number) for number in count(len(store.key) + 1))
        self.variables: list[Composable] = []
        self.key = [_Value(*each) for each in zip(store.key, _key_variables(store), strict=True)]
        self.fields = [_Value(store.columns[name], next(texts)) for name in shape.fields]
        self.added = [_Value(store.columns[name], next(texts)) for name in shape.added]

    def listed(self, items: _Items) -> Composable:
        return listed(item for _, item in items)

    def either(self, value: _Value, if_given: Composable, otherwise: Composable) -> Composable:
        return if_given

    def run(self, query: Composed, into: str) -> Composable:
        return SQL("{} INTO {};\n").format(query, SQL(into))

    def if_any(self, items: _Items, code: Composable) -> Composable:
        return code if items else _NOTHING


class _Computed(Composed):
    """In a generic statement, an expression that gives a piece of its text."""


class _Generic:
    """Its statements have the parameters `given`, `added` and then the parts of the key.

    Their text is chosen from constants, so nothing that a machine sent becomes part of it.
    """

    def __init__(self, store: Store) -> None:
        self._parameters = listed([SQL("given"), SQL("added"), *_key_variables(store)])
        self.variables: list[Composable] = [
            SQL("given jsonb := step -> {};").format(len(store.key) + 1),
            SQL("added jsonb := step -> {};").format(len(store.key) + 2),
            SQL("row_total int8;"),
        ]
        columns = store.columns.values()
        self.key = [_Value(column, SQL(f"${n}")) for n, column in enumerate(store.key, 3)]
        self.fields = [self._member("given", "$1", column) for column in columns]
        self.added = [self._member("added", "$2", each) for each in columns if each.kind in NUMBERS]

    def listed(self, items: _Items) -> Composable:
        choices = (
            SQL("CASE WHEN {} THEN {} END").format(value.is_given, _as_text(item))
            for value, item in items
        )
        return _Computed([SQL("array_to_string(ARRAY[{}]::text[], ', ')").format(listed(choices))])

    def either(self, value: _Value, if_given: Composable, otherwise: Composable) -> Composable:
        choice = SQL("CASE WHEN {} THEN {} ELSE {} END")
        return _Computed([choice.format(value.is_given, _as_text(if_given), _as_text(otherwise))])

    def run(self, query: Composed, into: str) -> Composable:
        pieces = (part if isinstance(part, _Computed) else _as_text(part) for part in query)
        text = SQL(" || ").join(pieces)
        return _EXECUTE.format(text=text, into=SQL(into), parameters=self._parameters)

    def if_any(self, items: _Items, code: Composable) -> Composable:
        conditions = SQL(" OR ").join(value.is_given for value, _ in items)
        return SQL("IF {} THEN\n{}END IF;\n").format(conditions, code) if items else _NOTHING

    @staticmethod
    def _member(variable: str, parameter: str, column: Column) -> _Value:
        name = Literal(column.name)
        text = SQL("({} ->> {})").format(SQL(parameter), name)
        return _Value(column, text, SQL("{} ? {}").format(SQL(variable), name))


class _Writer:
    def __init__(self, action: Action, store: Store, manner: _Manner) -> None:
        self._action = action
        self._store = store
        self._manner = manner
        self._parts = {
            "table": store.entry.table,
            "has_key": store.has_key(_key_variables(store)),
            "in_scope": store.in_scope(),
        }
        self._query_parts = self._parts | {"has_key": store.has_key(v.text for v in manner.key)}
        """For the statements that `manner` runs."""

    def code(self) -> Composable:
        """The key goes into variables. Were it parsed in the statements, the server would think a
        new plan for each step worth its while."""
        key = zip(_key_variables(self._store), self._store.key, strict=True)
        variables = [
            SQL("{} {} := (step ->> {});").format(variable, column.lookup_type, number)
            for number, (variable, column) in enumerate(key, 1)
        ]
        declared = SQL(" ").join([*variables, *self._manner.variables])
        return SQL("DECLARE {}\nBEGIN\n{}END;").format(declared, self._body())

    def _body(self) -> Composable:
        match self._action:
            case "parse":
                return self._parse()
            case "check_absent":
                return _CHECK_ABSENT.format(**self._parts)
            case "check_present":
                return self._check_present(if_absent=Literal("gone"))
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

    def _parse(self) -> Composable:
        values = self._manner.listed(_parsed(self._manner.fields))
        return self._manner.run(SQL("SELECT {}").format(values), into="parsed")

    def _check_present(self, if_absent: Composable) -> Composable:
        manner = self._manner
        differences = [(old, old.column.differs_from(old.text)) for old in manner.fields]
        compare = _COMPARE.format(differences=manner.listed(differences), **self._query_parts)
        return _CHECK_PRESENT.format(
            lock_and_compare=manner.run(compare + SQL("FOR NO KEY UPDATE"), into="differs"),
            compare=manner.run(compare, into="differs"),
            if_absent=if_absent,
            oid=self._store.relation.oid,
        )

    def _insert(self) -> Composable:
        manner, store = self._manner, self._store
        given = [*manner.key, *manner.fields, *manner.added]
        values = [value for value in given if not value.column.is_generated]
        insert = _INSERT.format(
            table=store.entry.table,
            columns=manner.listed([(value, Identifier(value.column.name)) for value in values]),
            values=manner.listed(_parsed(values)),
            in_scope=self._new_row_in_scope(),
        )
        checks = map(self._check_sequence, store.key, _key_variables(store))
        return Composed([*checks, manner.run(insert, into="is_inside"), _STAY_INSIDE])

    def _new_row_in_scope(self) -> Composable:
        """Of an upload, the plan has checked a scope that is given, and a policy may not let the
        row be read back."""
        manner, store = self._manner, self._store
        if not store.entry.pull:
            for value in (*manner.key, *manner.fields):
                if value.column is store.scope and not value.column.is_generated:
                    return manner.either(value, _TRUE, store.in_scope())
        return store.in_scope()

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
        manner = self._manner
        changes = [(value, value.column.increased(value.text)) for value in manner.added]
        changes += _parsed(
            value
            for value in manner.fields
            # A put has the whole row, and an UPDATE may not even name such a column.
            if not (self._action == "put" and value.column.is_always_identity)
        )
        assignments = [
            (value, SQL("{} = {}").format(Identifier(value.column.name), new))
            for value, new in changes
        ]
        update = _UPDATE.format(assignments=manner.listed(assignments), **self._query_parts)
        code = manner.run(update, into="is_inside") + _STAY_INSIDE
        return _LOCK.format(
            if_locked=manner.if_any(assignments, code), if_absent=if_absent, **self._parts
        )


def _key_variables(store: Store) -> list[Composable]:
    return [Identifier(f"key_{number}") for number in range(len(store.key))]


def _parsed(values: Iterable[_Value]) -> _Items:
    return [(value, value.column.parsed(value.text)) for value in values]


def _as_text(code: Composable) -> Composable:
    return quoted(code.as_string())
