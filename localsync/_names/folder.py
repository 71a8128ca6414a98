"""The lock folder of one database name. No call here waits; the caller polls.

    mutex, gate, write           never removed: that would let two processes hold one lock
    ticket-<number>-<owner>      a place in the queue; the lowest live number is at its head
    lease-<owner>, bell-<owner>  an open connection, and its doorbell
    marker-<reason>-<owner>      the head of the queue wants the connections closed

An owner is `<pid>-<random>`, so no name is ever used twice. Only the head makes leases and
markers, and only the head removes dead ones.
"""

import os
import secrets
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from localsync._errors import CloseReason
from localsync._platform import doorbell
from localsync._platform.locks import Claim, Lock, is_claimed


def connected_pids(folder: Path) -> list[int]:
    return sorted({_pid(name) for name in _names(folder, "lease-") if is_claimed(folder / name)})


def closure_asked(folder: Path) -> CloseReason | None:
    for name in _names(folder, "marker-"):
        if is_claimed(folder / name):
            return cast(CloseReason, name.split("-")[1])
    return None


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
            self._number = 1 + max(map(_number, _names(self._folder, "ticket-")), default=0)
            self._claims.append(Claim(self._folder / f"ticket-{self._number}-{_owner()}"))
        return None

    def ahead(self) -> list[int] | None:
        """The pids of the earlier requests; None at the head."""
        earlier = [name for name in _names(self._folder, "ticket-") if _number(name) < self._number]
        return self._living(earlier) or None

    def ask_closure(self, reason: CloseReason) -> None:
        self._claims.append(Claim(self._folder / f"marker-{reason}-{_owner()}"))
        doorbell.ring(self._folder, doorbell.ATTENTION)

    def connected(self) -> list[int] | None:
        """At the head: the pids with open connections, or None. It clears away the dead's files."""
        self._living(_names(self._folder, "marker-"))
        pids = self._living(_names(self._folder, "lease-"))
        for name in _names(self._folder, doorbell.PREFIX):
            if not (self._folder / name.replace(doorbell.PREFIX, "lease-")).exists():
                (self._folder / name).unlink(missing_ok=True)
        return pids or None

    def drop(self) -> None:
        """Leave the queue. The marker goes first, or the next to open would be closed by it."""
        while self._claims:
            self._claims.pop().drop()

    def _living(self, names: list[str]) -> list[int]:
        pids = set()
        for name in names:
            if is_claimed(self._folder / name):
                pids.add(_pid(name))
            else:
                (self._folder / name).unlink(missing_ok=True)
        return sorted(pids)


class Lease:
    """An open connection's presence. Upgrades and deletes wait until it is dropped."""

    def __init__(self, folder: Path) -> None:
        owner = _owner()
        self._claim = Claim(folder / f"lease-{owner}")
        self.path = self._claim.path
        self.bell: doorbell.Doorbell | None = None
        with suppress(OSError, AttributeError):  # a file system with no named pipes: poll
            self.bell = doorbell.Doorbell(folder / f"{doorbell.PREFIX}{owner}")

    def drop(self) -> None:
        if self.bell is not None:
            self.bell.close()
        self._claim.drop()


def _owner() -> str:
    return f"{os.getpid()}-{secrets.token_hex(8)}"


def _names(folder: Path, prefix: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(prefix)]
    except FileNotFoundError:
        return []


def _pid(name: str) -> int:
    return int(name.split("-")[-2])


def _number(ticket: str) -> int:
    return int(ticket.split("-")[1])
