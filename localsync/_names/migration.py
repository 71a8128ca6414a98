"""What an upgrade can do to the stores, inside its one transaction."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from localsync._errors import StorageError
from localsync._names.steps import Steps, blocking
from localsync._storage import layout, repair, rulebook, savepoints, tables, unique
from localsync._storage.replicated import membership, summary
from localsync._values.drafts import Edit
from localsync._values.editing import apply_edit
from localsync._values.keys import Key, KeyFields, key_fields
from localsync._values.order import sort_key
from localsync._values.records import Record, RowCodec, each_row, server_owns
from localsync._values.rules import NO_RULES, Rules

T = TypeVar("T")

_CHUNK = 1000  # rows in memory at once, so that a store of any size can be migrated


class Migration:
    """Each procedure is whole or not at all, since `on_upgrade` may catch a failure and go on.

    They share one transaction, so the client must run them one at a time.
    """

    def __init__(self, sql: sqlite3.Connection, *, old_version: int, new_version: int) -> None:
        self.old_version = old_version
        self.new_version = new_version
        self._sql = sql
        self._ended = False
        self._depth = 0
        """A blocking program's edit may call one procedure from inside another."""
        self._reindexed: list[str] = []

    # For the program

    def stores(self) -> Steps[list[str]]:
        catalog = yield from self._whole(self._run(layout.read_catalog))
        return sorted(catalog)

    def rows(self, store: str) -> Steps[list[dict[str, Any]]]:
        return self._whole(self._rows(store))

    def put_many(self, store: str, rows: Iterable[object], key: KeyFields | None) -> Steps[None]:
        return self._writing(store, self._put_many(store, rows, key))

    def transform(self, store: str, edit: Edit[Any]) -> Steps[None]:
        return self._writing(store, self._transform(store, edit))

    def rename_store(self, old: str, new: str) -> Steps[None]:
        return self._whole(self._rename_store(old, new))

    def drop_store(self, name: str) -> Steps[None]:
        return self._whole(self._drop_store(name))

    def set_rules(self, store: str, rules: Rules) -> Steps[None]:
        return self._writing(store, self._set_rules(store, rules))

    # For whoever began the transaction

    def end(self) -> None:
        """Refuse the program from now on, even in the middle of a procedure."""
        self._ended = True

    def commit(self) -> Steps[None]:
        """Store all that was done, with the new version number."""
        yield from blocking(_in_transaction, self._sql, layout.set_version, self.new_version)
        yield from blocking(self._sql.commit)

    def _rows(self, store: str) -> Steps[list[dict[str, Any]]]:
        codec = yield from self._codec(store)
        if codec is None:
            return []
        records = yield from self._run(tables.read_all, store)
        return [codec.read(key, records[key]) for key in sorted(records, key=sort_key)]

    def _put_many(self, store: str, rows: Iterable[object], key: KeyFields | None) -> Steps[None]:
        existing = yield from self._codec(store)
        yield from self._run(_refuse_if_replicated, store, "written by an upgrade")
        if key is not None:
            fields = key_fields(key)
        elif existing is not None:
            fields = existing.key
        else:
            fields = "id"
        yield from self._run(layout.define, store, layout.Store(fields))
        encoded = map(RowCodec(store, fields).encode, each_row(rows))
        for chunk in tables.chunks(encoded, _CHUNK):
            yield from self._run(tables.write, store, dict(chunk))

    def _transform(self, store: str, edit: Edit[Any]) -> Steps[None]:
        codec = yield from self._codec(store)
        if codec is None:
            return
        yield from self._run(_refuse_if_replicated, store, "transformed")
        after: int | None = None
        while True:
            page = yield from self._run(tables.read_page, store, after, _CHUNK)
            if page is None:
                return
            after, records = page
            yield from self._run(tables.write, store, _edited(codec, records, edit))

    def _rename_store(self, old: str, new: str) -> Steps[None]:
        codec = yield from self._codec(old)
        if codec is None:
            raise ValueError(f"there is no store {old!r} to rename; see `upgrade.stores()`")
        yield from self._run(_refuse_if_replicated, old, "renamed")
        yield from self._run(_rename, old, new)

    def _drop_store(self, name: str) -> Steps[None]:
        codec = yield from self._codec(name)
        if codec is not None:
            yield from self._run(membership.leave, name)
            yield from self._run(rulebook.set_rules, name, NO_RULES)
            yield from self._run(layout.drop, name)

    def _set_rules(self, store: str, rules: Rules) -> Steps[None]:
        codec = yield from self._codec(store)
        if codec is not None:
            yield from self._run(rulebook.set_rules, store, rules)
        elif rules:
            yield from self._run(rulebook.define, store, layout.Store("id", rules=rules))

    def _codec(self, store: str) -> Steps[RowCodec | None]:
        """Check a store's name, and give the store's codec if it exists."""
        catalog = yield from self._run(layout.read_catalog)
        layout.check_store_name(store, catalog)
        if store not in catalog:
            return None
        return RowCodec(store, catalog[store].key)

    def _writing(self, store: str, steps: Steps[T]) -> Steps[T]:
        """A stale index would fail the write, and SQLite then refuses the rest of the transaction.
        So a store's indexes are rebuilt before its first."""
        if store not in self._reindexed:
            yield from self._whole(self._run(partial(repair.rebuild_indexes, only=store)))
            self._reindexed.append(store)
        return (yield from self._whole(steps))

    def _whole(self, steps: Steps[T]) -> Steps[T]:
        self._depth += 1
        part = f"step{self._depth}"
        try:
            # Inside the `try`, since a cancellation arrives after the savepoint is made.
            yield from self._run(savepoints.begin, part)
            result = yield from steps
            if self._depth == 1:
                yield from self._run(unique.judge)
        except BaseException:
            with suppress(RuntimeError, StorageError):  # then the whole upgrade is undone
                yield from self._run(savepoints.undo, part)
            raise
        finally:
            self._depth -= 1
        yield from self._run(savepoints.keep, part)
        return result

    def _run(self, function: Callable[..., T], *args: Any) -> Steps[T]:
        """Call `function(connection, *args)` for the program."""
        if self._ended:
            raise RuntimeError("this upgrade is over; use it only inside on_upgrade")
        result: T = yield from blocking(_in_transaction, self._sql, function, *args)
        return result


def _edited(codec: RowCodec, records: dict[Key, Record], edit: Edit[Any]) -> dict[Key, Record]:
    """The new records of the rows that the edit changes."""
    changed = {}
    for key, record in records.items():
        new = apply_edit(codec, key, record, edit)
        if new is not record:
            changed[key] = new
    return changed


def _rename(sql: sqlite3.Connection, old: str, new: str) -> None:
    """The parts of a rule are named after their store."""
    rules = layout.read_catalog(sql)[old].rules
    rulebook.set_rules(sql, old, NO_RULES)
    layout.rename(sql, old, new)
    rulebook.set_rules(sql, new, rules)


def _refuse_if_replicated(sql: sqlite3.Connection, store: str, done: str) -> None:
    if store in summary.replicated_stores(sql):
        raise server_owns(store, done)


def _in_transaction(sql: sqlite3.Connection, function: Callable[..., T], *args: Any) -> T:
    # SQLite rolls back by itself after some faults. Each later statement would then commit alone.
    if not sql.in_transaction:
        raise StorageError("an earlier fault undid this upgrade; the old version is whole")
    return function(sql, *args)
