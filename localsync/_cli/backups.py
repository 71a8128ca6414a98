"""The commands that copy a whole database: `backup` and `restore`."""

import asyncio
from pathlib import Path

import click

from localsync._api.admin import restore_database
from localsync._api.opening import connect
from localsync._cli import arguments
from localsync._cli.removing import tell_of_losses, telling_of_blockers
from localsync._cli.terminal import byte_size, confirm, show
from localsync._names.paths import locate, resolve_file
from localsync._storage import files


@arguments.checked
def _not_a_stream(file: str) -> Path:
    if file == "-":
        raise ValueError("a backup is a file, and cannot go through stdin or stdout")
    return resolve_file(file)


_file = click.argument("file", type=click.Path(readable=False), callback=_not_a_stream)


@click.command()
@arguments.name
@_file
@arguments.folder
def backup(name: str, file: Path, folder: Path) -> None:
    """Copy a database to one file, while programs use it.

    The copy is of one moment. It appears whole or not at all, in place of any older FILE.

    \b
    Examples:
      localsync backup shop shop.backup
      localsync backup shop /mnt/usb/shop.backup --dir ./data
    """

    async def copy() -> None:
        async with connect(name, directory=folder, create=False) as db:
            await db.backup(file)

    asyncio.run(copy())
    show(f"Backed up {name!r} to {file} ({byte_size(files.size(file))}).")


@click.command()
@arguments.name
@_file
@arguments.folder
@arguments.yes
@arguments.timeout
def restore(name: str, file: Path, folder: Path, yes: bool, timeout: float) -> None:
    """Replace a database with a backup, closing its connections.

    FILE is checked first, and a bad one changes nothing. It may come from `backup`, or from the
    sqlite3 shell's `.backup`, or be rebuilt from its `.dump`. A plain SQLite connection holds the
    restore up until it closes.

    \b
    Examples:
      localsync restore shop shop.backup
      localsync restore shop shop.backup --yes --timeout 5
    """
    tell_of_losses(name, folder, file)
    if not yes and files.size(locate(name, folder).path) > 0:
        confirm(f"replace the database {name!r} in {folder} with {file}")
    on_blocked = telling_of_blockers(name)
    try:
        asyncio.run(
            restore_database(name, file, directory=folder, timeout=timeout, on_blocked=on_blocked)
        )
    except KeyboardInterrupt:  # its last step cannot be stopped
        raise click.ClickException(
            f"interrupted; {name!r} holds either its old data or the backup's, whole"
        ) from None
    show(f"Restored the database {name!r} from {file}.")
