"""The lock folder of one database name: what its files are called, and who stands by them.

    mutex, gate, write, leader   never removed: that would let two processes hold one lock
    ticket-<number>-<owner>      a place in the queue; the lowest live number is at its head
    lease-<owner>, bell-<owner>  an open connection, and its doorbell
    marker-<reason>-<owner>      the head of the queue wants the connections closed
    staged                       a backup that the head is about to restore

An owner is `<pid>-<random>`, so no name is ever used twice. Only the head makes leases and
markers, and only the head removes dead ones.
"""

import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from localsync._platform.locks import is_claimed

STAGED = "staged"


def new_owner() -> str:
    return f"{os.getpid()}-{secrets.token_hex(8)}"


def owner_pid(name: str) -> int:
    return int(name.split("-")[-2])


def file_names(folder: Path, prefix: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(prefix)]
    except FileNotFoundError:
        return []


def clear_staged(folder: Path) -> None:
    """For the head of the queue. With it go any files that SQLite kept beside it."""
    for name in file_names(folder, STAGED):
        with suppress(OSError):  # then the next head tries again
            (folder / name).unlink()


def sweep(folder: Path, names: Iterable[str]) -> list[int]:
    """Remove those of these files whose owners are dead, and give the pids of the living."""
    pids = set()
    for name in names:
        if is_claimed(folder / name):
            pids.add(owner_pid(name))
        else:
            (folder / name).unlink(missing_ok=True)
    return sorted(pids)
