"""A collection's status, and every way in which it can change.

- A collection is idle until something starts it, and loading until its source says otherwise.
- An error is not final: a retry, a source or a committed replacement can end it.
- Losing the connection is final. Users see that phase as "error".
- An event with no entry in the table is ignored, so late news cannot revive a collection.
"""

from typing import Literal, TypeAlias

Status: TypeAlias = Literal["idle", "loading", "ready", "error", "closed"]
Phase: TypeAlias = Status | Literal["disconnected"]
Event: TypeAlias = Literal["start", "retry", "ready", "fail", "disconnect", "close"]

_ENDINGS: dict[Event, Phase] = {"disconnect": "disconnected", "close": "closed"}

TRANSITIONS: dict[Phase, dict[Event, Phase]] = {
    "idle": {"start": "loading", **_ENDINGS},
    "loading": {"ready": "ready", "fail": "error", **_ENDINGS},
    "ready": {"fail": "error", **_ENDINGS},
    "error": {"retry": "loading", "ready": "ready", "fail": "error", **_ENDINGS},
    "disconnected": {},
    "closed": {},
}


def shown(phase: Phase) -> Status:
    return "error" if phase == "disconnected" else phase
