"""Telling by one `stat` that no file has come or gone in a folder."""

import os
import time
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, int]

_SECOND = 10**9
# Nanoseconds within which two changes may be given the same time. Some file systems count seconds.
_FINE_TICK = _SECOND // 20
_COARSE_TICK = 3 * _SECOND


def stamp(folder: str) -> Stamp:
    status = os.stat(folder)
    return status.st_ino, status.st_ctime_ns  # not the mtime, which rsync and tar put back


def if_settled(taken: Stamp) -> Stamp | None:
    """The stamp, if any later change is sure to give another. Ask before looking at the files."""
    _, changed_at = taken
    tick = _FINE_TICK if changed_at % _SECOND else _COARSE_TICK
    return taken if time.time_ns() - changed_at > tick else None
