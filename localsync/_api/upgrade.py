"""What `on_upgrade` is given: the stores, inside the upgrade's one transaction."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from localsync._backends.sqlite.worker import Worker
from localsync._errors import StorageError
from localsync._storage import layout, tables
from localsync._values.drafts import Edit, check_edit
from localsync._values.keys import KeyFields, key_fields
from localsync._values.order import sort_key
from localsync._values.records import RowCodec, each_row

T = TypeVar("T")
_CHUNK = 1000


class Upgrade:
    """All of it is stored with the new version number, or none of it."""

    def __init__(self, worker: Worker, old_version: int, new_version: int) -> None:
        self._worker: Worker | None = worker
        self._one_at_a_time = asyncio.Lock()
        self.old_version = old_version
        self.new_version = new_version

    def __repr__(self) -> str:
        return f"<Upgrade from version {self.old_version} to {self.new_version}>"

    async def stores(self) -> list[str]:
        """The names of the stores, sorted."""
        async with self._step():
            return sorted(await self._run(layout.read_catalog))

    async def rows(self, store: str) -> list[dict[str, Any]]:
        """A store's rows, in key order. One that does not exist has none."""
        async with self._step():
            if (codec := await self._codec(store)) is None:
                return []
            records = await self._run(tables.read_all, store)
        return [codec.read(key, records[key]) for key in sorted(records, key=sort_key)]

    async def put_many(
        self, store: str, rows: Iterable[dict[str, Any]], key: KeyFields | None = None
    ) -> None:
        """Add or overwrite rows, making the store if need be."""
        async with self._step():
            known = await self._codec(store)
            fields = key_fields(key) if key is not None else known.key if known else "id"
            await self._run(layout.define, store, layout.Store(fields))
            for chunk in tables.chunks(map(RowCodec(store, fields).encode, each_row(rows)), _CHUNK):
                await self._run(tables.write, store, dict(chunk))

    async def transform(self, store: str, edit: Edit[dict[str, Any]]) -> None:
        """Apply an edit, as `update` takes one, to every row of a store, if there is one."""
        check_edit(edit)
        async with self._step():
            if (codec := await self._codec(store)) is None:
                return
            after: int | None = None
            while page := await self._run(tables.read_page, store, after, _CHUNK):
                after, records = page
                edited = {
                    key: new
                    for key, record in records.items()
                    if (new := codec.edit(key, record, edit)) is not record
                }
                await self._run(tables.write, store, edited)

    async def rename_store(self, old: str, new: str) -> None:
        """Give a store another name."""
        async with self._step():
            if await self._codec(old) is None:
                raise ValueError(f"there is no store {old!r} to rename; see `upgrade.stores()`")
            await self._run(layout.rename, old, new)

    async def drop_store(self, name: str) -> None:
        """Remove a store and its rows, if there is one."""
        async with self._step():
            if await self._codec(name) is not None:
                await self._run(layout.drop, name)

    async def _finish(self) -> None:
        """Record the new version, after the steps under way. No step comes after that."""
        async with self._one_at_a_time:
            await self._run(layout.set_version, self.new_version)
            self._worker = None

    async def _codec(self, store: str) -> RowCodec | None:
        catalog = await self._run(layout.read_catalog)
        layout.check_store_name(store, catalog)
        return RowCodec(store, catalog[store].key) if store in catalog else None

    @asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        """One call, whole or not at all, since `on_upgrade` may catch its failure."""
        async with self._one_at_a_time:
            try:
                await self._run(_execute, "SAVEPOINT step")
                yield
            except BaseException:
                with suppress(RuntimeError, StorageError):  # then the whole upgrade is undone
                    await self._run(_undo_step)
                raise
            await self._run(_execute, "RELEASE step")

    async def _run(self, function: Callable[..., T], *args: Any) -> T:
        if (worker := self._worker) is None:
            raise RuntimeError("this upgrade is over; use it only inside on_upgrade")

        def in_transaction(sql: sqlite3.Connection) -> T:
            if not sql.in_transaction:  # SQLite rolls back by itself after some faults
                raise StorageError("an earlier fault undid this upgrade; the old version is whole")
            return function(sql, *args)

        return await worker.run(in_transaction, worker.sql)


def _execute(sql: sqlite3.Connection, statement: str) -> None:
    sql.execute(statement)


def _undo_step(sql: sqlite3.Connection) -> None:
    try:
        sql.execute("ROLLBACK TO step")
        sql.execute("RELEASE step")
    except sqlite3.Error:
        sql.rollback()
        raise
