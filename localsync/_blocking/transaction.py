"""A write under way. It holds the write lock from first to last, so it reads what is newest."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from localsync._blocking.driver import Translating
from localsync._blocking.handle import Handle
from localsync._blocking.session import Loan, Session
from localsync._errors import LocalSyncError, StorageError
from localsync._names.holders import this_thread
from localsync._storage import expiry, lookups, savepoints, tables
from localsync._storage.history import schema_version
from localsync._storage.replicated import summary
from localsync._storage.replicated.outbox import Outbox
from localsync._values import sending
from localsync._values.journal import Call, Journal, Verb
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec, server_owns
from localsync._values.sparing import spared_in_write


class Transaction:
    """It is its thread's from before it waits for the lock until it has released that. So a
    signal's handler that writes in between is told that it would wait for itself."""

    session: Session
    handle: Handle
    translating: Translating
    folder: Path
    now: float
    """Rows expire as of its start, or one could go between its reading and its renewal."""

    def __init__(self, client: object, journal: Journal) -> None:
        self.journal = journal
        self.loan = Loan()
        self.is_under_way = False
        """From when it has begun until its commit. Its thread's reads are then part of it."""
        self.takes_writes = False
        """While it runs a `with` block or an edit, and not one of our own steps."""
        self.is_spoilt = False
        """Whether one of our own steps was cut short, so that the handle must not serve again."""
        self.edit_has_raised = False
        self._parts = 0
        self.found: dict[str, dict[Key, Record | None]] = {}
        """Of replicated stores, the rows as they were before its first write to each."""
        self._client = client
        self._threads_own = this_thread.transactions

    def enter_thread(self, session: Session) -> None:
        self.session, self.folder = session, session.paths.locks
        self.translating = session.translating
        self._threads_own[self._client] = self

    def leave_thread(self) -> None:
        """The one that began it, though a generator's block can end on another."""
        if self._threads_own.get(self._client) is self:
            del self._threads_own[self._client]

    def begin(self, handle: Handle) -> None:
        """The handle has the write lock."""
        self.handle = handle
        self.now = time.time()
        self._schema = handle.schema
        self._changes = handle.sql.total_changes
        self.is_under_way = True

    @property
    def sql(self) -> sqlite3.Connection:
        """The connection, for as long as the transaction is under way."""
        if self.session.forks.forked:
            raise self.session.forks.refusal()
        # SQLite rolls back by itself after some faults. Each later statement would commit alone.
        if not self.handle.sql.in_transaction:
            raise StorageError("an earlier fault undid this transaction; nothing of it is stored")
        return self.handle.sql

    def look(self) -> None:
        """It may have made a store, or undone that."""
        if schema_version(self.sql) != self.handle.schema:
            self.handle.look()

    def expire(self, store: str, field: str) -> bool:
        """Delete some of the rows that are due. False if there were none."""
        with self.translating:
            return expiry.delete_due(self.sql, store, field, self.now) > 0

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo what is written inside if it raises, since the error may be caught."""
        calls = len(self.journal.calls)
        self._parts += 1
        name = f"part{self._parts}"
        with self.translating:
            savepoints.begin(self.sql, name)
        try:
            yield
        except BaseException:
            del self.journal.calls[calls:]
            is_ours = self.is_under_way and not self.session.forks.forked
            if is_ours and self.handle.sql.in_transaction:
                savepoints.undo(self.handle.sql, name)
            raise
        with self.translating:
            savepoints.keep(self.sql, name)

    def note_failure(self, error: BaseException) -> None:
        """Of a call or the commit. What is neither ours nor an edit's may be a signal's."""
        self.is_spoilt |= not (isinstance(error, LocalSyncError) or self.edit_has_raised)
        self.edit_has_raised = False

    def abandon(self) -> None:
        """After any exception. If `end` has run and the handle is given back, this does nothing."""
        self.is_under_way = self.takes_writes = False
        try:
            self.loan.forfeit()
        finally:
            self.leave_thread()

    def commit(self) -> None:
        self.is_under_way = self.takes_writes = False
        with self.translating:
            sql = self.sql
            if self.journal.calls:
                self._queue(sql)
            self.handle.transaction.commit()
            self.session.check_intact(database_only=True)

    def end(self) -> bool:
        """Undo what is not committed, and release the lock. True if anything had been written."""
        self.is_under_way = self.takes_writes = False
        handle = self.handle
        if handle.schema != self._schema:  # a version that is undone may come again, with others'
            handle.schema = None
        handle.abort()
        return handle.sql.total_changes != self._changes

    def _queue(self, sql: sqlite3.Connection) -> None:
        author = self.handle.upkeep.author
        assert author is not None
        self.journal.is_light = sending.rough_size(self.journal) < sending.LIGHT
        Outbox(sql, author, summary.read(sql)).queue([self.journal])


class TableStore:
    """The `Store` of one operation: it reads and writes the table itself."""

    def __init__(self, transaction: Transaction, codec: RowCodec) -> None:
        self._transaction = transaction
        self._codec = codec

    def read(self, key: Key, *, guess: bool = False) -> Record | None:
        with self._transaction.translating:
            return lookups.row(self._transaction.sql, self._codec.store, key)

    def is_missing_from_memory(self, key: Key) -> bool:
        return False

    def write(self, verb: Verb, changes: Mapping[Key, Record | None]) -> None:
        transaction, store = self._transaction, self._codec.store
        with transaction.translating:  # a schema's own errors come as `InvalidRowError`
            if store in transaction.handle.replicated:
                changes = self._journal(verb, changes)
            tables.write(transaction.sql, store, changes)

    def replace(self, records: Mapping[Key, Record]) -> None:
        if self._codec.store in self._transaction.handle.replicated:
            raise server_owns(self._codec.store, "cleared or replaced")
        with self._transaction.translating:
            tables.replace(self._transaction.sql, self._codec.store, records)

    def _journal(
        self, verb: Verb, changes: Mapping[Key, Record | None]
    ) -> Mapping[Key, Record | None]:
        """Note a call for the outbox, and give the changes as they are to be stored."""
        transaction, store = self._transaction, self._codec.store
        old = tables.read_keys(transaction.sql, store, changes)
        changes = spared_in_write(self._codec, transaction.journal, verb, changes, old.get)
        found = transaction.found.setdefault(store, {})
        found |= {key: record for key, record in old.items() if key not in found}
        transaction.journal.calls.append(Call(store, verb, changes, found))
        return changes
