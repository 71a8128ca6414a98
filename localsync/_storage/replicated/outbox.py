"""Queueing writes for the server, inside the transaction that stores them."""

import secrets
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from localsync._storage import tables
from localsync._storage.replicated import parts, rejections, summary
from localsync._storage.replicated.inserting import Inserter
from localsync._values.journal import Journal
from localsync._values.keys import Key, from_column, to_column
from localsync._values.packing import PackedPatch
from localsync._values.patching import RowId, patches_of
from localsync._values.records import Record, server_owns
from localsync._values.sending import Scales

_MUTATIONS = Inserter("_localsync_outbox", parts.MUTATION_COLUMNS)
_PATCHES = Inserter("_localsync_patches", f"{parts.PATCH_COLUMNS}, shown")
# A row with no patch yet is the server's, so its first one saves it as the `value`.
_BASES = Inserter(
    "_localsync_base",
    "store, key, last, inserted, value",
    """ON CONFLICT (store, key) DO UPDATE SET
      last = excluded.last, inserted = coalesce(excluded.inserted, inserted)""",
)


class Author(msgspec.Struct, frozen=True):
    """Whose mutations they are: one connection's, within one history of its file.

    A server keeps the highest number that it has decided for each writer. A copied or restored file
    gives numbers out again, but never under the same writer.
    """

    origin: int
    version: int
    writer: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))


class Queued(msgspec.Struct, frozen=True):
    author: Author
    number: int


class NothingSent(msgspec.Struct, frozen=True):
    """Its rows were so already, with the mutations after `settled` and up to `last` on top."""

    origin: int
    settled: int
    last: int


Ticket: TypeAlias = Queued | NothingSent
"""What became of a write to a replicated store, as far as this machine goes."""


class Outbox:
    """For one transaction. Its methods raise `ValueError` for a write that cannot be queued."""

    def __init__(self, sql: sqlite3.Connection, author: Author, before: summary.Summary) -> None:
        self._sql = sql
        self._author = author
        self._before = before
        self._merges = self._before.merges
        self._last = self._before.last
        self._resent = 0
        self._places = 0
        """How many patches the last mutation has."""
        self._scales: Scales | None = None
        """And what it takes to send it, unless that is known to be little."""
        self._patched: set[RowId] = set()
        self._inserted: set[RowId] = set()
        """Of the rows that are being written, those with an undecided patch, and insert."""
        self._kept_rows: dict[RowId, bytes] = {}
        """Those of the rejections that are being retried, for a second rejection to keep."""
        self._mutations: list[Any] = []
        self._patches: list[Any] = []
        self._bases: list[Any] = []

    @property
    def has_queued(self) -> bool:
        return self._last != self._before.last

    def summary(self) -> summary.Summary:
        """With all that was queued."""
        rejected = self._before.rejected - self._resent
        return msgspec.structs.replace(self._before, last=self._last, rejected=rejected)

    def is_replicated(self, store: str) -> bool:
        return store in self._merges

    def check_replaceable(self, store: str) -> None:
        if store in self._merges:
            raise server_owns(store, "cleared or replaced")

    def queue(self, journals: Sequence[Journal]) -> list[Ticket | None]:
        """A mutation for each. There is no ticket for one that wrote to no replicated store."""
        self._look_up(journals)
        tickets = [self._queue(journal) for journal in journals]
        self._flush()
        return tickets

    def extend(self, journal: Journal) -> None:
        """Queue part of a write that is too large for memory. All the parts are one mutation."""
        self._look_up([journal])
        patches = patches_of(journal, self._merges, self._inserted)
        if patches and not self.has_queued:
            self._begin_mutation(journal)
        self._add_patches(journal, patches)
        self._flush()

    def _queue(self, journal: Journal) -> Ticket | None:
        for call in journal.calls:
            if call.verb == "replace":
                self.check_replaceable(call.store)
        if journal.resend is not None:
            patches = self._take_rejected(journal)
        elif journal.calls:
            patches = patches_of(journal, self._merges, self._inserted)
        else:
            return None
        if not patches:
            return NothingSent(self._author.origin, self._before.settled, self._last)
        self._begin_mutation(journal)
        self._add_patches(journal, patches)
        return Queued(self._author, self._last)

    def _take_rejected(self, journal: Journal) -> Sequence[PackedPatch]:
        resend = journal.resend
        assert resend is not None
        for patch in resend.patches:
            if patch.store not in self._merges:
                raise ValueError(
                    f"store {patch.store!r} is no longer replicated; dismiss the write"
                )
        self._kept_rows |= rejections.shown_rows(self._sql, resend.number)
        if not rejections.let_go(self._sql, resend.writer, resend.number):
            raise ValueError("this rejection was retried or dismissed already")
        self._resent += 1
        return resend.patches

    def _begin_mutation(self, journal: Journal) -> None:
        self._last += 1
        self._places = 0
        self._scales = None if journal.is_light else Scales(journal.meta)
        author = self._author
        version = author.version if journal.resend is None else journal.resend.version
        self._mutations += self._last, author.writer, time.time(), version, journal.meta

    def _add_patches(self, journal: Journal, patches: Sequence[PackedPatch]) -> None:
        if self._scales is not None:
            self._scales.add(patches)
        found: dict[str, Mapping[Key, Record | None]]
        found = {call.store: call.found for call in journal.calls}
        number = self._last
        for patch in patches:
            store, key, kind = patch.store, patch.key, patch.kind
            row_id = store, key
            column = to_column(key)
            old = found[store][key]
            value = None if old is None else old.text
            shown = None
            if kind == "delete" and row_id in self._patched:
                shown = value
            elif kind == "update" and old is None and journal.resend is not None:
                shown = self._kept_rows.get(row_id)

            self._places += 1
            self._patches += number, self._places, store, column, kind, int(patch.checked)
            self._patches += patch.set, patch.add, patch.expect, shown
            self._bases += store, column, number, number if kind == "insert" else None, value
            self._patched.add(row_id)
            if kind == "insert":
                self._inserted.add(row_id)

    def _look_up(self, journals: Iterable[Journal]) -> None:
        """What the outbox holds for the rows that these writes found."""
        self._patched.clear()
        self._inserted.clear()
        wanted: dict[str, list[Key]] = {store: [] for store in self._merges}
        for journal in journals:
            for call in journal.calls:
                if call.store in wanted:
                    found = call.found
                    wanted[call.store] += [key for key in call.changes if found[key] is not None]
        for store, keys in wanted.items():
            for chunk in tables.chunks(map(to_column, keys)):
                self._look_up_keys(store, chunk)

    def _look_up_keys(self, store: str, columns: list[Any]) -> None:
        query = f"""SELECT key, inserted > ? FROM _localsync_base
            WHERE store = ? AND key IN ({tables.marks(columns)})"""
        for column, is_inserted in self._sql.execute(
            query, [self._before.settled, store, *columns]
        ):
            self._patched.add((store, from_column(column)))
            if is_inserted:
                self._inserted.add((store, from_column(column)))

    def _flush(self) -> None:
        _MUTATIONS.insert(self._sql, self._mutations)
        _PATCHES.insert(self._sql, self._patches)
        _BASES.insert(self._sql, self._bases)
        self._mutations, self._patches, self._bases = [], [], []
