"""Learning what became of one write."""

from functools import partial

from localsync._backends.sqlite.backend import SqliteBackend
from localsync._errors import RejectedError, StorageError
from localsync._replication.member import Member
from localsync._state.backend import Needs
from localsync._storage.replicated import fates
from localsync._storage.replicated.outbox import Queued
from localsync._storage.replicated.summary import Summary
from localsync._writes.pending import PendingWrite


async def confirm(backend: SqliteBackend, member: Member, write: PendingWrite) -> None:
    """The write is stored."""
    backend.engine.check_open()
    ticket = write.ticket
    if ticket is None:
        _check_sent_nothing(write)
        return
    if isinstance(ticket, Queued):
        look = partial(fates.of_mutation, ticket=ticket)
        await member.until(partial(_has_settled, ticket.number, ticket.author.origin))
    else:
        rows = {
            (call.store, key) for call in write.prediction.journal.calls for key in call.changes
        }
        look = partial(fates.of_rows, ticket=ticket, rows=rows)

    fate = await backend.reads.read(look)
    while fate.waits_for is not None:
        await _catch_up(backend, member, fate)
        await member.until(partial(_has_settled, fate.waits_for, fate.origin))
        fate = await backend.reads.read(look)
    await _catch_up(backend, member, fate)

    if fate.rejection is not None:
        code, message = fate.rejection.refusal.code, fate.rejection.refusal.message
        raise RejectedError(f"the server rejected the write ({code}): {message}", fate.rejection)
    if fate.is_lost:
        raise StorageError(
            "another tool may have restored the database since this write, so it is not known "
            "whether the server has it; sync(), and look at the rows"
        )


def _has_settled(number: int, origin: int, now: Summary) -> bool:
    """Or may have: in another history of the file, the number can be another write's."""
    return now.settled >= number or now.origin != origin


async def _catch_up(backend: SqliteBackend, member: Member, fate: fates.Fate) -> None:
    """The file may have been ahead of what this connection shows."""
    if (member.summary.origin, member.summary.settled) < (fate.origin, fate.settled):
        await backend.refresh(Needs())


def _check_sent_nothing(write: PendingWrite) -> None:
    for state, touch in write.prediction.touches.items():
        if touch.writes and state.codec.is_replicated:
            raise ValueError(
                f"this write was stored before {state.name!r} was replicated, so its rows were "
                "queued as writes of their own; use sync() and rejections()"
            )
