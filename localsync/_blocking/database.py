"""The database that blocking programs hold."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from localsync._blocking.client import Client
from localsync._blocking.collection import Collection
from localsync._blocking.driver import Translating
from localsync._blocking.link import Link
from localsync._names.backups import back_up
from localsync._names.info import DatabaseInfo, describe
from localsync._names.paths import resolve_file
from localsync._operations.declaration import Declaration, check_agrees, check_rules
from localsync._query.doubts import check_indexes, check_rule_fields
from localsync._query.expressions import Expr
from localsync._query.index_terms import index_terms
from localsync._storage.connection import open_sqlite
from localsync._storage.layout import check_key, check_store_name
from localsync._values.journal import encode_meta
from localsync._values.keys import KeyFields, key_fields
from localsync._values.records import RowCodec
from localsync._values.rules import UniqueArgument, named_rules

T = TypeVar("T")


class Database:
    """A database for code with no event loop, which asyncio programs can have open at once.

    `blocking.connect` makes it; do not construct one. Keep one for the life of a program. Any
    thread may use it, and so may a child that is forked between calls.

    Between calls it never holds up an upgrade, a delete or a restore. Its next call then opens
    whatever is there, as `connect` did, and declares its collections again.

    Example:
        ```python
        with blocking.connect("app") as db:
            db.collection("todos").put({"id": 1, "text": "milk"})
        ```
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._client = Client(link)
        self._collections: dict[str, Collection[Any]] = {}

    def __repr__(self) -> str:
        state = "closed" if self._link.is_closed else "open"
        return f"<localsync.blocking.Database {self.name!r}, version {self.version}: {state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if not self._link.session.forks.forked:
            self.close()

    @property
    def name(self) -> str:
        """The name that it was opened by."""
        return self._link.options.paths.name

    @property
    def path(self) -> Path:
        """The SQLite file, `<directory>/<name>.sqlite3`."""
        return self._link.options.paths.path

    @property
    def version(self) -> int:
        """The application's version of the data, as of the last call; 0 if none was ever named."""
        return self._link.session.version

    @overload
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: type[T],
        indexes: Iterable[Expr | tuple[Expr, ...]] = (),
        unique: UniqueArgument = None,
        expires: str | None = None,
    ) -> Collection[T]: ...
    @overload
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: None = None,
        indexes: Iterable[Expr | tuple[Expr, ...]] = (),
        unique: UniqueArgument = None,
        expires: str | None = None,
    ) -> Collection[dict[str, Any]]: ...
    def collection(
        self,
        name: str,
        *,
        key: KeyFields | None = None,
        schema: Any = None,
        indexes: Iterable[Expr | tuple[Expr, ...]] = (),
        unique: UniqueArgument = None,
        expires: str | None = None,
    ) -> Collection[Any]:
        """Get the collection of a store, which is made on first use, with its indexes and rules.

        Asking again gives the same object. An option given then must agree with it, and further
        indexes and rules are added.

        Args:
            name: The store's name. It cannot start with `_` or `sqlite_`, or differ from another's
                only by case.
            key: The key field, or a tuple of them. None means the store's own, or "id" for a new
                store.
            schema: A dataclass, TypedDict, msgspec Struct or pydantic model. With None, rows are
                dicts.
            indexes: Expressions to index in SQLite, such as `[F.votes]`. A tuple among them is one
                compound index.
            unique: A list of rules, each a field or a tuple of fields in which no two rows may have
                the same values, as in `["email", ("org", "name")]`.
            expires: A field that holds an aware datetime or a Unix time. From then on, any call on
                the store first deletes the row.

        Returns:
            The collection.

        Raises:
            TypeError: An argument has the wrong type, or `schema` is no class that can serve.
            ValueError: The name is not allowed, `key` or `expires` is not the store's, the store is
                replicated and given a rule, or an option contradicts the collection.
            ConnectionClosedError: The database is closed.

        Example:
            ```python
            users = db.collection("users", unique=["email"])
            sessions = db.collection("sessions", expires="until")
            ```
        """
        client = self._client
        check_store_name(name, list(self._collections))
        fields = None if key is None else key_fields(key)
        declared = index_terms(indexes)
        rules = named_rules(unique, expires)
        with client.reading() as handle:
            check_store_name(name, handle.catalog)
            stored = handle.catalog.get(name)
            check_rules(name, rules, stored, is_replicated=name in handle.replicated)
        if stored is not None and fields is not None:
            check_key(name, stored.key, fields)

        with client.declaring:
            declaration = client.declarations.get(name)
            if declaration is None:
                known = fields if stored is None else stored.key
                codec = RowCodec(name, "id" if known is None else known, schema)
                declaration = Declaration(codec, takes_any_key=True)
                client.declarations[name] = declaration
                self._collections[name] = Collection(client, declaration)
            elif stored is not None:
                declaration.adopt_key(stored.key)
            check_agrees(declaration.codec, fields, schema)
            if fields is not None:
                declaration.takes_any_key = False
            declaration.add_rules(rules)
            declaration.add_indexes(declared)
        check_indexes(declaration.codec, declared)
        check_rule_fields(declaration.codec, rules)
        return self._collections[name]

    def transaction(self, *, meta: dict[str, Any] | None = None) -> AbstractContextManager[None]:
        """Make all the reads and writes of a `with` block one write, which an exception undoes.

        The block runs once and holds the write lock, so keep it short. It belongs to its thread:
        other threads do not see its writes until it ends, and theirs wait for it. A nested one is
        undone alone. Unique rules are judged when the outermost ends.

        Args:
            meta: A dict that travels to the server with the mutation, if the block changes a
                replicated store. It can hold what a row can, and is copied now.

        Returns:
            A context manager, which commits as it is left.

        Raises:
            LockTimeoutError: On entering: the write lock was not free within the timeout.
            UniqueError: On leaving: the rows would break a unique rule. Nothing is stored.
            TypeError: `meta` is no dict.
            ValueError: `meta` cannot be stored, or is not that of the outer transaction.

        Example:
            ```python
            with db.transaction():
                votes = todos[1]["votes"]
                todos.update(1, {"votes": 0})
                todos.put({"id": 2, "votes": votes})
            ```
        """
        return self._client.transaction(encode_meta(meta))

    def info(self) -> DatabaseInfo:
        """Describe the database as it is now.

        Returns:
            Its name, path, version and size, and the number of rows in each store.
        """
        with self._client.reading() as handle:
            info = describe(handle.sql, self.path)
        assert info is not None
        return info

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the committed data to one file, from one snapshot, while others go on writing.

        The file appears whole or not at all, in place of any older one.

        Args:
            path: The file to make, in a folder that exists.

        Raises:
            StorageError: The file cannot be written, or the database is damaged.
            TypeError: `path` is no path.
            ValueError: `path` names no file.
        """
        target = resolve_file(path)
        # On a connection of its own, since this thread's may be in a transaction.
        with self._client.reading(), Translating(self.path):
            wait = self._link.session.timeout
            with closing(open_sqlite(self.path, wait=wait)) as sql:
                back_up(sql, self.path, target, lambda: False)

    def close(self) -> None:
        """Close the database for good, once other threads' calls and transactions have ended.

        A program need not call it: the database is also let go when it is dropped, or at exit.

        Raises:
            RuntimeError: It was called inside a transaction or an edit.
        """
        if self._client.is_in_transaction:
            raise RuntimeError("a transaction or an edit cannot close its database")
        self._link.close()
