"""What `on_upgrade` is given."""

from collections.abc import Iterable, Mapping
from typing import Any

from localsync._backends.sqlite.opening import MigrationRunner
from localsync._names.migration import Migration
from localsync._values.drafts import Edit, check_edit
from localsync._values.keys import KeyFields
from localsync._values.rules import UniqueArgument, named_rules


class Upgrade:
    """The stores of a database, inside the one transaction of an upgrade.

    `connect` makes it and gives it to `on_upgrade`; do not construct one. All that it does is
    stored with the new version number, or none of it is. Each call is also whole or not at all, so
    `on_upgrade` may catch a failure and go on. Calls that are started together run one at a time.
    Rows are plain dicts here: no schema applies.

    Every method raises `RuntimeError` once the upgrade is over, and `StorageError` if the disk or
    the file fails. A name that cannot be a store's is a `TypeError` or a `ValueError`.

    Attributes:
        old_version: The stored version, which is 0 for a new database.
        new_version: The version that `connect` asked for.

    Example:
        ```python
        async def migrate(upgrade: localsync.Upgrade) -> None:
            if upgrade.old_version < 1:
                await upgrade.put_many("tasks", [{"id": 1, "text": "milk"}])
            if upgrade.old_version < 2:
                await upgrade.rename_store("tasks", "todos")


        db = await localsync.connect("app", version=2, on_upgrade=migrate)
        ```
    """

    def __init__(self, migration: Migration, runner: MigrationRunner) -> None:
        self._migration = migration
        self._runner = runner
        self.old_version = migration.old_version
        self.new_version = migration.new_version

    def __repr__(self) -> str:
        return f"<localsync.Upgrade from version {self.old_version} to {self.new_version}>"

    async def stores(self) -> list[str]:
        """List the stores, as the upgrade has left them so far.

        Returns:
            Their names, sorted.
        """
        return await self._runner.run(self._migration.stores())

    async def rows(self, store: str) -> list[dict[str, Any]]:
        """Read a whole store into memory, as the upgrade has left it so far.

        Args:
            store: The store's name.

        Returns:
            Its rows in key order, as copies. A store that does not exist has none.

        Raises:
            InvalidRowError: A stored row does not decode.
        """
        return await self._runner.run(self._migration.rows(store))

    async def put_many(
        self, store: str, rows: Iterable[Mapping[str, Any]], key: KeyFields | None = None
    ) -> None:
        """Add or overwrite rows, making the store if need be.

        Args:
            store: The store's name.
            rows: Dicts. They are taken a part at a time, so a generator can give any number. Of
                two with the same key, the later one stays.
            key: The key field of a new store, or a tuple of fields. None means the store's own,
                or "id" for a new one.

        Raises:
            InvalidRowError: A row, or its key, cannot be stored.
            ValueError: The store exists with another key, or is replicated.
            TypeError: `rows` is a single row, and not an iterable of them.

        Example:
            ```python
            # Give a store another key.
            seats = await upgrade.rows("seats")
            await upgrade.drop_store("seats")
            await upgrade.put_many("seats", seats, key=("row", "number"))
            ```
        """
        await self._runner.run(self._migration.put_many(store, rows, key))

    async def transform(self, store: str, edit: Edit[dict[str, Any]]) -> None:
        """Edit every row of a store, once each, without holding the store in memory.

        Args:
            store: The store's name. If there is no such store, nothing happens.
            edit: As for `Collection.update`: a mapping of the fields to set, where `MISSING`
                deletes one, or a plain function that changes the row that it is given.

        Raises:
            InvalidRowError: A stored row does not decode, or the edit changes a row's key or makes
                a row that cannot be stored.
            TypeError: The edit is an `async def`, or returns a new row instead of changing its own.
            ValueError: The store is replicated.

        Example:
            ```python
            await upgrade.transform("todos", lambda row: row.setdefault("done", False))
            await upgrade.transform("todos", {"legacy": localsync.MISSING})
            ```
        """
        check_edit(edit)
        await self._runner.run(self._migration.transform(store, edit))

    async def rename_store(self, old: str, new: str) -> None:
        """Give a store another name. It keeps its rows, its key and its rules.

        Its SQLite indexes are dropped, and made again when a collection declares them.

        Args:
            old: The store's name.
            new: The name to give it.

        Raises:
            ValueError: There is no store `old`, it is replicated, or another store is named `new`,
                ignoring case.
        """
        await self._runner.run(self._migration.rename_store(old, new))

    async def drop_store(self, name: str) -> None:
        """Remove a store, with its rows, its indexes and its rules.

        Args:
            name: The store's name. If there is no such store, nothing happens.

        Raises:
            ValueError: The store is replicated, and has unsent writes.
        """
        await self._runner.run(self._migration.drop_store(name))

    async def set_rules(
        self, store: str, *, unique: UniqueArgument = None, expires: str | None = None
    ) -> None:
        """Give a store these rules in place of those that it has. With none, it has none.

        A unique rule is judged at the end of each later call of the upgrade.

        Args:
            store: The store's name. If there is none, it is made with the key "id". For another
                key, make it first with `put_many(store, [], key=...)`.
            unique: A list of unique rules, as for `Database.collection`.
            expires: The field that tells when a row is to be deleted.

        Raises:
            UniqueError: The stored rows break a rule.
            InvalidRowError: A stored row has a value that a unique field cannot hold.
            ValueError: The store is replicated, or a rule cannot be followed.
            TypeError: `unique` is no list, or a field's name is no str.

        Example:
            ```python
            await upgrade.put_many("users", [{"id": 1, "email": "ann@example.com"}])
            await upgrade.set_rules("users", unique=["email"])
            ```
        """
        await self._runner.run(self._migration.set_rules(store, named_rules(unique, expires)))
