"""From a mutation's patches to its steps, or to a refusal that needs no look at the rows. No I/O.

Every check comes before the first patch, or a cascade from a parent would fail the check of its
child. The patches keep their order, since foreign and unique keys may depend on it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

from localsync._errors import RemoteBlockedError
from localsync._postgres.columns import NUMBERS, Column
from localsync._postgres.permits import Limits, is_left_to_the_server, permit
from localsync._postgres.refusals import Refused, outside
from localsync._postgres.steps import Action, Shape, Step
from localsync._postgres.stores import Store, Stores
from localsync._postgres.values import Misfit, is_null, key_to_text, to_text
from localsync._replication.refusals import cannot_add, refuse
from localsync._values.limits import brief
from localsync._values.mutations import Patch, Refusal, increased
from localsync._values.spelling import spell

Puts: TypeAlias = dict[tuple[str, str], deque[tuple[Patch, Limits]]]
"""The puts that the machine sent for each `_place`, in order."""

_Texts: TypeAlias = dict[str, str | None]
_NO_LIMITS = Limits()


def permit_all(stores: Stores, sent: Sequence[Patch]) -> Puts:
    """Raises `Refused`. A store that is not installed is not judged: it blocks, or is reviewed."""
    puts: Puts = defaultdict(deque)
    for patch in sent:
        if patch.store in stores:
            limits = permit(stores[patch.store], patch)
            if patch.kind == "put":
                puts[_place(patch)].append((patch, limits))
    return puts


def plan(stores: Stores, patches: Sequence[Patch], puts: Puts) -> list[Step]:
    """Raises `Refused` or `RemoteBlockedError`."""
    rows = [_Row(stores[patch.store], patch) for patch in patches]
    checks = [step for row in rows for step in row.checks()]
    changes: list[Step] = []
    for row in rows:
        waiting = puts.get(_place(row.patch)) if row.patch.kind == "put" else None
        changes += row.changes(waiting.popleft()[1] if waiting else _NO_LIMITS)
    # A put that review made into something else is judged by the row as it was.
    for waiting in puts.values():
        for patch, limits in waiting:
            if limits != _NO_LIMITS:
                checks += _Row(stores[patch.store], _known(stores, patch)).guards(limits)
    return checks + changes


def _place(patch: Patch) -> tuple[str, str]:
    """With the key as text: a sender can choose UUIDs that share a hash, and fill a dict slowly."""
    return patch.store, spell(patch.key)


def _known(stores: Stores, patch: Patch) -> Patch:
    """Without the fields that only review knew what to make of."""
    columns = stores[patch.store].columns
    fields = {name: value for name, value in patch.set.items() if name in columns}
    return replace(patch, set=fields, add={}, expect={})


class _Row:
    """One patch, and the store that it is for. Making one raises what would block it."""

    def __init__(self, store: Store, patch: Patch) -> None:
        self.patch = patch
        self._store = store
        self._parts = patch.key if isinstance(patch.key, tuple) else (patch.key,)
        self._check_key_fields()
        for name in (*patch.set, *patch.add, *patch.expect):
            if name not in store.columns:
                raise RemoteBlockedError(
                    f"{store.entry.label} has no column {brief(name)}, which a write to the store "
                    f"{store.name!r} has"
                )

    def checks(self) -> Iterator[Step]:
        if not self.patch.checked:
            return
        if self.patch.kind == "insert":
            yield self._step("check_absent")
            return
        expected = {
            name: self._text(name, old, "conflict")
            for name, old in self.patch.expect.items()
            if not _was_left_to_the_server(self._store.columns[name], old)
        }
        yield from self._parsing(expected)
        yield self._step("check_present", expected)

    def changes(self, limits: Limits) -> Iterator[Step]:
        if self.patch.kind == "delete":
            yield self._step("delete")
            return
        fields, added = self._values()
        yield from self._parsing(fields)
        yield from self._guard_against_moving(limits)
        if limits.if_new is not None:  # a put that may not make the row can only be an update
            yield self._step("update", fields, added, gone=limits.if_new)
        elif limits.if_existing is not None:
            yield self._step("insert", fields, added, exists=limits.if_existing)
        else:
            yield self._step(self.patch.kind, fields, added)

    def guards(self, limits: Limits) -> Iterator[Step]:
        yield from self._guard_against_moving(limits)
        if limits.if_new is not None:
            yield self._step("check_present", gone=limits.if_new)
        if limits.if_existing is not None:
            yield self._step("check_absent", exists=limits.if_existing)

    def _guard_against_moving(self, limits: Limits) -> Iterator[Step]:
        scope = self._store.scope
        if limits.if_moved is None or scope is None or scope.name not in self.patch.set:
            return
        value = self.patch.set[scope.name]
        if not is_left_to_the_server(scope, value, self.patch):
            same = {scope.name: self._text(scope.name, value, "invalid")}
            yield self._step("check_if_present", same, conflict=limits.if_moved)

    def _parsing(self, texts: _Texts) -> Iterator[Step]:
        """A type of its own may raise any error at bad text. In a step apart, that is plain."""
        columns = self._store.columns
        odd = {name: text for name, text in texts.items() if columns[name].kind == "other"}
        if odd:
            yield self._step("parse", odd)

    def _values(self) -> tuple[_Texts, _Texts]:
        """The fields to set and the differences to add, which have no name in common."""
        patch, columns = self.patch, self._store.columns
        values = dict(patch.set)
        added: _Texts = {}
        for name, difference in patch.add.items():
            self._check_addable(columns[name])
            if name in values:
                values[name] = self._sum(name, values[name], difference)
            elif not columns[name].is_generated:
                added[name] = self._text(name, difference, "invalid")
        fields = {
            name: self._text(name, value, "invalid")
            for name, value in values.items()
            if name not in self._store.entry.key
            and not is_left_to_the_server(columns[name], value, patch)
        }
        self._check_scope(values)
        return fields, added

    def _sum(self, name: str, value: Any, difference: Any) -> Any:
        total = increased(value, difference)
        if total is None:
            raise Refused(cannot_add(self.patch, name))
        return total

    def _check_key_fields(self) -> None:
        """A patch does not name its store's key fields, but a whole row shows them."""
        names = self._store.entry.key
        if len(self._parts) != len(names):
            raise self._store.wrong_key(f"keys of {len(self._parts)} fields")
        fields = tuple(map(self.patch.set.get, names))
        for value in fields + self._parts:
            if isinstance(value, Decimal) and value.is_snan():  # at which even `==` raises
                raise Refused(refuse(self.patch, "invalid", "a key field is a NaN", names))
        is_whole_row = self.patch.kind in ("insert", "put")
        if is_whole_row and fields != self._parts:
            raise self._store.wrong_key("other key fields")

    def _check_addable(self, column: Column) -> None:
        if column.kind not in NUMBERS or column.is_array or column in self._store.key:
            problem = f"field {column.name!r} is no number to add to"
            raise Refused(refuse(self.patch, "invalid", problem, [column.name]))

    def _check_scope(self, values: Mapping[str, Any]) -> None:
        """The server checks this too, but for an upload. It does so after defaults and triggers,
        and also after constraints, whose errors would tell of the other scope's rows."""
        scope = self._store.scope
        if scope is None or scope.name not in values:
            return
        value = values[scope.name]
        if is_left_to_the_server(scope, value, self.patch):
            return
        if not self._store.is_own_scope(self._text(scope.name, value, "invalid")):
            raise Refused(outside(self.patch, scope.name))

    @cached_property
    def _key(self) -> list[str]:
        texts = []
        for column, part in zip(self._store.key, self._parts, strict=True):
            try:
                if self.patch.set.get(column.name, part) != part:
                    raise Misfit("is changed, which an update cannot do")
                texts.append(key_to_text(column, part))
            except Misfit as misfit:
                problem = f"the key field {column.name!r} {misfit}"
                raise Refused(refuse(self.patch, "invalid", problem, [column.name])) from None
        return texts

    def _text(self, name: str, value: Any, code: str) -> str | None:
        try:
            return to_text(self._store.columns[name], value)
        except Misfit as misfit:
            which = "old value" if code == "conflict" else "value"
            problem = f"the {which} of {name!r} {misfit}"
            raise Refused(refuse(self.patch, code, problem, [name])) from None

    def _step(
        self,
        action: Action,
        fields: _Texts | None = None,
        added: _Texts | None = None,
        **refusals: Refusal,
    ) -> Step:
        fields, added = self._in_column_order(fields), self._in_column_order(added)
        shape = Shape(action, self._store, tuple(fields), tuple(added))
        return Step(shape, [*self._key, *fields.values(), *added.values()], self.patch, refusals)

    def _in_column_order(self, texts: _Texts | None) -> _Texts:
        """So that steps with the same fields have one shape."""
        if texts is None or len(texts) < 2:
            return texts or {}
        columns = self._store.columns
        return {name: texts[name] for name in sorted(texts, key=lambda name: columns[name].number)}


def _was_left_to_the_server(column: Column, old: Any) -> bool:
    """The machine's own insert showed that value, and the server never stored it.

    But a JSON column that is NOT NULL can hold JSON's own null.
    """
    cannot_be_null = column.is_not_null and column.kind != "json"
    return column.is_generated or (is_null(old) and cannot_be_null)
