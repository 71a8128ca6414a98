"""What a history records. Times are ticks of one counter, which every event and outcome advances.

A *file* is one line of descent of a database: a backup, a copy and a restore each begin a new one,
which has all that its source had then.
"""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class Event:
    at: int = 0


@dataclass(frozen=True)
class Sent:
    """A mutation, with the model's patches."""

    id: str
    patches: list


@dataclass(kw_only=True)
class Committed(Event):
    """The backend ran a transaction."""

    changes: dict
    ended: int = 0


@dataclass(kw_only=True)
class Offered(Event):
    """A machine called `push`. The request may go no further."""

    file: int
    mutations: list[Sent]


@dataclass(kw_only=True)
class Pushed(Event):
    """A push reached the server, whether or not its reply came back."""

    file: int
    mutations: list[Sent]
    answers: list = field(default_factory=list)
    """A refusal's code, or None."""
    rows: dict = field(default_factory=dict)
    """The server's, afterwards."""
    ended: int = 0


@dataclass(kw_only=True)
class Pulled(Event):
    """A page reached a machine."""

    file: int
    cursor: object
    next_cursor: object


@dataclass(kw_only=True)
class Wrote(Event):
    """A user began a write. A file's writes commit in the order that they began."""

    file: int
    connection: int
    style: str
    """One of "bare", "checked", "retry" and "force"."""
    calls: list = field(default_factory=list)
    read: dict = field(default_factory=dict)
    """The rows that its function found, or None for each that it did not."""
    retries: str | None = None
    """The id of the rejected mutation."""
    stored: bool | None = None
    """Whether it committed a change. None if its process was killed before it knew."""
    ended: int | None = None


@dataclass(kw_only=True)
class Copied(Event):
    file: int
    source: int


@dataclass(kw_only=True)
class Saw(Event):
    """A reader was shown the whole of some stores. What one reader sees never goes back."""

    file: int
    connection: int
    reader: object
    stores: tuple
    rows: dict
    since: int
    """It must include all that the file held at this time."""
    began: int | None = None
    """When the read began, if it took time."""
    synced: bool = False
    """Whether a `sync` that was called at `since` had returned."""
    confirmed: int | None = None
    """When the write began whose `confirm` had returned."""


@dataclass(kw_only=True)
class Listed(Event):
    """What `unsent` gave, with no write under way."""

    file: int
    mutations: list[Sent]


@dataclass(kw_only=True)
class Withdrew(Event):
    file: int
    id: str
    ended: int | None = None


@dataclass(kw_only=True)
class Kept(Event):
    """The rows of a rejection that `rejections` gave."""

    file: int
    id: str
    rows: dict


@dataclass(kw_only=True)
class Dismissed(Event):
    file: int
    id: str


@dataclass(kw_only=True)
class Confirmed(Event):
    """`confirm` returned, or raised with a refusal's code."""

    write: int
    """When it began."""
    code: str | None


@dataclass(kw_only=True)
class Ended(Event):
    """A file's last state, after a `sync` with nothing else going on."""

    file: int
    rows: dict
    rejections: list[tuple[Sent, str]]
    unsent: int
    rejected: int


@dataclass(kw_only=True)
class Broke(Event):
    """Something failed that the history had not made fail."""

    why: str


class History:
    def __init__(self):
        self.events = []
        self._ticks = 0

    def now(self):
        self._ticks += 1
        return self._ticks

    def record(self, event):
        event.at = self.now()
        self.events.append(event)
        return event
