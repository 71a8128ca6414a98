"""`on_write` handlers: what they are shown, and whether a write still does what they approved."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

from localsync._collection.events import Change, describe
from localsync._collection.writes import Op, handling
from localsync._errors import AlreadyCommittedError, ConflictError, LocalSyncError
from localsync._query.table import Delta
from localsync._values.drafts import changed_fields, with_fields
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec, same

if TYPE_CHECKING:
    from localsync._collection.rows import Rows

Handler: TypeAlias = Callable[["Proposal"], Awaitable[object]]
Proposed: TypeAlias = "dict[Rows, Delta]"


class Proposal:
    """A write for a handler to decide: returning approves it, and raising rejects it."""

    def __init__(self, op: Op, changes: list[Change[Any]]) -> None:
        self._op = op
        self.changes = changes

    async def accept(self) -> None:
        """Approve the write now, and return once it is committed, or raise its failure."""
        op = self._op
        op.ledger.approve(op)
        if op.ledger.commits:
            await op.until_decided()
        if op.error is not None:
            raise op.error

    def __repr__(self) -> str:
        return f"<Proposal of {self.changes!r}>"


def check_handler(handler: object) -> None:
    if handler is not None and not callable(handler):
        raise TypeError(f"on_write must be an `async def` of one argument, not {handler!r}")


async def decide(op: Op, handler: Handler) -> None:
    """The task of a write that has a handler."""
    ledger = op.ledger
    handling.set(op)
    try:
        if not await _changes_something(op):
            ledger.withdraw([op], op.attempt.error)
            return
        op.proposed = {
            rows: {key: (touch.reads[key], record) for key, record in touch.writes.items()}
            for rows, touch in op.attempt.touches.items()
        }
        changes = [c for rows, delta in op.proposed.items() for c in describe(rows.codec, delta)]
        op.handler_running, outcome = True, op.attempt.outcome
        await handler(Proposal(op, changes))
    except BaseException as error:
        if op.phase in ("deciding", "approved"):
            ledger.withdraw([op], _as_failure(error))
        if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
            raise
        await _report_late(op, error)
    else:
        if not ledger.commits:  # what the handler approved is all that happened
            op.attempt.outcome = outcome
        ledger.approve(op)
    finally:
        op.handler_running = False
        ledger.handler_ended(op)


def _as_failure(error: BaseException) -> BaseException:
    """A `CancelledError` would end the caller's task as if that had been cancelled."""
    if not isinstance(error, asyncio.CancelledError):
        return error
    failure = LocalSyncError("the handler was cancelled; nothing was stored, so write again")
    failure.__cause__ = error
    return failure


async def _report_late(op: Op, error: BaseException) -> None:
    await op.until_decided()  # an admitted write finishes, whatever its handler does
    if op.error is None and not isinstance(error, asyncio.CancelledError):
        op.error = AlreadyCommittedError(
            f"the handler raised {error!r} after accepting the write, which is stored"
        )
        op.error.__cause__ = error


async def _changes_something(op: Op) -> bool:
    """Wait until the write is sure to change something, or sure to fail or change nothing."""
    ledger = op.ledger
    await _fetch_in_turn(op)
    while (needs := op.attempt.needs()) or not op.attempt.changed:
        while not (needs or op.attempt.blind) and (earlier := ledger.ahead_of(op)):
            await earlier.until_decided()
        alone = not ledger.ahead_of(op)
        await ledger.refresh(op.attempt.needs(), then=lambda: ledger.revalidate(op))
        attempt = op.attempt
        alone = alone and not ledger.ahead_of(op)
        if alone and not (attempt.changed or attempt.blind or attempt.needs()):
            return False
    return True


async def _fetch_in_turn(op: Op) -> None:
    """Get the rows that memory lacks, in call order, so that each proposal builds on the last."""
    unsure = op.attempt.blind or any(rows.fetching.locked() for rows in op.collections)
    if unsure or op.attempt.needs():
        async with AsyncExitStack() as turn:
            for rows in sorted(op.collections, key=lambda rows: rows.name):
                await turn.enter_async_context(rows.fetching)
            op.ledger.revalidate(op)
            op.ledger.publish()
            while (needs := op.attempt.needs()) or op.attempt.blind:
                await op.ledger.refresh(needs, then=lambda: op.ledger.revalidate(op))


def vet(op: Op) -> None:
    """Fail an approved write whose new run differs from the proposal by more than a merge."""
    attempt, proposed = op.attempt, op.proposed
    if proposed is None or attempt.blind:
        return
    differing = [
        (rows, key)
        for rows, touch in attempt.touches.items()
        for key in touch.writes
        if key not in proposed.get(rows, ())
    ]
    for rows, delta in proposed.items():
        for key, (old, new) in delta.items():
            final = attempt.read(rows, key, guess=True)
            newest = attempt.touches[rows].reads[key]
            if attempt.error or not _as_proposed(rows.codec, key, old, new, newest, final):
                differing.append((rows, key))
    if differing:
        rows, key = differing[0]
        conflict = ConflictError(
            f"{rows.codec.describe(key)} changed while the handler decided, so that the write no "
            "longer does what it approved; nothing was stored, so make the write again"
        )
        conflict.__cause__ = attempt.error
        attempt.fail(conflict)


def _as_proposed(codec: RowCodec, key: Key, *records: Record | None) -> bool:
    if same(records[1], records[3]):
        return True
    old, new, newest, final = (record and codec.data(key, record) for record in records)
    if not isinstance(new, dict) or not isinstance(final, dict):
        return False
    fields = changed_fields(old if isinstance(old, dict) else {}, new)
    merged = with_fields(newest, fields) if isinstance(newest, dict) else new
    return not changed_fields(new, final) or not changed_fields(merged, final)
