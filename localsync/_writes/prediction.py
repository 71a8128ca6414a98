"""One run of a write's function, and the record of what it read and wrote.

Nothing that it writes is shown until it has ended and is laid on its collections.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import TypeAlias

import msgspec

from localsync._errors import InvalidRowError
from localsync._operations.store import Outcome, no_result
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._values import sending
from localsync._values.editing import is_only_reordered
from localsync._values.journal import NO_JOURNAL, Journal
from localsync._values.patching import patches_of
from localsync._writes.touch import Touch, new_touch

Work: TypeAlias = Callable[..., Outcome]
"""All that a write does: an `Operation` on its collection, or a transaction, with no argument."""


class Blinded(BaseException):
    """Ends a run whose query cannot be answered yet. No `except Exception` should go on without."""


class Prediction(msgspec.Struct, eq=False):
    _order: int
    run_number: int
    touches: dict[CollectionState, Touch] = {}
    journal: Journal = msgspec.field(default_factory=repeat(NO_JOURNAL).__next__)
    blind: bool = False
    queries_answered: int = 0
    queries_missed: int = 0
    """Of on-demand collections."""
    error: BaseException | None = None
    inner: list[tuple[object, Outcome] | None] = []
    """The label and outcome of each write made inside; None for one that was undone."""
    _is_transaction: bool = False

    # While it runs

    def run(self, work: Work, owner: CollectionState | None) -> Outcome:
        self._is_transaction = owner is None
        outcome: Outcome = no_result
        try:
            outcome = work() if owner is None else work(self.touch(owner))
        except Blinded:
            pass
        except BaseException as error:
            self.error = error
        for touch in self.touches.values():
            if touch.fault is not None:
                self._discard_writes()
                raise touch.fault
            self.blind |= touch.blind
        if self.blind or self.error is not None:
            self._discard_writes()
            for touch in self.touches.values():
                touch.blind = self.blind
        return outcome

    def touch(self, state: CollectionState) -> Touch:
        touch = self.touches.get(state)
        if touch is None:
            # A collection that is closing takes no new write, and waits for the reruns of the old.
            if state.close_calls and (self.run_number == 0 or state.status.phase == "closed"):
                raise state.why_closed()
            journal = self.keep_journal() if state.codec.is_replicated else None
            touch = new_touch(state.rows, self._order, self.run_number, journal)
            self.touches[state] = touch
            if state.status.phase == "idle":
                with touch.changing_state():
                    state.start()
        return touch

    def keep_journal(self) -> Journal:
        if self.journal is NO_JOURNAL:
            self.journal = Journal(is_transaction=self._is_transaction)
        return self.journal

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo what is written inside if it raises, since the error may be caught."""
        savepoints = {touch: touch.savepoint() for touch in self.touches.values()}
        writes_before = len(self.inner)
        calls_before = len(self.journal.calls)
        try:
            yield
        except BaseException:
            for touch in self.touches.values():
                if touch in savepoints:
                    touch.roll_back(savepoints[touch])
                else:
                    touch.discard_writes()
            del self.journal.calls[calls_before:]
            undone = len(self.inner) - writes_before
            self.inner[writes_before:] = [None] * undone
            raise

    # After it has run, and before it is laid

    def fail(self, error: Exception) -> None:
        self.error = error
        self._discard_writes()

    def fail_if_too_large_to_send(self) -> bool:
        """The outbox has the last word, from the stored rows. This tells the caller sooner."""
        journal = self.journal
        if journal is NO_JOURNAL or journal.resend is not None:  # a retry's were let in before
            return False
        size = sending.rough_size(journal)
        journal.is_light = size < sending.LIGHT
        if journal.is_light or not sending.may_be_too_large(journal, size):
            return False
        merges = {
            state.name: state.replication.merges.get(state.name, {})
            for state in self.touches
            if state.replication is not None
        }
        try:
            patches = patches_of(journal, merges, inserted=())
            sending.Scales(journal.meta).add(patches)
        except InvalidRowError as error:
            self.fail(error)
            return True
        return False

    def drop_reorderings(self) -> None:
        """Leave alone each row whose fields this would only put in another order."""
        for state, touch in self.touches.items():
            for key, new in list(touch.writes.items()):
                old = touch.reads[key]
                if old is None or new is None:
                    continue
                if is_only_reordered(state.codec, key, old, new):
                    touch.change({key: old})

    # Its layers

    def lay(self, order: int) -> None:
        for state, touch in self.touches.items():
            touch.order = order
            state.rows.lay(touch)

    def take_the_place_of(self, old: "Prediction") -> None:
        for state, touch in self.touches.items():
            old_touch = old.touches.get(state)
            if old_touch is None:
                state.rows.lay(touch)
            else:
                state.rows.exchange(old_touch, touch)
        for state, old_touch in old.touches.items():
            if state not in self.touches:
                state.rows.lift(old_touch)

    def lift(self) -> None:
        for state, touch in self.touches.items():
            state.rows.lift(touch)

    def move(self, order: int) -> None:
        for state, touch in self.touches.items():
            state.rows.move(touch, order)

    # What it found

    @property
    def changes_something(self) -> bool:
        return any(touch.writes for touch in self.touches.values())

    def needs(self) -> Needs:
        """What it read, and memory lacks."""
        needs = Needs()
        for state, touch in self.touches.items():
            whole, count = self.blind and touch.wants_whole, self.blind and touch.counted
            needs.add(state, touch.reads, touch.asked, whole=whole, count=count)
        return needs

    def _discard_writes(self) -> None:
        self.journal = NO_JOURNAL
        for touch in self.touches.values():
            touch.discard_writes()
