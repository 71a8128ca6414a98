"""Whose a new file or folder is, so that neither root nor a colleague locks its users out.

Each function works on a descriptor of something that this process has just made. A file system that
has no owners, or does not let them change, is left to its own rules.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_READ_AND_WRITE = 0o666
_READ = 0o444


def file_mode(model: os.stat_result) -> int:
    return model.st_mode & _READ_AND_WRITE | stat.S_IRUSR | stat.S_IWUSR


def take_after(fd: int, model: os.stat_result) -> None:
    """Open it to just those who may use the model, whatever the umask. SQLite does so for a WAL."""
    made = os.fstat(fd)
    mode = file_mode(model)
    if stat.S_ISDIR(made.st_mode):
        may_enter = (mode & _READ) >> 2
        mode |= may_enter | made.st_mode & stat.S_ISGID
        if stat.S_ISDIR(model.st_mode):
            mode = stat.S_IMODE(model.st_mode) | stat.S_IRWXU
    owner = model.st_uid if os.geteuid() == 0 else made.st_uid
    _change(fd, made, owner, model.st_gid, mode)


def leave_to_folder(fd: int, folder: os.stat_result) -> None:
    """For what has no model. What root makes in others' folder is theirs; otherwise umask rules."""
    if os.geteuid() != 0:
        return
    made = os.fstat(fd)
    mode = stat.S_IMODE(made.st_mode)
    is_shared = folder.st_mode & stat.S_ISGID and folder.st_mode & stat.S_IWGRP
    if is_shared:
        mode |= (mode & stat.S_IRWXU) >> 3
    _change(fd, made, folder.st_uid, folder.st_gid, mode)


def make_folder(
    path: Path, settle: Callable[[int, os.stat_result], None], model: os.stat_result
) -> None:
    """Make a folder unless it is there, and `settle` it by one of the functions above."""
    try:
        os.mkdir(path)
    except FileExistsError:
        return
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        settle(fd, model)
    finally:
        os.close(fd)


def may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _change(fd: int, made: os.stat_result, owner: int, group: int, mode: int) -> None:
    if (made.st_uid, made.st_gid) != (owner, group):
        try:
            os.fchown(fd, owner, group)
        except OSError:
            # It stays in another group, which must not gain by the rights meant for that one.
            mode &= ~stat.S_IRWXG | made.st_mode
    if stat.S_IMODE(made.st_mode) != mode:
        with suppress(OSError):
            os.fchmod(fd, mode)
