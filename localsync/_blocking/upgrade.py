"""What a blocking program's `on_upgrade` is given."""

import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from localsync._blocking.driver import run_steps
from localsync._names.migration import Migration
from localsync._names.steps import Steps
from localsync._values.drafts import Edit, check_edit
from localsync._values.keys import KeyFields
from localsync._values.rules import UniqueArgument, named_rules

T = TypeVar("T")


class Upgrade:
    """The stores of a database, inside the one transaction of an upgrade.

    It is `localsync.Upgrade` with no awaits, and that tells more of each method and its errors.
    `blocking.connect` gives it to `on_upgrade`; do not construct one.

    Attributes:
        old_version: The stored version, which is 0 for a new database.
        new_version: The version that `connect` asked for.

    Example:
        ```python
        def migrate(upgrade: blocking.Upgrade) -> None:
            if upgrade.old_version < 1:
                upgrade.put_many("todos", [{"id": 1, "text": "milk"}])


        db = blocking.connect("app", version=1, on_upgrade=migrate)
        ```
    """

    def __init__(self, migration: Migration, path: Path) -> None:
        self._migration = migration
        self._path = path
        self._one_at_a_time = threading.RLock()
        self.old_version = migration.old_version
        self.new_version = migration.new_version

    def __repr__(self) -> str:
        versions = f"from version {self.old_version} to {self.new_version}"
        return f"<localsync.blocking.Upgrade {versions}>"

    def stores(self) -> list[str]:
        """List the stores, as the upgrade has left them so far.

        Returns:
            Their names, sorted.
        """
        return self._run(self._migration.stores())

    def rows(self, store: str) -> list[dict[str, Any]]:
        """Read a whole store into memory, as the upgrade has left it so far.

        Args:
            store: The store's name.

        Returns:
            Its rows in key order, as copies. A store that does not exist has none.
        """
        return self._run(self._migration.rows(store))

    def put_many(
        self, store: str, rows: Iterable[Mapping[str, Any]], key: KeyFields | None = None
    ) -> None:
        """Add or overwrite rows, making the store if need be.

        Args:
            store: The store's name.
            rows: Dicts. They are taken a part at a time, so a generator can give any number.
            key: The key field of a new store, or a tuple of fields. None means the store's own,
                or "id" for a new one.
        """
        self._run(self._migration.put_many(store, rows, key))

    def transform(self, store: str, edit: Edit[dict[str, Any]]) -> None:
        """Edit every row of a store, once each, without holding the store in memory.

        Args:
            store: The store's name. If there is no such store, nothing happens.
            edit: A mapping of the fields to set, or a function that changes the row it is given.
        """
        check_edit(edit)
        self._run(self._migration.transform(store, edit))

    def rename_store(self, old: str, new: str) -> None:
        """Give a store another name. It keeps its rows, its key and its rules.

        Args:
            old: The store's name.
            new: The name to give it.
        """
        self._run(self._migration.rename_store(old, new))

    def drop_store(self, name: str) -> None:
        """Remove a store, with its rows, its indexes and its rules.

        Args:
            name: The store's name. If there is no such store, nothing happens.
        """
        self._run(self._migration.drop_store(name))

    def set_rules(
        self, store: str, *, unique: UniqueArgument = None, expires: str | None = None
    ) -> None:
        """Give a store these rules in place of those that it has. With none, it has none.

        Args:
            store: The store's name. If there is none, it is made with the key "id".
            unique: A list of unique rules, as for `Database.collection`.
            expires: The field that tells when a row is to be deleted.
        """
        self._run(self._migration.set_rules(store, named_rules(unique, expires)))

    def _run(self, steps: Steps[T]) -> T:
        with self._one_at_a_time:
            return run_steps(steps, self._path)

    def _end(self) -> None:
        """After any call that another thread has under way."""
        with self._one_at_a_time:
            self._migration.end()
