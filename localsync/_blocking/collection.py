"""The collection that blocking programs hold."""

from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar, overload

from localsync._blocking.client import Client
from localsync._blocking.origins import Origin
from localsync._blocking.query import Query, Queryable
from localsync._blocking.transaction import TableStore
from localsync._errors import InvalidRowError, KeyNotFoundError
from localsync._operations import rows as operations
from localsync._operations.declaration import Declaration
from localsync._operations.store import Operation, Outcome
from localsync._query.pipeline import Pipeline
from localsync._storage import stores, tables
from localsync._values.codec import MAX_INT, MIN_INT
from localsync._values.drafts import Edit
from localsync._values.keys import Key
from localsync._values.order import sort_key
from localsync._values.records import Record

T = TypeVar("T")
D = TypeVar("D")


class Collection(Queryable[T], Mapping[Any, T]):
    """A read-only mapping from key to row, with methods that write. Each call goes to the file.

    `Database.collection` makes it; do not construct one. Each read sees all that any process
    committed before it began, and nothing is loaded or kept. Every row that it hands out is a
    private copy. Any thread may use it, and it is hashed and compared by identity.

    A write has been committed when it returns, unless it is inside `Database.transaction`. One that
    raises has stored nothing. Besides its own errors, any call can meet these, and those of
    `connect` when it has to open the database again.

    Raises:
        UniqueError: A write would break a unique rule, or the stored rows break a new one.
        LockTimeoutError: The write lock was not free within the timeout. A read needs it only to
            make the store, or to delete rows that have expired.
        StorageError: The disk or the file failed.
        ConnectionClosedError: This program has closed the database, or its files were removed
            during the call.
        WrongContextError: The call could only wait for its own thread, or this is a child that was
            forked while the database was in use.

    Example:
        ```python
        todos = db.collection("todos")
        todos.put({"id": 1, "text": "milk", "done": False})
        assert todos[1]["text"] == "milk"
        ```
    """

    def __init__(self, client: Client, declaration: Declaration) -> None:
        self._client = client
        self._declaration = declaration
        self._codec = declaration.codec
        self._pipeline = Pipeline(Origin(client, declaration), self._codec.store)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<localsync.blocking.Collection {self.name!r}>"

    @property
    def name(self) -> str:
        """The name of the store."""
        return self._codec.store

    # Reading

    def __getitem__(self, key: Any) -> T:
        """`collection[key]`: read a row.

        Args:
            key: The row's key, which is a tuple if there are several key fields.

        Returns:
            A private copy of the row.

        Raises:
            KeyNotFoundError: No row has the key. It is a `KeyError`.
            InvalidRowError: The stored row is damaged, or fails the schema.
        """
        record = self._record(key)
        if record is None:
            raise KeyNotFoundError(f"{self._codec.describe(key)} has no row")
        row: T = self._codec.read(key, record)
        return row

    @overload
    def get(self, key: Any, default: None = None) -> T | None: ...
    @overload
    def get(self, key: Any, default: T) -> T: ...
    @overload
    def get(self, key: Any, default: D) -> T | D: ...
    def get(self, key: Any, default: object = None) -> object:
        """Read a row, if there is one.

        Args:
            key: The row's key. What cannot be a key, such as `1.0` or None, has no row.
            default: What to give if no row has the key.

        Returns:
            A private copy of the row, or `default`.

        Raises:
            InvalidRowError: The stored row is damaged, or fails the schema.
        """
        record = self._record(key)
        return default if record is None else self._codec.read(key, record)

    def __contains__(self, key: object) -> bool:
        """`key in collection`: whether a row has the key, even a damaged one.

        Args:
            key: The key to look for. What cannot be a key has no row.
        """
        return self._record(key) is not None

    def __len__(self) -> int:
        """`len(collection)`: the number of rows."""
        with self._client.reading([self._declaration]) as handle:
            return stores.count(handle.sql, self.name)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the keys. They are read a page at a time, and nothing is held in between.

        So writing meanwhile is safe, and it is no snapshot: a row that comes or goes may or may not
        be among them. Every other is there once.
        """
        return (key for key, _ in self._records())

    def keys(self) -> KeysView[Any]:
        """A view of the keys. Iterating it reads a page at a time, and is no snapshot."""
        return KeysView(self)

    def items(self) -> ItemsView[Any, T]:
        """A view of the keys with private copies of their rows. It is read as `keys` is."""
        return _Items(self)

    def values(self) -> ValuesView[T]:
        """A view of private copies of the rows. It is read as `keys` is."""
        return _Values(self)

    def export(self) -> list[T]:
        """Read every row, from one snapshot.

        Returns:
            Private copies of the rows, in key order.

        Raises:
            InvalidRowError: A stored row is damaged, or fails the schema.
        """
        with self._client.reading([self._declaration]) as handle:
            records = tables.read_all(handle.sql, self.name)
        return [self._codec.read(key, records[key]) for key in sorted(records, key=sort_key)]

    def query(self) -> Query[T]:
        """Start a query. `where`, `order_by` and the other steps also start one, directly.

        Returns:
            The query of all the rows. Nothing is read until it is run.
        """
        return Query(self._pipeline)

    # Writing

    def insert(self, row: T | Mapping[str, Any]) -> T:
        """Add a row whose key is not taken.

        Args:
            row: A dict, or an instance of the schema, with its key fields.

        Returns:
            The row as stored, with the schema's defaults.

        Raises:
            InvalidRowError: The row cannot be stored, or fails the schema.
            DuplicateKeyError: A stored row has the key.
        """
        stored: T = self._write(lambda: operations.put(self._codec, row, "insert"))
        return stored

    def put(self, row: T | Mapping[str, Any]) -> T:
        """Add a row, or overwrite the whole of the one with its key.

        Args:
            row: A dict, or an instance of the schema, with its key fields.

        Returns:
            The row as stored, with the schema's defaults.

        Raises:
            InvalidRowError: The row cannot be stored, or fails the schema.
        """
        stored: T = self._write(lambda: operations.put(self._codec, row, "put"))
        return stored

    def put_many(self, rows: Iterable[T | Mapping[str, Any]]) -> None:
        """Add or overwrite rows, all or none.

        Args:
            rows: Dicts, or instances of the schema. Of two with one key, the later wins.

        Raises:
            InvalidRowError: A row cannot be stored, or fails the schema.
            TypeError: `rows` is one row, or is not iterable.
        """
        self._client.learn(self._declaration)
        self._client.write(self._declaration, operations.put_many(self._codec, rows))

    def update(self, key: Any, edit: Edit[T], *, default: T | Mapping[str, Any] | None = None) -> T:
        """Change a row. The edit runs under the write lock, so no update is lost.

        Args:
            key: The row's key, which the edit cannot change.
            edit: A mapping of the fields to set, in which `MISSING` deletes one; or a function that
                changes a draft of the row in place.
            default: The row to edit if the key is absent. A dict may leave its key fields out.

        Returns:
            The new row.

        Raises:
            KeyNotFoundError: No row has the key, and there is no `default`.
            InvalidRowError: The edited row cannot be stored, fails the schema or has another key,
                or the stored row is damaged.
            TypeError: `edit` is no mapping or plain function, or returned a new row.

        Example:
            ```python
            todos.update(7, lambda row: row.update(votes=row["votes"] + 1), default={"votes": 0})
            ```
        """
        codec, edit = self._codec, self._client.letting_writes_in(edit)
        row: T = self._write(lambda: operations.update(codec, self._key(key), edit, default))
        return row

    def delete(self, key: Any, *, missing_ok: bool = False) -> None:
        """Remove a row, even a damaged one.

        Args:
            key: The row's key.
            missing_ok: Whether to succeed if no row has the key.

        Raises:
            InvalidRowError: `key` cannot be a key.
            KeyNotFoundError: No row has the key, and `missing_ok` is False.
        """
        self._write(lambda: operations.delete(self._codec, self._key(key), missing_ok=missing_ok))

    def clear(self) -> None:
        """Remove every row, atomically.

        Raises:
            ValueError: The store is replicated.
        """
        self.replace(())

    def replace(self, rows: Iterable[T | Mapping[str, Any]]) -> None:
        """Make these the only rows, atomically.

        Args:
            rows: Dicts, or instances of the schema.

        Raises:
            InvalidRowError: A row cannot be stored, or fails the schema.
            DuplicateKeyError: Two of the rows have one key.
            TypeError: `rows` is one row, or is not iterable.
            ValueError: The store is replicated.
        """
        self._client.learn(self._declaration)
        records = operations.replacement(self._codec, rows)
        check = operations.check_replacement(self._codec, records)

        def replace(store: TableStore) -> None:
            check(store)
            store.replace(records)

        self._client.write(self._declaration, replace)

    def _write(self, make: Callable[[], Operation]) -> Any:
        """The arguments are checked first, and the result copied last, with no lock held."""
        client, declaration = self._client, self._declaration
        if client.is_in_transaction:  # where a rule that is not known would fail only at the end
            client.learn(declaration)
        try:
            operation = make()
        except InvalidRowError:  # the store may have come to have another key, or fewer rules
            operation = None
        if operation is None:
            client.learn(declaration)
            operation = make()
        key_fields = self._codec.key

        def run(store: TableStore) -> Outcome:
            return (operation if self._codec.key is key_fields else make())(store)

        return client.write(declaration, run)()

    def _key(self, given: object) -> Key:
        return operations.key_to_write(self._codec, given, self)

    def _record(self, key: object) -> Record | None:
        if not (type(key) is str or (type(key) is int and MIN_INT <= key <= MAX_INT)):
            try:
                key = self._codec.check_key(key)
            except InvalidRowError:  # unless the store has come to have other key fields
                self._client.learn(self._declaration)
                try:
                    key = self._codec.check_key(key)
                except InvalidRowError:
                    return None
        return self._client.row(self._declaration, key)

    def _records(self) -> Iterator[tuple[Key, Record]]:
        after = None
        while True:
            with self._client.reading([self._declaration]) as handle:
                page = tables.page_after(handle.sql, self.name, after)
            if page is None:
                return
            after, records = page
            yield from records.items()

    def _rows(self) -> Iterator[tuple[Key, T]]:
        return ((key, self._codec.read(key, record)) for key, record in self._records())


class _Items(ItemsView[Any, T]):
    _mapping: Collection[T]

    def __iter__(self) -> Iterator[tuple[Any, T]]:
        return self._mapping._rows()


class _Values(ValuesView[T]):
    _mapping: Collection[T]

    def __iter__(self) -> Iterator[T]:
        return (row for _, row in self._mapping._rows())

    def __contains__(self, value: object) -> bool:
        return any(row == value for row in self)
