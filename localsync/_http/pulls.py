"""A pull and its page, written and read."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from localsync._errors import InvalidRowError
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
from localsync._replication.pages import key_if_any
from localsync._replication.remote import Page, Pull
from localsync._values.codec import Fault
from localsync._values.keys import key_fields, make_key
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
    sent = SentPage(
        rows={},
        removed={},
        cursor=write_value(page.cursor),
        more=bool(page.more),
        reset=[store for store in page.reset if store in request.stores],
        decided={each: page.decided[each] for each in request.writers if each in page.decided},
        left_out=[],
    )
    for store, key in request.stores.items():
        if store in page.removed:
            _add_removals(sent, RowCodec(store, key), page.removed[store])
        if store in page.rows:
            _add_rows(sent, RowCodec(store, key), page.rows[store])
    del sent.left_out[_MOST_REASONS:]
    return sent


def _add_removals(sent: SentPage, codec: RowCodec, keys: Iterable[object]) -> None:
    removed = sent.removed.setdefault(codec.store, [])
    for key in keys:
        with suppress(Fault):  # no machine has a row with it
            removed.append(write_value(make_key(key, codec.key)))


def _add_rows(sent: SentPage, codec: RowCodec, rows: Iterable[Mapping[str, Any]]) -> None:
    """One that cannot be stored is left out, and takes its older version with it."""
    texts = sent.rows[codec.store] = []
    for row in rows:
        fields = row if isinstance(row, dict) else dict(row)
        try:
            _, record = codec.encode(fields)
        except InvalidRowError as error:
            sent.left_out.append(str(error).encode(errors="backslashreplace").decode())
            _add_removals(sent, codec, key_if_any(codec, fields))
        else:
            texts.append(Value(record.text))
