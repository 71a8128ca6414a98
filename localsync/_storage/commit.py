"""Storing a batch of predicted writes, if the predictions still hold."""

import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field

from localsync._storage import layout, tables
from localsync._storage.log import head
from localsync._storage.news import News, Request, read_news
from localsync._values.keys import Key
from localsync._values.records import Record, same


@dataclass(slots=True)
class StoreCommit:
    """What a batch read from one store, and what it writes there."""

    reads: Mapping[Key, Record | None]
    scanned: bool
    writes: Mapping[Key, Record | None]
    replacement: Mapping[Key, Record] | None = None
    definition: layout.Store | None = None
    """Given if the store, or an index of it, may not exist yet."""


@dataclass(slots=True)
class Commit:
    request: Request
    stores: dict[str, StoreCommit] = field(default_factory=dict)
    sound: bool = True
    """False if the batch only needs rows, and cannot be stored as it is."""


@dataclass(slots=True)
class Result:
    news: News
    head: int | None
    """The end of the log after the commit; None if the batch was stale, and is not stored."""


def store_batch(sql: sqlite3.Connection, commit: Commit) -> Result:
    """Inside a write transaction, which the caller ends."""
    news = read_news(sql, commit.request)
    if not commit.sound or any(_is_stale(news, *store) for store in commit.stores.items()):
        return Result(news, None)
    for name, store in commit.stores.items():
        if store.definition is not None:
            layout.define(sql, name, store.definition)
            news.catalog = layout.read_catalog(sql)
        if store.replacement is not None:
            tables.replace(sql, name, store.replacement)
        if store.writes:
            tables.write(sql, name, store.writes)
    return Result(news, head(sql))


def _is_stale(news: News, name: str, store: StoreCommit) -> bool:
    if store.definition is not None and news.catalog is not None:
        return True  # someone else may have just made the store, with another key
    heard = news.stores.get(name)
    if heard is None:
        return False
    if heard.reset is not None or (store.scanned and heard.entries):
        return True
    reads = store.reads
    return any(key in reads and not same(reads[key], now) for key, now in heard.values.items())
