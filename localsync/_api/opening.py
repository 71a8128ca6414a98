"""`connect`: opening a database at its turn, and making or upgrading it where that is due."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from localsync._api.connecting import Connecting
from localsync._api.database import Database
from localsync._api.upgrade import Upgrade
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.turns import NameLock, check_timeout
from localsync._errors import DatabaseNotFoundError, VersionError
from localsync._names.paths import DatabasePaths, Directory, locate
from localsync._storage import files, layout
from localsync._values.codec import MAX_INT

OnUpgrade: TypeAlias = Callable[[Upgrade], Awaitable[object]]


def connect(
    name: str,
    *,
    directory: Directory = None,
    version: int | None = None,
    on_upgrade: OnUpgrade | None = None,
    create: bool = True,
    durability: Literal["full", "normal"] = "full",
    timeout: float | None = 30.0,
) -> Connecting:
    """Open the database `<directory>/<name>.sqlite3`. Await the result, or use `async with`.

    `directory` defaults to `$LOCALSYNC_DIR`, then to the user's data folder. A `version` above the
    stored one closes the other connections and runs `await on_upgrade(upgrade)`, once.
    `durability="normal"` survives a killed process, but may lose the last commits to a power cut.
    `timeout` bounds each wait for a lock, in seconds.
    """
    place = locate(name, directory)
    check_timeout(timeout)
    if isinstance(version, bool) or not isinstance(version, int | None):
        raise TypeError(f"version must be an int or None, not {version!r}")
    if version is not None and not 0 <= version <= MAX_INT:
        raise ValueError(f"version must be from 0 to 2**63 - 1, not {version}")
    if on_upgrade is not None and not callable(on_upgrade):
        raise TypeError(f"on_upgrade must be an `async def` of one argument, not {on_upgrade!r}")
    if on_upgrade is not None and version is None:
        raise ValueError("on_upgrade needs a version to upgrade to; pass version= too")
    if durability not in ("full", "normal"):
        raise ValueError(f'durability must be "full" or "normal", not {durability!r}')
    return Connecting(_Opening(place, version, on_upgrade, create, durability, timeout).open)


@dataclass
class _Opening:
    place: DatabasePaths
    version: int | None
    on_upgrade: OnUpgrade | None
    create: bool
    durability: str
    timeout: float | None

    async def open(self) -> Database:
        link = Handles(self.place, self.timeout)
        try:
            turn = NameLock(self.place, link.writer, "open", self.timeout)
            async with turn.taken(only_if_used=not self.create) as used:
                if not used:
                    self._check_may_create()
                try:
                    version = await self._prepare(link, turn)
                    await turn.retry(link.attach)
                except BaseException:
                    await link.writer.run(link.writer.disconnect)  # before the next one's turn
                    raise
        except BaseException:
            await link.close()
            raise
        return Database(link, version)

    async def _prepare(self, link: Handles, turn: NameLock) -> int:
        """Bring the file to the version asked for, and give that."""
        path, writer = self.place.path, link.writer
        if not await writer.run(files.size, path):
            self._check_may_create()
        if not await writer.run(files.could_be_open, path):
            await turn.evict("removed")  # any connection left is to files that are gone
            await writer.run(files.remove_orphans, path)
        await writer.run(link.watch_forks)
        stored = await turn.retry(lambda: layout.stored_version(writer.open(create=True), path))
        if stored is None:
            self._check_may_create()
        old = stored or 0
        new = old if self.version is None else self.version
        if new < old:
            raise VersionError(
                f"database {self.place.name!r} is at version {old}, and this program asks for "
                f"version {new}; update the program, or delete the database"
            )
        await turn.retry(lambda: layout.configure(writer.sql, self.durability))
        if new != stored:
            await turn.evict("upgrade")
            await turn.retry(lambda: writer.sql.execute("BEGIN IMMEDIATE").close())
            if stored is None:
                await writer.run(layout.create, writer.sql)
            await self._migrate(Upgrade(writer, old, new))
            await writer.run(writer.sql.commit)
        return new

    async def _migrate(self, upgrade: Upgrade) -> None:
        try:
            if self.on_upgrade is not None and upgrade.new_version > upgrade.old_version:
                if not inspect.isawaitable(migration := self.on_upgrade(upgrade)):
                    raise TypeError("on_upgrade must be an `async def`; nothing was upgraded")
                await migration
            await upgrade._finish()
        finally:
            upgrade._worker = None

    def _check_may_create(self) -> None:
        if not self.create:
            raise DatabaseNotFoundError(
                f"there is no database {self.place.name!r} in {self.place.path.parent}; "
                "check the name and the folder, or create it"
            )
