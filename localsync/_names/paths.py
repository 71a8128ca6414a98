"""Where a database of a given name lives."""

import os
from dataclasses import dataclass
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
    locks: Path


def resolve_directory(directory: Directory) -> Path:
    if directory is None:
        directory = os.environ.get("LOCALSYNC_DIR") or platformdirs.user_data_dir("localsync")
    if not isinstance(directory, str | os.PathLike):
        raise TypeError(f"directory must be a str or a path, not {directory!r}")
    if directory == "":
        raise ValueError('directory is empty; give ".", or leave it out for the default folder')
    return Path(directory).expanduser().absolute()


def locate(name: str, directory: Directory) -> DatabasePaths:
    is_path = isinstance(name, os.PathLike)
    if not is_path and not isinstance(name, str):
        raise TypeError(f"a database's name must be a str, not {name!r}")
    if is_path or "/" in name or "\\" in name or name in (".", ".."):
        raise ValueError(
            f"{name!r} is a path, not a name; give the folder as directory= and the name alone"
        )
    if not name or "\0" in name or len(os.fsencode(name)) > _LONGEST_NAME:
        raise ValueError(f"a database's name must be 1 to {_LONGEST_NAME} bytes long, with no NUL")
    folder = resolve_directory(directory)
    return DatabasePaths(name, folder / (name + SUFFIX), folder / ".locks" / name)
