"""Storing a batch of predicted writes, if the predictions still hold."""

import sqlite3
from collections.abc import Mapping, Sequence

import msgspec

from localsync._errors import UniqueError
from localsync._storage import layout, logbook, rulebook, tables, unique
from localsync._storage.history import origin_of
from localsync._storage.importing import Import, store_import
from localsync._storage.log import head
from localsync._storage.news import News, Request, read_news
from localsync._storage.replicated.outbox import Outbox, Ticket
from localsync._storage.replicated.summary import Summary
from localsync._storage.upkeep import Upkeep
from localsync._values.journal import Journal
from localsync._values.keys import Key
from localsync._values.records import Record, same


class StoreCommit(msgspec.Struct, frozen=True):
    """What a batch read from one store, and what it writes there."""

    reads: Mapping[Key, Record | None]
    scanned: bool
    writes: Mapping[Key, Record | None]
    replacement: Mapping[Key, Record] | None
    definition: layout.Store | None
    """Given if the store, or an index or a rule of it, may not exist yet."""
    each_write: Sequence[Mapping[Key, Record | None]] | None = None
    """What `writes` adds up, if the store has a unique rule: that must hold after each one."""


class Commit(msgspec.Struct, frozen=True):
    request: Request
    stores: Mapping[str, StoreCommit]
    lacks_rows: bool
    """Whether the batch only asks for rows, and cannot be stored as it is."""
    journals: Sequence[Journal] = ()
    """One for each of its writes, if the file was replicated at the request's cursor."""
    imported: Import | None = None
    expiring: Mapping[str, str] = {}
    """Stores whose due rows must go first, each with the field that it expires by."""


class Stale(msgspec.Struct, frozen=True):
    """Nothing was stored, and this is what the batch did not know."""

    news: News


class Stored(msgspec.Struct, frozen=True):
    news: News
    """What others did before it."""
    head: int
    """The end of the log after it."""
    tickets: Sequence[Ticket | None] = ()
    summary: Summary | None = None
    """In a replicated file: where each write went, and the summary after them."""
    fault: Exception | None = None
    """What went wrong afterwards, and does not make it any less stored."""


class Contradiction(Exception):
    """The file's stores contradict the batch. It carries the error for the writes' callers."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class RuleRefused(Contradiction):
    """A store would not take the rules that its collection named."""

    def __init__(self, error: Exception, store: str) -> None:
        super().__init__(error)
        self.store = store


def store_batch(sql: sqlite3.Connection, commit: Commit, upkeep: Upkeep) -> Stale | Stored:
    """Inside a write transaction, for which `upkeep` has mended the file. The caller ends it."""
    compared = {name: store.reads for name, store in commit.stores.items()}
    news = read_news(sql, commit.request, compared, upkeep.origin)
    if commit.lacks_rows:
        return Stale(news)
    for name, store in commit.stores.items():
        if is_stale(news, name, store):
            return Stale(news)
    outbox = None
    if upkeep.author is not None:
        assert news.summary is not None
        outbox = Outbox(sql, upkeep.author, news.summary)
    try:
        tickets = _write(sql, commit, news, outbox)
    except ValueError as error:
        raise Contradiction(error) from None
    end = head(sql, origin_of(news.head))
    if outbox is None:
        return Stored(news, end)
    if outbox.has_queued and end == news.head:  # its writes cancel out, and the leader must hear
        logbook.note(sql, logbook.Logged.REPLICATION, logbook.NO_STORE)
        end += 1
    return Stored(news, end, tickets, outbox.summary())


def is_stale(news: News, name: str, store: StoreCommit) -> bool:
    if store.definition is not None and news.catalog is not None:
        return True  # someone else may have just made the store, with another key
    listed = None if news.catalog is None else news.catalog.get(name)
    if listed is not None and listed.rules.unique and store.each_write is None:
        return True  # it has just gained a rule, which the batch's sum could hide a breach of
    if news.summary is not None and name in news.summary.merges:
        known = news.request.summary
        if known is None or name not in known.merges:
            return True  # it has just become replicated, and its writes kept no journal
    heard = news.stores.get(name)
    if heard is None:
        return False
    if heard.reset is not None:
        return True
    if store.scanned and heard.entries:
        return True
    reads = store.reads
    return any(key in reads and not same(reads[key], now) for key, now in heard.rows.items())


def _write(
    sql: sqlite3.Connection, commit: Commit, news: News, outbox: Outbox | None
) -> Sequence[Ticket | None]:
    """Raises `ValueError` if the file's stores contradict the batch."""
    for name, store in commit.stores.items():
        if store.definition is not None:
            layout.define(sql, name, store.definition)
            try:
                rulebook.add_rules(sql, name, store.definition.rules)
            except (UniqueError, ValueError) as error:
                raise RuleRefused(error, name) from None
            news.catalog = layout.read_catalog(sql)
        if store.replacement is not None:
            if outbox is not None:
                outbox.check_replaceable(name)
            tables.replace(sql, name, store.replacement)
        if store.each_write is not None:
            _write_each(sql, name, store.each_write)
        elif store.writes:
            tables.write(sql, name, store.writes)
    if commit.imported is not None:
        layout.define(sql, commit.imported.store, layout.Store(commit.imported.key))
        store_import(sql, commit.imported, outbox)
    return () if outbox is None else outbox.queue(commit.journals)


def _write_each(
    sql: sqlite3.Connection, store: str, writes: Sequence[Mapping[Key, Record | None]]
) -> None:
    """While no trigger refuses a row, the rules hold after each write. Otherwise only a write that
    is alone can be judged by the end of the commit."""
    tables.write(sql, store, *writes)
    if len(writes) > 1 and unique.is_put_off(sql):
        raise ValueError("writes that share a commit must be tried apart")  # as any refusal is
