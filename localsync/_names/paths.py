"""Where a database of a given name lives."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import platformdirs

Directory: TypeAlias = str | os.PathLike[str] | None
SUFFIX = ".sqlite3"
_LONGEST_NAME = 200  # bytes; most file systems take 255, and SQLite adds suffixes


@dataclass(frozen=True)
class DatabasePaths:
    name: str
    path: Path
    """The SQLite file."""
    locks: Path
    """The folder of its queue, leases and locks. It may be used only after `follow_links`."""


def resolve_directory(directory: Directory) -> Path:
    if directory is None:
        directory = os.environ.get("LOCALSYNC_DIR") or platformdirs.user_data_dir("localsync")
    if not isinstance(directory, str | os.PathLike):
        raise TypeError(f"directory must be a str or a path, not {directory!r}")
    if directory == "":
        raise ValueError('directory is empty; give ".", or leave it out for the default folder')
    return Path(directory).expanduser().absolute()


def resolve_file(path: object) -> Path:
    """Check the path of a backup. It touches no file."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str or a path, not {path!r}")
    text = os.fsdecode(path)
    if not text or "\0" in text or text.endswith("/"):
        raise ValueError(f"path must name a file, which {text!r} does not")
    return Path(text).expanduser().absolute()


def locate(name: str, directory: Directory) -> DatabasePaths:
    """Check a name and a folder, and give the paths. It touches no file."""
    _check_name(name)
    folder = resolve_directory(directory)
    return DatabasePaths(name, path=folder / (name + SUFFIX), locks=folder / ".locks" / name)


def follow_links(paths: DatabasePaths) -> DatabasePaths:
    """Give all the names of one file the same lock folder: the one beside the file. It blocks."""
    real = Path(os.path.realpath(paths.path))
    name = real.name.removesuffix(SUFFIX)
    if name != real.name and name and not _is_path(name):
        return replace(paths, locks=real.parent / ".locks" / name)
    # Only links lead to a file that is called otherwise, and its folder must not be some name's.
    return replace(paths, locks=real.parent / ".file-locks" / real.name)


def _check_name(name: object) -> None:
    if _is_path(name):
        raise ValueError(
            f"{name!r} is a path, not a name; give the folder as directory= and the name alone"
        )
    if not isinstance(name, str):
        raise TypeError(f"a database's name must be a str, not {name!r}")
    if not name or "\0" in name or len(os.fsencode(name)) > _LONGEST_NAME:
        raise ValueError(f"a database's name must be 1 to {_LONGEST_NAME} bytes long, with no NUL")


def _is_path(name: object) -> bool:
    if isinstance(name, os.PathLike):
        return True
    if not isinstance(name, str):
        return False
    return "/" in name or "\\" in name or name in (".", "..")
