"""Making a name's folders and its empty file, each so that the database's users may use it."""

import os
from contextlib import closing, suppress
from pathlib import Path

from localsync._names.paths import DatabasePaths
from localsync._platform.descriptors import Descriptor
from localsync._platform.ownership import leave_to_folder, make_folder, take_after
from localsync._storage import files


def make_lock_folder(paths: DatabasePaths) -> None:
    """It takes after the database, and the folder of all such after the folder of databases."""
    if files.exists(paths.locks):
        return
    _make_with_parents(paths.path.parent)
    all_locks = paths.locks.parent
    databases = os.stat(all_locks.parent)
    make_folder(all_locks, take_after, databases)
    if files.exists(paths.path):
        make_folder(paths.locks, take_after, os.stat(paths.path))
    else:
        make_folder(paths.locks, leave_to_folder, databases)


def make_file(path: Path) -> None:
    """At the head of the queue. SQLite would make it too, but never so that a group may write."""
    real = Path(os.path.realpath(path))
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with suppress(FileExistsError), closing(Descriptor.open(real, flags)) as file:
        leave_to_folder(file.fd, os.stat(real.parent))


def _make_with_parents(folder: Path) -> None:
    if not files.exists(folder):
        _make_with_parents(folder.parent)
        make_folder(folder, leave_to_folder, os.stat(folder.parent))
