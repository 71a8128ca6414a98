"""Writing a backup, which appears whole or not at all. It takes no turn at the name."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from localsync._errors import LockTimeoutError, StorageError
from localsync._names.folder import file_names, new_owner
from localsync._platform.locks import Claim, is_claimed
from localsync._storage import copying, files
from localsync._storage.connection import is_damage

_PREFIX = ".localsync-backup-"
_SUFFIX = ".partial"


def back_up(
    sql: sqlite3.Connection, database: Path, target: Path, is_given_up: Callable[[], bool]
) -> None:
    """Copy one snapshot of a connection. It blocks, until it is done or given up."""
    real = Path(os.path.realpath(target))
    try:
        _check_target(database, target, real)
        _clear_away_unfinished(real.parent)
        partial = Claim(real.with_name(f"{_PREFIX}{new_owner()}{_SUFFIX}"), model=database)
        try:
            copying.write_backup(sql, database, partial.path, is_given_up)
            files.put_in_place(partial.path, real)
        finally:
            partial.drop()
    except (OSError, sqlite3.Error) as error:
        if is_damage(error) or isinstance(error, LockTimeoutError):
            raise
        cause = error.strerror if isinstance(error, OSError) else error
        raise _refusal(target, f"{cause}; check its folder, and the free space") from error


def _check_target(database: Path, target: Path, real: Path) -> None:
    if real in (Path(os.path.realpath(database)), *files.companions(database)):
        raise _refusal(target, "that is the database's own file; choose another path")
    if files.exists(target) and not target.is_file():
        raise _refusal(target, "that is not a plain file; give the path of one")
    for companion in files.companions(target):
        if files.exists(companion):  # SQLite would apply it to the new file
            raise _refusal(
                target,
                f"{companion.name} lies beside it, so it is a database in use or was left by one; "
                "choose another path, or remove both",
            )


def _clear_away_unfinished(folder: Path) -> None:
    """What killed backups left. An empty file may be one that is not yet claimed."""
    with suppress(OSError):
        for name in file_names(folder, _PREFIX):
            path = folder / name
            if name.endswith(_SUFFIX) and files.size(path) > 0 and not is_claimed(path):
                for leftover in (*files.companions(path), path):
                    leftover.unlink(missing_ok=True)


def _refusal(target: Path, why: str) -> StorageError:
    return StorageError(f"cannot write the backup {target}: {why}")
