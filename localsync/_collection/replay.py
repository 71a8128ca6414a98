"""Checks predictions against the committed rows, and runs the stale ones again."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from localsync._collection.attempt import Attempt, Needs
from localsync._collection.handlers import vet
from localsync._collection.layers import advance
from localsync._values.keys import Key
from localsync._values.records import Record, same

if TYPE_CHECKING:
    from localsync._collection.rows import Rows
    from localsync._collection.writes import Op


@dataclass(slots=True)
class Effect:
    """What a batch of writes does to one collection, and what it depends on there."""

    base: int
    state: int
    reads: dict[Key, Record | None] = field(default_factory=dict)
    writes: dict[Key, Record | None] = field(default_factory=dict)
    scanned: bool = False
    wanted_whole: bool = False


@dataclass(slots=True)
class Batch:
    """Writes that share a commit."""

    ops: list[Op]
    effects: dict[Rows, Effect] = field(default_factory=dict)
    sound: bool = True
    """Whether each prediction holds, as far as memory can tell, after the ones before it."""

    def needs(self) -> Needs:
        needs = Needs()
        for rows, effect in self.effects.items():
            if rows.complete:
                continue
            if effect.wanted_whole:
                needs.whole.add(rows)
            elif keys := {key: seen for key, seen in effect.reads.items() if not rows.knows(key)}:
                needs.keys[rows] = keys
        return needs


def combine(ops: list[Op]) -> Batch:
    batch = Batch(ops)
    effects = batch.effects
    for op in ops:
        attempt = op.attempt
        if attempt.blind or not op.vetted:
            batch.sound = False
        for rows, touch in attempt.touches.items():
            effect = effects.get(rows)
            if effect is None:
                effect = effects[rows] = Effect(rows.committed_state, rows.committed_state)
            if batch.sound and not touch.holds(rows, effect.state, effect.writes, effect.reads):
                batch.sound = False
            for key, seen in touch.reads.items():
                effect.reads.setdefault(key, seen)
            if touch.scanned:
                effect.scanned = True
                effect.wanted_whole |= attempt.blind
            if touch.writes:
                effect.writes.update(touch.writes)
                effect.state = advance(effect.state, attempt.serial)
    return batch


def replay(
    stores: Collection[Rows],
    pending: list[Op],
    *,
    check: Collection[Op] = (),
    withdrawn: Iterable[Attempt] = (),
) -> None:
    """Rebuild the views from the committed rows and the `pending` writes, in commit order.

    A write in `check` runs again if it is stale in any way. The others do only if they built on a
    write that is `withdrawn` or that now ends otherwise: news alone never disturbs a pending write.
    """
    tainted: dict[Rows, set[Key]] = {}
    for attempt in withdrawn:
        _taint(tainted, attempt, None)
    below: dict[Rows, dict[Key, Record | None]] = {rows: {} for rows in stores}
    for rows in stores:
        rows.unwind()
    some_unchecked = any(op not in check for op in pending)
    for op in pending:
        old = op.attempt
        checked = op in check
        if _is_stale(op, below) if checked else op.phase != "sent" and _built_on(old, tainted):
            op.run()
            op.vetted = checked or op.proposed is None
            if checked:
                vet(op)
            if some_unchecked:
                _taint(tainted, old, op.attempt)
                _taint(tainted, op.attempt, old)
        else:
            for rows, touch in old.touches.items():
                rows.view.write(touch.writes)
        op.attempt.cover()
        for rows, touch in op.attempt.touches.items():
            below.setdefault(rows, {}).update(touch.writes)
    for rows in stores:
        rows.remask()


def _is_stale(op: Op, below: dict[Rows, dict[Key, Record | None]]) -> bool:
    attempt = op.attempt
    if attempt.blind:
        return not attempt.needs()
    for rows, touch in attempt.touches.items():
        if not touch.holds(rows, rows.state, below.get(rows, {})):
            return True
    return not op.vetted


def _built_on(attempt: Attempt, tainted: dict[Rows, set[Key]]) -> bool:
    return any(
        rows in tainted and (touch.scanned or not tainted[rows].isdisjoint(touch.reads))
        for rows, touch in attempt.touches.items()
    )


def _taint(tainted: dict[Rows, set[Key]], attempt: Attempt, other: Attempt | None) -> None:
    """Add the keys that `attempt` wrote and `other` did not write alike."""
    for rows, touch in attempt.touches.items():
        theirs = other.touches[rows].writes if other and rows in other.touches else {}
        for key, record in touch.writes.items():
            if key not in theirs or not same(theirs[key], record):
                tainted.setdefault(rows, set()).add(key)
