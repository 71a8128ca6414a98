"""What stands in a request's way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Blockers:
    """What a request is waiting for. A delete or a restore gives it to `on_blocked`.

    Its `str` is a phrase for a message, such as "process 4312".

    Attributes:
        pids: The processes that still have a connection open, or that made an earlier request.
            This process can be among them. It is empty where they are not known.
        foreign: Whether a SQLite connection outside localsync, such as an open `sqlite3` shell,
            holds the file. Its process is not known.
    """

    pids: tuple[int, ...]
    foreign: bool

    def __str__(self) -> str:
        if self.foreign:
            return "a SQLite connection outside localsync"
        if not self.pids:
            return "another process"
        return f"process {', '.join(map(str, self.pids))}"
