"""Which connections a database has, and how they are asked to close. No call here waits."""

from pathlib import Path
from typing import cast

from localsync._errors import CloseReason
from localsync._names.folder import file_names, new_owner, owner_pid, sweep
from localsync._platform import doorbell
from localsync._platform.locks import Claim, is_claimed

_LEASE = "lease-"
_MARKER = "marker-"

LEADER_LOCK = "leader"
"""The file that the one connection which talks to the remote keeps locked."""


class Lease:
    """An open connection's presence. Upgrades and deletes wait until it is dropped."""

    def __init__(self, folder: Path) -> None:
        owner = new_owner()
        self._claim = Claim(folder / f"{_LEASE}{owner}")
        self.path = self._claim.path
        self.bell = doorbell.install(folder, owner)
        """None where there are no named pipes: the connection must then poll."""
        self._others = doorbell.Bells(folder, own=self.bell)

    def announce_commit(self) -> None:
        self._others.ring(doorbell.COMMITTED)

    def drop(self) -> None:
        if self.bell is not None:
            self.bell.close()
        self._claim.drop()


def connected_pids(folder: Path) -> list[int]:
    """The processes with an open connection. Anyone may ask, as it removes nothing."""
    leases = file_names(folder, _LEASE)
    return sorted({owner_pid(name) for name in leases if is_claimed(folder / name)})


def has_leader(folder: Path) -> bool:
    """Anyone may ask. A connection that tries to lead in that instant succeeds at its next try."""
    return is_claimed(folder / LEADER_LOCK)


def closure_asked(folder: Path) -> CloseReason | None:
    """Why the head of the queue wants the connections closed, if it does."""
    for name in file_names(folder, _MARKER):
        if is_claimed(folder / name):
            return cast(CloseReason, name.split("-")[-3])
    return None


def ask_closure(folder: Path, reason: CloseReason) -> Claim:
    """For the head of the queue: ask every connection to close, until the claim is dropped."""
    # Release 0.1.0 reads the first word, and fails on one that it does not know. We read the last.
    words = "delete-restore" if reason == "restore" else reason
    marker = Claim(folder / f"{_MARKER}{words}-{new_owner()}")
    doorbell.Bells(folder).ring(doorbell.ATTENTION)
    return marker


def sweep_connections(folder: Path) -> list[int]:
    """For the head of the queue: clear away what dead processes left, and give those connected."""
    sweep(folder, file_names(folder, _MARKER))
    pids = sweep(folder, file_names(folder, _LEASE))
    for bell in file_names(folder, doorbell.PREFIX):
        lease = _LEASE + bell.removeprefix(doorbell.PREFIX)
        if not (folder / lease).exists():
            (folder / bell).unlink(missing_ok=True)
    return pids
