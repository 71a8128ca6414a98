"""The queue of one name."""

from contextlib import closing, suppress
from pathlib import Path

from localsync._errors import CloseReason
from localsync._names import leases
from localsync._names.folder import file_names, new_owner, sweep
from localsync._platform.locks import Claim, Lock


class Ticket:
    """One request's place in the queue."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._number = 0
        self._claims: list[Claim] = []

    def take(self) -> list[int] | None:
        """Join the queue, or give the pid that is joining just now."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with closing(Lock(self._folder / "mutex")) as mutex:
            if not mutex.try_acquire():
                return [pid] if (pid := mutex.signer()) else []
            with suppress(OSError):  # a full disk must not stand in the way of a delete
                mutex.sign()
            self._number = 1 + max(map(_number, file_names(self._folder, "ticket-")), default=0)
            self._claims.append(Claim(self._folder / f"ticket-{self._number}-{new_owner()}"))
        return None

    def ahead(self) -> list[int] | None:
        """The pids of the earlier requests; None at the head."""
        tickets = file_names(self._folder, "ticket-")
        return sweep(self._folder, [t for t in tickets if _number(t) < self._number]) or None

    def ask_closure(self, reason: CloseReason) -> None:
        self._claims.append(leases.ask_closure(self._folder, reason))

    def connected(self) -> list[int] | None:
        return leases.sweep_connections(self._folder) or None

    def drop(self) -> None:
        """Leave the queue. The marker goes first, or the next to open would be closed by it."""
        while self._claims:
            self._claims.pop().drop()


def _number(ticket: str) -> int:
    return int(ticket.split("-")[1])
