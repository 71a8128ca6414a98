"""A pull and its page, written and read."""

from contextlib import suppress
from itertools import islice

from localsync._http.protocol import (
    LARGEST_NESTED_CURSOR,
    MOST_WRITERS,
    Malformed,
    SentPage,
    SentPull,
    Value,
)
from localsync._http.values import read_fields, read_key, read_value, write_value
from localsync._log import log
from localsync._replication.pages import storable_changes
from localsync._replication.remote import Page, Pull
from localsync._values.codec import Fault
from localsync._values.keys import key_fields
from localsync._values.records import RowCodec

_MOST_REASONS = 3


# The machine's side


def write_pull(request: Pull) -> SentPull:
    """Only a lost reply makes a writer matter, and pushes go oldest first."""
    writers = list(islice(request.writers, MOST_WRITERS))
    return SentPull(dict(request.stores), write_value(request.cursor), writers, request.version)


def read_page(sent: SentPage) -> Page:
    cursor = read_value(sent.cursor, "the cursor")
    if cursor is None:
        raise Malformed("the cursor is null")
    page = Page(
        rows={
            store: [read_fields(row, "a row") for row in rows] for store, rows in sent.rows.items()
        },
        removed={store: list(map(read_key, keys)) for store, keys in sent.removed.items()},
        cursor=cursor,
        more=sent.more,
        reset=tuple(sent.reset),
        decided=sent.decided,
    )
    if sent.left_out:
        reasons = "; ".join(sent.left_out[:_MOST_REASONS])
        log.warning("left out some of the server's rows, which cannot be stored: %.1000r", reasons)
    return page


# The gateway's side


def read_pull(sent: SentPull) -> Pull:
    if len(sent.cursor) > LARGEST_NESTED_CURSOR and not bytes(sent.cursor).startswith(b'"'):
        raise Malformed("the cursor is no string, and is larger than the limit of 16 KiB")
    try:
        stores = {store: key_fields(fields) for store, fields in sent.stores.items()}
    except ValueError:
        raise Malformed("a store's key names no field, or one twice") from None
    return Pull(
        stores=stores,
        cursor=read_value(sent.cursor, "the cursor"),
        writers=tuple(sent.writers),
        version=sent.version,
    )


def write_page(request: Pull, page: Page) -> SentPage:
    """Only what was asked for is sent, whatever else the remote has put in."""
    rows: dict[str, list[Value]] = {store: [] for store in page.rows if store in request.stores}
    removed: dict[str, list[Value]]
    removed = {store: [] for store in page.removed if store in request.stores}
    problems: list[str] = []
    for store, fields in request.stores.items():
        for key, text in storable_changes(RowCodec(store, fields), page, problems):
            if text is not None:
                rows[store].append(Value(text))
                continue
            with suppress(Fault):  # it is too large for any row to have
                removed.setdefault(store, []).append(write_value(key))
    return SentPage(
        rows=rows,
        removed=removed,
        cursor=write_value(page.cursor),
        more=bool(page.more),
        reset=[store for store in page.reset if store in request.stores],
        decided={each: page.decided[each] for each in request.writers if each in page.decided},
        left_out=[
            each.encode(errors="backslashreplace").decode() for each in problems[:_MOST_REASONS]
        ],
    )
