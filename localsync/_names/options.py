"""The arguments of `connect`, which both clients take."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from localsync._log import log
from localsync._names.name_lock import check_timeout
from localsync._names.paths import DatabasePaths, Directory, locate
from localsync._values.codec import MAX_INT

Durability: TypeAlias = Literal["full", "normal"]


@dataclass(frozen=True)
class OpenOptions:
    """The arguments of `connect`, once checked."""

    paths: DatabasePaths
    version: int | None
    create: bool
    durability: Durability
    timeout: float | None


def open_options(
    name: str,
    directory: Directory,
    version: int | None,
    on_upgrade: object,
    create: bool,
    durability: Durability,
    timeout: float | None,
) -> OpenOptions:
    paths = locate(name, directory)
    check_timeout(timeout)
    _check_version(version)
    _check_on_upgrade(on_upgrade, version)
    if durability not in ("full", "normal"):
        raise ValueError(f'durability must be "full" or "normal", not {durability!r}')
    _warn_if_meant_for_memory(paths)
    return OpenOptions(paths, version, create, durability, timeout)


def _check_version(version: object) -> None:
    if version is None:
        return
    if isinstance(version, bool) or not isinstance(version, int):
        raise TypeError(f"version must be an int or None, not {version!r}")
    if not 0 <= version <= MAX_INT:
        raise ValueError(f"version must be from 0 to 2**63 - 1, not {version}")


def _check_on_upgrade(on_upgrade: object, version: int | None) -> None:
    if on_upgrade is None:
        return
    if not callable(on_upgrade):
        raise TypeError(f"on_upgrade must be a function of one argument, not {on_upgrade!r}")
    if version is None:
        raise ValueError("on_upgrade needs a version to upgrade to; pass version= too")


def _warn_if_meant_for_memory(paths: DatabasePaths) -> None:
    if paths.name.startswith((":memory:", "file::memory:")):  # as sqlite3 spells it
        log.warning(
            "%r is an ordinary name to localsync, so its rows are stored on disk, in %s; "
            "use localsync.memory_collection() for rows in memory alone, or a temporary folder "
            "as directory= for a database to throw away",
            paths.name,
            paths.path,
        )
