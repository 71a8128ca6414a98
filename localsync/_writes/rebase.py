"""Running pending writes again, when what they were built on has changed.

Only the writes that read a changed row run again, and then only those that read what *they* now
write differently. News alone disturbs no write: it is checked when its turn to commit comes.

Nothing here is relied on for correctness, but for `is_stale`, which every write passes before it is
stored. The rest keeps the view honest meanwhile.
"""

import heapq
import math
import time
from collections.abc import Callable, Mapping

from localsync._state.collection import CollectionState
from localsync._values.records import same
from localsync._writes.pending import PendingWrite
from localsync._writes.prediction import Prediction


def is_stale(write: PendingWrite, fingerprint_beneath: Callable[[CollectionState], int]) -> bool:
    """Whether a write must run again before it can be stored."""
    prediction = write.prediction
    if prediction.blind:
        return not prediction.needs().unmet()  # until the rows come, another run would be blind too
    if write.review is not None and not write.review.has_vetted(prediction):
        return True
    for state, touch in prediction.touches.items():
        if not touch.holds(fingerprint_beneath(state)):
            return True
    return False


class Rebase:
    """The reruns that follow from one event."""

    def __init__(self, by_order: Mapping[int, PendingWrite]) -> None:
        self._by_order = by_order
        self._changed: list[tuple[int, Prediction, Prediction | None]] = []
        """The order and the old and new runs of each write whose dependants are yet to be found."""
        self._outdated: list[int] = []
        """A heap of orders, so that each write runs after those that it is built on."""
        self._noted: set[int] = set()
        self._scanners_noted_after: dict[CollectionState, int] = {}
        self._follows_a_failure = False

    def rerun(self, write: PendingWrite, *, vet: bool) -> None:
        """With `vet`, this run may be stored, so it must do what its handler approved."""
        old = write.prediction
        new = write.run()
        if vet and write.review is not None:
            write.review.vet(new)
        new.take_the_place_of(old)
        self._changed.append((write.order, old, new))

    def note_failure(self, write: PendingWrite) -> None:
        """Its layers have been lifted."""
        self._changed.append((write.order, write.prediction, None))

    def finish(self, deadline: float = math.inf) -> None:
        """Run the outdated writes again.

        After the deadline, admitted ones are left for their turn to commit, which is near. But the
        effect of a write that failed always leaves the others at once.
        """
        self._find_dependants()
        while self._outdated:
            write = self._by_order.get(heapq.heappop(self._outdated))
            if write is None or write.phase == "sent":
                continue
            can_wait = write.phase == "admitted" and not self._follows_a_failure
            if not (can_wait and time.monotonic() > deadline):
                self.rerun(write, vet=False)
                self._find_dependants()

    def _find_dependants(self) -> None:
        for order, old, new in self._changed:
            if (new is None or new.error is not None) and old.changes_something:
                self._follows_a_failure = True
            self._note_differences(order, old, new)
            if new is not None:
                self._note_differences(order, new, old)
        self._changed.clear()

    def _note_differences(self, order: int, one: Prediction, other: Prediction | None) -> None:
        """Note who read the rows that `one` wrote, and `other` did not write alike."""
        for state, touch in one.touches.items():
            other_touch = None if other is None else other.touches.get(state)
            others = {} if other_touch is None else other_touch.writes
            keys = [
                key
                for key, record in touch.writes.items()
                if key not in others or not same(others[key], record)
            ]
            for key in keys:
                for reader in state.rows.overlay.readers_after(order, key):
                    self._note(reader.order)
            if keys and order < self._scanners_noted_after.get(state, math.inf):
                self._scanners_noted_after[state] = order
                for scanner in state.rows.overlay.scanners_after(order):
                    self._note(scanner.order)

    def _note(self, order: int) -> None:
        if order not in self._noted:
            self._noted.add(order)
            heapq.heappush(self._outdated, order)
