"""What `on_upgrade` is given: the stores, inside the upgrade's one transaction."""

import sqlite3
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from localsync._collection.operations import each_row
from localsync._errors import StorageError
from localsync._storage import layout, tables
from localsync._storage.worker import Worker
from localsync._values.drafts import Edit, check_edit
from localsync._values.keys import Key, KeyFields, key_fields
from localsync._values.order import sort_key
from localsync._values.records import Record, Shape

T = TypeVar("T")
_CHUNK = 1000


class Upgrade:
    """All of it is stored with the new version number, or none of it."""

    def __init__(self, worker: Worker, old_version: int, new_version: int) -> None:
        self._worker: Worker | None = worker
        self.old_version = old_version
        self.new_version = new_version

    def __repr__(self) -> str:
        return f"<Upgrade from version {self.old_version} to {self.new_version}>"

    async def stores(self) -> list[str]:
        """The names of the stores, sorted."""
        return sorted(await self._run(layout.read_catalog))

    async def rows(self, store: str) -> list[dict[str, Any]]:
        """A store's rows, in key order. One that does not exist has none."""
        if (shape := await self._shape(store)) is None:
            return []
        records = await self._run(tables.read_all, store)
        return [shape.read(key, records[key]) for key in sorted(records, key=sort_key)]

    async def put_many(
        self, store: str, rows: Iterable[dict[str, Any]], key: KeyFields | None = None
    ) -> None:
        """Add or overwrite rows, making the store if need be."""
        known = await self._shape(store)
        fields = key_fields(key) if key is not None else known.key if known else "id"
        records = dict(map(Shape(store, fields).encode, each_row(rows)))

        def put(sql: sqlite3.Connection) -> None:
            layout.define(sql, store, layout.Store(fields))
            tables.write(sql, store, records)

        await self._run(put)

    async def transform(self, store: str, edit: Edit[dict[str, Any]]) -> None:
        """Apply an edit, as `update` takes one, to every row of a store, if there is one."""
        check_edit(edit)
        if (shape := await self._shape(store)) is None:
            return
        edited: dict[Key, Record] = {}
        after: int | None = None
        while page := await self._run(tables.read_page, store, after, _CHUNK):
            after, records = page
            for key, record in records.items():
                if (new := shape.edit(key, record, edit)) is not record:
                    edited[key] = new
        await self._run(tables.write, store, edited)

    async def rename_store(self, old: str, new: str) -> None:
        """Give a store another name."""
        if await self._shape(old) is None:
            raise ValueError(f"there is no store {old!r} to rename; see `await upgrade.stores()`")
        await self._run(layout.rename, old, new)

    async def drop_store(self, name: str) -> None:
        """Remove a store and its rows, if there is one."""
        if await self._shape(name) is not None:
            await self._run(layout.drop, name)

    async def _shape(self, store: str) -> Shape | None:
        catalog = await self._run(layout.read_catalog)
        layout.check_store_name(store, catalog)
        return Shape(store, catalog[store].key) if store in catalog else None

    async def _run(self, function: Callable[..., T], *args: Any) -> T:
        """One step, whole or not at all, since `on_upgrade` may catch its failure."""
        if (worker := self._worker) is None:
            raise RuntimeError("this upgrade is over; use it only inside on_upgrade")

        def step(sql: sqlite3.Connection) -> T:
            if not sql.in_transaction:  # SQLite rolls back by itself after some faults
                raise StorageError("an earlier fault undid this upgrade; the old version is whole")
            sql.execute("SAVEPOINT step")
            try:
                return function(sql, *args)
            except BaseException:
                if sql.in_transaction:
                    sql.execute("ROLLBACK TO step")
                raise
            finally:
                if sql.in_transaction:
                    sql.execute("RELEASE step")

        return await worker.run(step, worker.sql)
