"""Making stores replicated, and ending that for one. Each works in the caller's transaction."""

import sqlite3
from collections.abc import Sequence

import msgspec

from localsync._errors import InvalidRowError
from localsync._storage import layout, logbook, tables
from localsync._storage.history import current_origin, own_schema_change
from localsync._storage.logbook import Logged
from localsync._storage.replicated import parts, summary
from localsync._storage.replicated.outbox import Author, Outbox
from localsync._values.codec import Fault, encode
from localsync._values.journal import Call, Journal
from localsync._values.keys import Key
from localsync._values.packing import PackedPatch
from localsync._values.patching import Merges
from localsync._values.records import Record, RowCodec
from localsync._values.sending import Scales

_PAGE_ROWS = 1000


class Membership(msgspec.Struct, frozen=True):
    """What a program asks for."""

    stores: Sequence[str]
    """They exist. Their rows are queued in this order, so that parents can precede children."""
    merges: Merges | None
    identity: bytes | None
    version: int


def join(sql: sqlite3.Connection, asked: Membership) -> summary.Summary:
    """Raises `ValueError` if the file contradicts it. If all is so already, nothing is written."""
    if not parts.exist(sql):
        _create(sql)
    before = summary.read(sql)
    check_identity(before, asked.identity)
    identity = before.identity or asked.identity
    merges = _merges(before.merges, asked)
    if (identity, merges) != (before.identity, before.merges):
        summary.change(sql, identity=identity, merges=encode(merges))

    added = [store for store in asked.stores if store not in before.merges]
    catalog = layout.read_catalog(sql)
    for store in added:
        if catalog[store].rules:
            raise has_rules(store)
        with own_schema_change(sql):
            parts.add_guards(sql, store)
        logbook.note(sql, Logged.DEFINE, store)
    if added:
        summary.change(sql, first_load=summary.ask_for_load(sql).load)
        _queue_rows(sql, added, Author(current_origin(sql), asked.version))
    return summary.read(sql)


def has_rules(store: str) -> ValueError:
    return ValueError(
        f"store {store!r} has unique= or expires=, so it cannot be replicated: such rules are the "
        "server's to keep; leave them out, or remove them in an upgrade with `upgrade.set_rules`"
    )


def check_identity(now: summary.Summary, identity: bytes | None) -> None:
    if identity is not None and now.identity not in (None, identity):
        raise ValueError(
            "this database replicates under another identity, and may hold that user's unsent "
            "writes; give each user a database of their own"
        )


def still_holds(asked: Membership, now: summary.Summary) -> bool:
    """After `join`, only a tool's restore of another file can make it false."""
    is_same_user = asked.identity in (None, now.identity)
    return is_same_user and all(store in now.merges for store in asked.stores)


def leave(sql: sqlite3.Connection, store: str) -> None:
    """For a store that is being dropped, replicated or not."""
    if store not in summary.replicated_stores(sql):
        return
    [(unsent,)] = sql.execute(
        "SELECT count(DISTINCT number) FROM _localsync_patches WHERE store = ?", [store]
    )
    if unsent:
        raise ValueError(
            f"store {store!r} has unsent writes ({unsent}), so it cannot be dropped; "
            "let the old version send them, or drop it in a later one"
        )
    merges = {name: merge for name, merge in summary.read(sql).merges.items() if name != store}
    summary.change(sql, merges=encode(merges))
    summary.ask_for_load(sql)


def _create(sql: sqlite3.Connection) -> None:
    layout.raise_format(sql)
    with own_schema_change(sql):
        parts.create(sql)


def _merges(stored: Merges, asked: Membership) -> Merges:
    """Another process may have named other stores, whose merges stay."""
    merges = {**stored}
    for store in asked.stores:
        if asked.merges is not None or store not in merges:
            merges[store] = {}
    merges.update(asked.merges or {})
    if not merges:
        raise ValueError("no store of this database is replicated yet; name at least one")
    return merges


def _queue_rows(sql: sqlite3.Connection, stores: Sequence[str], author: Author) -> None:
    """Each as an insert of its own, so that one which the server refuses takes no other along."""
    outbox = Outbox(sql, author, summary.read(sql))
    catalog = layout.read_catalog(sql)
    for store in stores:
        codec = RowCodec(store, catalog[store].key)
        position = None
        while page := tables.read_page(sql, store, position, _PAGE_ROWS):
            position, records = page
            absent = dict.fromkeys(records)
            journals = []
            for key, record in records.items():
                _check_sendable(codec, key, record)
                journals.append(Journal([Call(store, "insert", {key: record}, absent)]))
            outbox.queue(journals)


def _check_sendable(codec: RowCodec, key: Key, record: Record) -> None:
    """A damaged row cannot be sent, and the load would then drop it."""
    own_key, _ = codec.encode(codec.read(key, record))
    if own_key != key:
        raise codec.error(
            key, Fault("holds another key; put a good row in its place, or delete it")
        )
    try:
        Scales().add([PackedPatch(codec.store, key, "insert", set=record.text)])
    except InvalidRowError:
        problem = "has more than the 4 million lists and dicts that can be sent; shrink it first"
        raise codec.error(key, Fault(problem)) from None
