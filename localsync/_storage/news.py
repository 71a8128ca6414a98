"""What a connection asks of a snapshot, and the news that it gets.

Both are values. A request is made on the event loop, may wait long for its thread, and knows
nothing of what the connection has done since. So the news names every key that changed, in every
store, and the connection can tell whether it has all the rows that it wants by then.
"""

import sqlite3
from collections.abc import Collection, Mapping, Sequence

import msgspec

from localsync._query.head import Head
from localsync._storage import tables
from localsync._storage.finding import Found, Sought, find
from localsync._storage.history import origin_of
from localsync._storage.layout import Catalog, Logged, read_catalog
from localsync._storage.log import Tail, read_tail
from localsync._storage.prefilter import Prefilter
from localsync._storage.quoting import quote
from localsync._storage.replicated import summary
from localsync._storage.replicated.summary import Summary
from localsync._storage.stores import count, exists, has_table
from localsync._values.keys import Key, from_column, to_column
from localsync._values.records import Record, RowCodec

_FEW = 16  # so few changed rows are read sooner than a filter is prepared


class Interest(msgspec.Struct, frozen=True):
    """Which changed rows of a store a connection wants."""

    eager: bool
    """Whether it wants the whole store after a reset."""
    queries: frozenset[Head] | None = None
    """Only the rows that may match one of these; or with None, all."""
    codec: RowCodec | None = None
    """How those queries see the rows."""
    counts: bool = False
    """Whether it wants the number of rows with any news of the store."""

    def covers(self, other: "Interest") -> bool:
        if self.queries is None:
            return True
        return other.queries is not None and other.queries <= self.queries


_NO_COUNT = Interest(eager=True)


class Request(msgspec.Struct, frozen=True):
    cursor: int
    """The last entry of the log that the connection has applied."""
    interests: Mapping[str, Interest]
    keys: Mapping[str, Collection[Key]]
    """Rows to read, whether or not they changed."""
    whole: Collection[str]
    summary: Summary | None = None
    """As of the cursor, if the file was replicated then."""
    searches: Sequence[Sought] = ()
    counts: Collection[str] = ()
    """Stores to count, whether or not they changed."""
    marks: Mapping[str, int] = {}
    """What stood for the rows of those stores, and of the `whole` ones. It is only handed back."""


class StoreNews(msgspec.Struct):
    entries: list[tuple[int, int, Key]] = []
    """The position, kind and key of each change since the cursor, or since the reset."""
    reset: int | None = None
    """The position up to which any row may have changed."""
    rows: dict[Key, Record | None] = {}
    """Those that were asked for, or changed and were wanted, as they are in the snapshot."""
    whole: dict[Key, Record] | None = None
    count: int | None = None


class News(msgspec.Struct):
    request: Request
    head: int
    """The end of the log in the snapshot."""
    stores: dict[str, StoreNews] = {}
    catalog: Catalog | None = None
    """Given when the list of stores may have changed."""
    summary: Summary | None = None
    """As of the snapshot, if the file is replicated."""
    found: Sequence[Found] = ()
    """For each of the request's searches."""


def read_news(
    sql: sqlite3.Connection,
    request: Request,
    compared: Mapping[str, Collection[Key]] | None = None,
    origin: int | None = None,
) -> News:
    """What happened since the cursor, and the rows asked for. The caller holds a transaction.

    Of the rows that a commit has to have `compared`, those that changed are read in any case.
    """
    tail = read_tail(sql, request.cursor, origin)
    news = News(request, tail.head, summary=request.summary)
    if tail.head != request.cursor:
        _add_changes(sql, news, tail)
        if news.catalog is not None:  # replication may have begun, or a restore have undone it
            news.summary = summary.read_if_any(sql, origin_of(tail.head))
        elif request.summary is not None:
            news.summary = summary.read(sql, origin_of(tail.head))
    for name in (*request.keys, *request.whole, *request.counts):
        news.stores.setdefault(name, StoreNews())
    for name, store in news.stores.items():
        _add_rows(sql, request, name, store, compared.get(name, ()) if compared else ())
        if request.interests.get(name, _NO_COUNT).counts:
            store.count = count(sql, name) if exists(sql, name) else 0
    if request.searches:
        news.found = [find(sql, sought, _indexes(sought, news)) for sought in request.searches]
    return news


def _indexes(sought: Sought, news: News) -> Collection[str]:
    """Those that the snapshot has. A declared one may be yet to be made."""
    if news.catalog is None:
        return sought.indexes
    store = news.catalog.get(sought.codec.store)
    return () if store is None else store.indexes


def _add_changes(sql: sqlite3.Connection, news: News, tail: Tail) -> None:
    stores = news.stores
    if tail.gap:
        news.catalog = read_catalog(sql)
        vanished = news.request.interests.keys() - news.catalog.keys()  # as a restore can make them
        for name in tail.lost | vanished:
            stores[name] = StoreNews(reset=tail.head)
    for position, kind, name, column in tail.entries:
        if kind == Logged.DEFINE:
            if news.catalog is None:
                news.catalog = read_catalog(sql)
        elif kind == Logged.RESET:
            stores[name] = StoreNews(reset=position)
        elif kind != Logged.REPLICATION:
            if name not in stores:
                stores[name] = StoreNews()
            stores[name].entries.append((position, kind, from_column(column)))


def _add_rows(
    sql: sqlite3.Connection,
    request: Request,
    name: str,
    store: StoreNews,
    compared: Collection[Key],
) -> None:
    interest = request.interests.get(name)
    changed = [key for _, _, key in store.entries]
    asked = request.keys.get(name, ())
    reloads = store.reset is not None and interest is not None and interest.eager
    whole = reloads or name in request.whole
    # If a tool has dropped its table, that must not fail the news of every other store.
    is_dropped = reloads and name not in request.whole and not has_table(sql, name)
    if is_dropped or not (changed or exists(sql, name)):
        store.rows = dict.fromkeys(asked)
        store.whole = {} if whole else None
    elif whole:
        store.whole = tables.read_all(sql, name)
        store.rows = {key: store.whole.get(key) for key in (*changed, *asked)}
    else:
        wanted = _wanted(sql, name, changed, interest)
        checked = [key for key in changed if key in compared]
        store.rows = tables.read_keys(sql, name, [*wanted, *checked, *asked])


def _wanted(
    sql: sqlite3.Connection, name: str, changed: list[Key], interest: Interest | None
) -> Collection[Key]:
    """The changed keys whose rows are of interest."""
    if interest is None or interest.queries == frozenset():
        return ()
    if interest.queries is None or interest.codec is None or len(changed) <= _FEW:
        return changed
    columns = list(map(to_column, dict.fromkeys(changed)))
    wanted: set[Key] = set()
    for head in interest.queries:
        condition = Prefilter(interest.codec, ()).condition(head.narrowing)
        if condition is None:
            return changed
        for chunk in tables.chunks(columns):
            marks = tables.marks(chunk)
            # The `+` keeps SQLite off the condition's index, which would cost by its matches.
            query = f"SELECT key FROM {quote(name)} WHERE key IN ({marks}) AND +{condition.text}"
            found = sql.execute(query, [*chunk, *condition.values])
            wanted.update(from_column(column) for (column,) in found)
    return wanted
