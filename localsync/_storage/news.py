"""What a connection asks of a snapshot, and the news that it gets."""

import sqlite3
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from localsync._storage import tables
from localsync._storage.layout import Catalog, Logged, read_catalog
from localsync._storage.log import read_tail
from localsync._values.keys import Key, from_column
from localsync._values.records import Record


class Follower(Protocol):
    """Whatever follows one store. One that is not on demand is sent the store whole."""

    on_demand: bool


@dataclass(slots=True)
class Request:
    """What a connection asks of a snapshot."""

    cursor: int
    """The last entry of the log that it has applied."""
    followed: Callable[[], Mapping[str, Follower]]
    """It is called once the snapshot has begun, so a store that is followed only later is loaded
    from a snapshot that is no older."""
    keys: Mapping[str, Collection[Key]] = field(default_factory=dict)
    whole: Collection[str] = ()


@dataclass(slots=True)
class StoreNews:
    entries: list[tuple[int, int, Key]] = field(default_factory=list)
    """(seq, kind, key) of each change since the cursor, or since the reset."""
    values: dict[Key, Record | None] = field(default_factory=dict)
    """The rows that changed or were asked for, as they are in the snapshot."""
    reset: int | None = None
    """The point in the log up to which any row may have changed."""
    whole: dict[Key, Record] | None = None


@dataclass(slots=True)
class News:
    start: int
    head: int
    stores: dict[str, StoreNews] = field(default_factory=dict)
    catalog: Catalog | None = None
    """Given when the list of stores may have changed."""
    followed: Mapping[str, Follower] = field(default_factory=dict)
    """Whom it was read for."""


def read_news(sql: sqlite3.Connection, request: Request) -> News:
    """What happened since the cursor, and the rows asked for. The caller holds a transaction."""
    cursor = request.cursor
    tail = read_tail(sql, cursor)
    news = News(cursor, tail.head)
    if news.head == cursor and not (request.keys or request.whole):
        return news
    followed = news.followed = request.followed()
    stores = news.stores
    if tail.gap:
        news.catalog = read_catalog(sql)
        stores.update({name: StoreNews(reset=news.head) for name in followed if name in tail.lost})
    if tail.entries:
        for seq, kind, name, key in tail.entries:
            if kind == Logged.DEFINE:
                news.catalog = news.catalog or read_catalog(sql)
            elif name in followed and kind == Logged.RESET:
                stores[name] = StoreNews(reset=seq)
            elif name in followed:
                store = stores.get(name) or stores.setdefault(name, StoreNews())
                store.entries.append((seq, kind, from_column(key)))
    for name in (*request.keys, *request.whole):
        stores.setdefault(name, StoreNews())
    for name, store in stores.items():
        keys = [*(key for _, _, key in store.entries), *request.keys.get(name, ())]
        whole = name in request.whole or (store.reset is not None and not followed[name].on_demand)
        if not store.entries and not _exists(sql, name):
            store.values, store.whole = dict.fromkeys(keys), {} if whole else None
        elif whole:
            store.whole = tables.read_all(sql, name)
            store.values = {key: store.whole.get(key) for key in keys}
        else:
            store.values = tables.read_keys(sql, name, keys)
    return news


def _exists(sql: sqlite3.Connection, store: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM _localsync_stores WHERE name = ?", [store]).fetchall())
