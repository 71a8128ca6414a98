"""A collection's status, and every way in which it can change.

- A collection is idle until something starts it, and loading until its source says otherwise.
- An error is not final: a retry, a source or a committed replacement can end it.
- An event with no entry in the table is ignored, so late news cannot revive a closed collection.
- Once the connection is closed, every event is ignored, and users see "error" for good.
"""

from typing import Literal, TypeAlias

from localsync._state.closure import Closure

Status: TypeAlias = Literal["idle", "loading", "ready", "error", "closed"]
Event: TypeAlias = Literal["start", "retry", "ready", "fail", "close"]

TRANSITIONS: dict[Status, dict[Event, Status]] = {
    "idle": {"start": "loading", "close": "closed"},
    "loading": {"ready": "ready", "fail": "error", "close": "closed"},
    "ready": {"fail": "error", "close": "closed"},
    "error": {"retry": "loading", "ready": "ready", "fail": "error", "close": "closed"},
    "closed": {},
}


class CollectionStatus:
    def __init__(self, closure: Closure) -> None:
        self._closure = closure
        self.phase: Status = "idle"
        """Where the table has led it. Users see `shown`."""
        self._error: BaseException | None = None
        self._closure_error: BaseException | None = None
        """Kept, so that `error` gives the same object each time."""
        self._history: list[Status] = [self.shown]
        """The status that listeners last heard, and those that they have yet to hear."""

    @property
    def is_disconnected(self) -> bool:
        return self._closure.reason is not None and self.phase != "closed"

    @property
    def shown(self) -> Status:
        return "error" if self.is_disconnected else self.phase

    @property
    def error(self) -> BaseException | None:
        if not self.is_disconnected:
            return self._error
        if self._closure_error is None:
            self._closure_error = self._closure.error()
        return self._closure_error

    def happen(self, event: Event, error: BaseException | None = None) -> bool:
        """Apply an event, and tell whether it counted."""
        phase = TRANSITIONS[self.phase].get(event)
        if phase is None or self.is_disconnected:
            return False
        self.phase = phase
        self._error = error
        self._note()
        return True

    def take_changes(self) -> list[Status]:
        """The statuses that it has gone through since the last call."""
        self._note()
        changes = self._history[1:]
        del self._history[:-1]
        return changes

    def _note(self) -> None:
        shown = self.shown
        if shown != self._history[-1]:
            self._history.append(shown)
