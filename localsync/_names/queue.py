"""The queue of one name, as numbered files in its lock folder. No call here waits."""

from contextlib import closing, suppress
from pathlib import Path

from localsync._names.blockers import Blockers
from localsync._names.folder import file_names, new_owner, sweep
from localsync._platform.locks import Claim, Lock

_TICKET = "ticket-"


class Ticket:
    """One request's place in the queue."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._number = 0
        self._claim: Claim | None = None

    @property
    def is_taken(self) -> bool:
        return self._claim is not None

    def take(self) -> Blockers | None:
        """Join the queue, unless another request is joining it just now."""
        with closing(Lock(self._folder / "mutex")) as mutex:
            if not mutex.try_acquire():
                holder = mutex.signer()
                return Blockers(pids=(holder,) if holder else (), foreign=False)
            with suppress(OSError):  # a full disk must not stand in the way of a delete
                mutex.sign()
            numbers = map(_number, file_names(self._folder, _TICKET))
            self._number = max(numbers, default=0) + 1
            self._claim = Claim(self._folder / f"{_TICKET}{self._number}-{new_owner()}")
        return None

    def ahead(self) -> Blockers | None:
        """The earlier requests that are still alive; None at the head."""
        tickets = file_names(self._folder, _TICKET)
        earlier = [name for name in tickets if _number(name) < self._number]
        pids = sweep(self._folder, earlier)
        return Blockers(tuple(pids), foreign=False) if pids else None

    def drop(self) -> None:
        """Leave the queue, if it was joined."""
        if self._claim is not None:
            self._claim.drop()
            self._claim = None


def _number(ticket: str) -> int:
    return int(ticket.split("-")[1])
