"""Learning what became of one write."""

import sqlite3
from functools import partial
from typing import Literal

from localsync._backends.sqlite.backend import SqliteBackend
from localsync._errors import RejectedError, StorageError
from localsync._replication.member import Member
from localsync._state.backend import Needs
from localsync._storage.history import current_origin
from localsync._storage.replicated import mutations, rejections
from localsync._storage.replicated.rejections import Rejection
from localsync._storage.replicated.summary import Summary
from localsync._writes.pending import PendingWrite


async def confirm(backend: SqliteBackend, member: Member, write: PendingWrite) -> None:
    """The write is stored."""
    backend.engine.check_open()
    ticket = write.ticket
    if ticket is None:
        _check_sent_nothing(write)
        return
    if ticket.number is None:
        return
    origin = ticket.author.origin
    fate: Rejection | Literal["unsent", "gone"] = "unsent"
    while fate == "unsent":  # again only if a tool has begun a new history of the file
        await member.until(partial(_may_be_settled, ticket.number, origin))
        found_in, fate = await backend.reads.read(_fate, ticket.author.writer, ticket.number)
        if found_in != member.summary.origin:
            await backend.refresh(Needs())
        if fate == "gone" and found_in != origin:
            raise StorageError(
                "another tool has restored the database or changed its schema since this write, "
                "so it is not known whether the server has it; sync(), and look at the rows"
            )
        origin = found_in
    if isinstance(fate, Rejection):
        code, message = fate.refusal.code, fate.refusal.message
        raise RejectedError(f"the server rejected the write ({code}): {message}", fate)


def _may_be_settled(number: int, origin: int, now: Summary) -> bool:
    return now.settled >= number or now.origin != origin


def _fate(
    sql: sqlite3.Connection, writer: str, number: int
) -> tuple[int, Rejection | Literal["unsent", "gone"]]:
    """With the history in which it is so."""
    if mutations.is_unsent(sql, writer, number):
        return current_origin(sql), "unsent"
    return current_origin(sql), rejections.find(sql, writer, number) or "gone"


def _check_sent_nothing(write: PendingWrite) -> None:
    for state, touch in write.prediction.touches.items():
        if touch.writes and state.codec.is_replicated:
            raise ValueError(
                f"this write was stored before {state.name!r} was replicated, so its rows were "
                "queued as writes of their own; use sync() and rejections()"
            )
