"""How a call gets a snapshot or a transaction in which its stores are as the program declared them.

Each call first makes sure of its stores: that they exist, with their indexes and rules, and hold no
row that is due. Mostly they are, and a read then takes no lock.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from localsync._blocking.driver import Translating, is_storage_fault
from localsync._blocking.handle import Handle, Met
from localsync._blocking.link import Link
from localsync._blocking.session import Loan
from localsync._blocking.transaction import TableStore, Transaction
from localsync._errors import StorageError, UniqueError, WrongContextError
from localsync._log import log
from localsync._names.holders import this_thread
from localsync._operations.declaration import Declaration
from localsync._operations.running import running
from localsync._platform import forks
from localsync._storage import expiry, lookups, repair, rulebook
from localsync._storage.layout import Store
from localsync._values.drafts import Edit, call_sync, check_edit, is_fields
from localsync._values.journal import Journal
from localsync._values.keys import Key
from localsync._values.records import Record

T = TypeVar("T")


class Client:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.declarations: dict[str, Declaration] = {}
        self.declaring = threading.RLock()
        """Held to change those, and never for I/O."""
        self._translating = Translating(link.options.paths.path)
        forks.renew_in_children(self)

    @property
    def is_in_transaction(self) -> bool:
        """Whether this thread is in a `with` block or an edit."""
        transaction = this_thread.transactions.get(self)
        return transaction is not None and transaction.takes_writes

    @property
    def is_write_locked(self) -> bool:
        """Whether this thread has the database's write lock, through any client."""
        return this_thread.is_writing(self.link.session.paths.locks)

    def after_fork(self) -> None:
        self.declaring = threading.RLock()

    # Reading

    def row(self, declaration: Declaration, key: Key) -> Record | None:
        """As `reading` would give it, but sooner where the handle knows the store already."""
        if self not in this_thread.transactions:
            session, loan, is_current = self.link.session, Loan(), False
            try:
                handle = session.lend(loan)
                if handle is not None:
                    met = handle.met.get(declaration)
                    if met is not None and met.wanted is declaration.wanted:
                        is_current, record = handle.row(met, key)
                session.vacate(loan)
            except BaseException as error:
                loan.forfeit()
                if not is_storage_fault(error):
                    raise  # for those, the long way waits, or says what is wrong
            if is_current:
                return record
        with self.reading([declaration]) as handle:
            return lookups.row(handle.sql, declaration.codec.store, key)

    @contextmanager
    def reading(self, declarations: Sequence[Declaration] = ()) -> Iterator[Handle]:
        """One snapshot; or inside a transaction, that."""
        transaction = this_thread.transactions.get(self)
        if transaction is not None and transaction.is_under_way:
            try:
                with self._translating:
                    transaction.look()
                    for declaration in declarations:
                        self._prepare(transaction, declaration, at_once=True)
                    yield transaction.handle
            except BaseException as error:
                transaction.note_failure(error)
                raise
            return
        now: float | None = time.time()
        while True:
            loan = Loan()
            try:
                handle = self._begin_reading(loan)
                with self._translating:
                    unready = [
                        each for each in declarations if not self._is_ready(handle, each, now)
                    ]
                    if not unready:
                        yield handle
                    loan.give_back()
            except BaseException:
                loan.forfeit()
                raise
            if not unready:
                return
            for declaration in unready:
                self.write(declaration, lambda store: None)
            now = None  # or a writer of rows that are due already could keep it here

    def learn(self, declaration: Declaration) -> None:
        """Have its codec know the store's key and rules as they are now."""
        with self.reading() as handle:
            self._stored(handle, declaration)

    def _begin_reading(self, loan: Loan) -> Handle:
        while True:
            session = self.link.session
            with self._translating:
                handle = session.lend(loan)
                if handle is not None and session.begins(handle, Handle.begin_reading):
                    return handle
                loan.give_back()
            self._reopen()

    def _reopen(self) -> None:
        if self.link.open():
            self._declare_again()

    # Writing

    def write(
        self,
        declaration: Declaration,
        operation: Callable[[TableStore], T],
        *,
        is_transaction: bool = False,
    ) -> T:
        outer = self._transaction_to_join()
        if outer is not None:
            return self._write_inside(outer, declaration, operation)
        try:
            return self._write_alone(declaration, operation, is_transaction)
        except StorageError as error:
            if not _met_a_stale_index(error):
                raise
        return self._write_alone(declaration, operation, is_transaction)

    def letting_writes_in(self, edit: Edit[T]) -> Edit[T]:
        """The same edit. The writes that it makes are part of the write that runs it."""
        if is_fields(edit):
            return edit
        check_edit(edit)

        def run(draft: T) -> object:
            transaction = this_thread.transactions[self]
            transaction.takes_writes = True
            try:
                return call_sync(edit, draft)
            except BaseException:
                transaction.edit_has_raised = True
                raise
            finally:
                transaction.takes_writes = False

        return run

    def _write_inside(
        self, outer: Transaction, declaration: Declaration, operation: Callable[[TableStore], T]
    ) -> T:
        outer.takes_writes = False
        try:
            with outer.savepoint():
                with self._translating:
                    outer.look()
                self._prepare(outer, declaration, at_once=True)
                return operation(TableStore(outer, declaration.codec))
        except BaseException as error:
            outer.note_failure(error)
            raise
        finally:
            outer.takes_writes = True

    def _write_alone(
        self, declaration: Declaration, operation: Callable[[TableStore], T], is_transaction: bool
    ) -> T:
        """Expired rows get commits of their own, which no failure of the write undoes."""
        now = None
        while True:
            transaction = self._new_transaction(Journal(is_transaction=is_transaction))
            try:
                self._begin(transaction)
                now = transaction.now = now or transaction.now  # or steady expiry would starve it
                try:
                    is_ready = self._prepare(transaction, declaration, at_once=False)
                    if is_ready:
                        result = operation(TableStore(transaction, declaration.codec))
                    transaction.commit()
                except BaseException as error:
                    self._end(transaction, error)
                    raise
                self._end(transaction, None)
            except BaseException:
                transaction.abandon()
                raise
            if is_ready:
                return result

    @contextmanager
    def transaction(self, meta: bytes | None = None) -> Iterator[None]:
        """Inside another, it is a part of that."""
        outer = self._transaction_to_join()
        if outer is not None:
            if meta not in (None, outer.journal.meta):
                raise ValueError("a nested transaction joins the outer one; give meta to that one")
            with outer.savepoint():
                yield
            return
        transaction = self._new_transaction(Journal(is_transaction=True, meta=meta))
        try:
            self._begin(transaction)
            try:
                transaction.takes_writes = True
                yield
                transaction.commit()
            except BaseException as error:
                self._end(transaction, error)
                raise
            self._end(transaction, None)
        except BaseException:
            transaction.abandon()
            raise

    def _transaction_to_join(self) -> Transaction | None:
        transaction: Transaction | None = this_thread.transactions.get(self)
        if transaction is not None and not transaction.takes_writes:
            raise WrongContextError(
                f"this thread is in the middle of another write to {self.link.session.paths.name!r}"
                ", as a signal's handler or a validator may be; write once that call has ended"
            )
        return transaction

    def _new_transaction(self, journal: Journal) -> Transaction:
        self._check_may_wait()
        return Transaction(self, journal)

    def _begin(self, transaction: Transaction) -> None:
        """While a session is opened it leaves the thread, which must be free to write then."""
        while True:
            session = self.link.session
            transaction.enter_thread(session)
            with self._translating:
                handle = session.lend(transaction.loan, checked=False)  # `begins` checks
                if handle is not None and session.begins(handle, Handle.begin_writing):
                    transaction.begin(handle)
                    return
                transaction.loan.give_back()
            transaction.leave_thread()
            self._reopen()

    def _end(self, transaction: Transaction, error: BaseException | None) -> None:
        """With no `error`, it has been committed."""
        if error is not None and not transaction.takes_writes:  # or it is the block's own
            transaction.note_failure(error)
        session = transaction.session
        if not session.forks.forked:
            with self._translating:
                has_written = transaction.end()
                if error is None and has_written:
                    session.announce_commit()
                elif error is not None and _met_a_stale_index(error):
                    raise _rebuild_indexes(transaction.handle) from error.__cause__
                session.take_back(transaction.loan, transaction.is_spoilt)
        transaction.leave_thread()

    def _check_may_wait(self) -> None:
        if running.write is not None:
            raise WrongContextError(
                "an asyncio transaction or edit cannot make a blocking write: it may run twice, "
                "and may hold the lock that the write needs; make that write afterwards"
            )
        if this_thread.transactions and self.is_write_locked:
            name = self.link.session.paths.name
            raise WrongContextError(
                f"this thread has a transaction on {name!r} through another `connect`, whose "
                "lock a write would wait for in vain; use that database object, or write afterwards"
            )

    # Making sure of a store

    def _stored(self, handle: Handle, declaration: Declaration) -> Store | None:
        """The store, if it has all that is declared. The declaration learns of it either way."""
        name = declaration.codec.store
        met = handle.met.get(declaration)
        if met is not None and met.wanted is declaration.wanted:
            return met.stored
        stored = handle.catalog.get(name)
        with self.declaring:
            if stored is not None:
                declaration.adopt_key(stored.key)
            declaration.learn_rules(stored)
            declaration.codec.is_replicated = name in handle.replicated
            if stored is None or not declaration.is_met_by(stored):
                return None
            declaration.note_accepted(declaration.wanted.rules)
            handle.met[declaration] = Met(name, declaration.wanted, stored, lookups.by_key(name))
        return stored

    def _is_ready(self, handle: Handle, declaration: Declaration, now: float | None) -> bool:
        stored = self._stored(handle, declaration)
        if stored is None:
            return False
        field = stored.rules.expires
        if field is None or now is None:
            return True
        return not expiry.has_due(handle.sql, declaration.codec.store, field, now)

    def _prepare(
        self, transaction: Transaction, declaration: Declaration, *, at_once: bool
    ) -> bool:
        """False if it has deleted rows, and more may be due. `at_once`, it deletes them all."""
        handle, name = transaction.handle, declaration.codec.store
        while (stored := self._stored(handle, declaration)) is None:
            try:
                with transaction.savepoint(), self._translating:
                    rulebook.define(transaction.sql, name, declaration.wanted)
                    handle.schema = None
                    handle.look()
            except (UniqueError, ValueError) as refusal:
                with self.declaring:
                    declaration.note_refused(refusal)
                raise
        field = stored.rules.expires
        while field is not None and transaction.expire(name, field):
            if not at_once:
                return False
        return True

    def _declare_again(self) -> None:
        """On a database that may be new. A store that refuses says so when it is next used."""
        for declaration in list(self.declarations.values()):
            if declaration.was_used and not declaration.has_new_rules:
                with suppress(UniqueError, ValueError):
                    self._define(declaration)

    def _define(self, declaration: Declaration) -> None:
        with self.reading() as handle:
            if self._stored(handle, declaration) is not None:
                return
        with self.transaction(), self.reading() as handle:
            rulebook.define(handle.sql, declaration.codec.store, declaration.wanted)


def _met_a_stale_index(error: BaseException) -> bool:
    return isinstance(error, StorageError) and repair.is_stale_index(error.__cause__ or error)


def _rebuild_indexes(handle: Handle) -> StorageError:
    name = handle.paths.name
    log.warning("rebuilding the indexes of %r, as one is stale", name)
    handle.begin_writing()
    handle.transaction.rebuild_indexes(announce=False)
    return StorageError(
        f"an index of {name!r} was stale, and has been rebuilt; nothing was stored, so run the "
        "transaction again"
    )
