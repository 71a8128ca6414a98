"""What to do with news, given how far the connection has got. One pure function decides.

Every committed row in memory is as it was at the connection's *cursor*, a position in the change
log. News is read on several threads, so it arrives in any order. It covers the log from the cursor
that its request had up to its own `head`, and its rows are as they were at that head.

1. **News that is ahead** of the cursor moves it. Only the entries past the cursor count, and every
   collection takes them in the same event.
2. **It must be enough.** A collection may have started, or gained a listener or a query, since the
   request. If the news lacks a changed row that is wanted now, none of it is used: the cursor would
   pass that change for good. The caller asks again.
3. **News that is level** changes nothing, and the rows that it was asked for are current.
4. **News that is overtaken** changes nothing either, and its rows may be out of date. One that was
   asked for is still good where memory would know of a change: its key has been held since the
   request, so any later change has left a newer row there, or the mark that one was missed.
   An on-demand store that was counted, or read whole, must not have changed since the request.
5. **Our own commit** follows on its own news. If anything has moved the cursor past that, the
   commit is overtaken: its rows came with that later news, or newer ones did, and must not be put
   back. This holds even for a commit that logged nothing.
6. **A log that went back,** as when its end is deleted by hand, resets every store; and news that
   was asked for before that is not used. Positions rise through a restore, though, so that
   is news that is ahead, and resets every store (`_storage/history.py`).
7. **News of another history must reset every collection.** It knows nothing of one that started
   since the request on a store that is now gone, and is then not enough.
"""

from collections.abc import Mapping

import msgspec

from localsync._storage.history import origin_of
from localsync._storage.layout import Logged
from localsync._storage.news import Interest, News, StoreNews
from localsync._values.keys import Key
from localsync._values.records import Record


class StoreUpdate(msgspec.Struct, frozen=True):
    """What one collection is to take in, in this order."""

    whole: Mapping[Key, Record] | None = None
    """All its rows, for an eager collection that was reset. There is then nothing else."""
    reset: bool = False
    rows: Mapping[Key, Record | None] = {}
    existed: list[Key] = []
    """Of `rows`, those that may have had a row before they changed."""
    unread: list[Key] = []
    """Rows that changed, and that no one wants."""


class Update(msgspec.Struct, frozen=True):
    cursor: int
    stores: Mapping[str, StoreUpdate] = {}
    overtaken: bool = False


def weigh(news: News, cursor: int, interests: Mapping[str, Interest]) -> Update | None:
    """None if the news cannot be used. `interests` are those of the collections now."""
    asked_at = news.request.cursor
    if asked_at > cursor:
        return None
    went_back = asked_at == cursor and news.head < cursor
    if news.head <= cursor and not went_back:
        return Update(cursor, overtaken=news.head < cursor)
    if went_back or origin_of(news.head) != origin_of(cursor):
        was_reset = {name for name, heard in news.stores.items() if heard.reset is not None}
        if not was_reset.issuperset(interests):
            return None
    applied = -1 if went_back else cursor
    stores = {}
    for name, heard in news.stores.items():
        if name in interests:
            update = _since(applied, heard, news.request.interests.get(name), interests[name])
            if update is None:
                return None
            stores[name] = update
    return Update(news.head, stores)


def is_commit_overtaken(news: News, cursor: int) -> bool:
    """`news` came with the commit, and has been weighed already."""
    return cursor > news.head


def _since(
    applied: int, heard: StoreNews, asked: Interest | None, wanted: Interest
) -> StoreUpdate | None:
    reset = heard.reset is not None and heard.reset > applied
    if reset and wanted.eager:
        return None if heard.whole is None else StoreUpdate(whole=heard.whole)
    first_kinds: dict[Key, int] = {}
    for position, kind, key in heard.entries:
        if position > applied:
            first_kinds.setdefault(key, kind)
    unread = [key for key in first_kinds if key not in heard.rows]
    if unread and not (asked or _NO_ROWS).covers(wanted):
        return None
    rows = {key: heard.rows[key] for key in first_kinds if key in heard.rows}
    # A tool's INSERT OR REPLACE is logged as an insert, so a row that is gone may have been there.
    existed = [key for key in rows if first_kinds[key] != Logged.INSERT or rows[key] is None]
    return StoreUpdate(reset=reset, rows=rows, existed=existed, unread=unread)


_NO_ROWS = Interest(eager=False, queries=frozenset())
