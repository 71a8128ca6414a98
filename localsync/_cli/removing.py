"""The commands that remove data, and so ask first: `delete` and `clear`."""

import asyncio
from pathlib import Path

import click

from localsync._api.admin import delete_database
from localsync._cli import arguments
from localsync._cli.client import connected
from localsync._cli.terminal import (
    confirm,
    counted,
    show,
    tell,
)
from localsync._names.losses import writes_lost
from localsync._names.name_lock import OnBlocked
from localsync._names.paths import locate
from localsync._storage import files


@click.command()
@arguments.name
@arguments.folder
@arguments.yes
@arguments.timeout
def delete(name: str, folder: Path, yes: bool, timeout: float) -> None:
    """Delete a database, closing its connections.

    Running programs finish the writes that they have under way. A plain SQLite connection, such
    as an open sqlite3 shell, holds the delete up until it closes.

    \b
    Examples:
      localsync delete shop
      localsync delete shop --yes --timeout 5
    """
    tell_of_losses(name, folder)
    confirmed = yes
    # With no database there is nothing to ask about, and one made meanwhile must not go unasked.
    if not confirmed and files.size(locate(name, folder).path) > 0:
        confirm(f"delete the database {name!r} in {folder}")
        confirmed = True
    deleted = False
    if confirmed:
        deleted = _delete(name, folder, timeout)
    if deleted:
        show(f"Deleted the database {name!r}.")
    else:
        show(f"There is no database {name!r} in {folder}, so nothing was deleted.")


def tell_of_losses(name: str, folder: Path, backup: Path | None = None) -> None:
    """The writes that a delete would destroy, or a restore of this backup."""
    lost = writes_lost(locate(name, folder).path, backup)
    if lost is None:
        return
    if lost.unsent:
        tell(
            f"localsync: this destroys {counted(lost.unsent, 'unsent write')} in {name!r}, which "
            "the server may not have; `localsync replicate` sends what is unsent"
        )
    if lost.rejected:
        tell(
            f"localsync: this destroys {counted(lost.rejected, 'rejected write')} in {name!r}, "
            "whose rows may have no other copy; `localsync status --json` prints them"
        )


def telling_of_blockers(name: str) -> OnBlocked:
    return lambda blockers: tell(f"Waiting for {blockers} to let go of {name!r}...")


def _delete(name: str, folder: Path, timeout: float) -> bool:
    on_blocked = telling_of_blockers(name)
    deleting = delete_database(name, directory=folder, timeout=timeout, on_blocked=on_blocked)
    return asyncio.run(deleting)


@click.command()
@arguments.name
@arguments.store
@arguments.folder
@arguments.yes
def clear(name: str, store: str, folder: Path, yes: bool) -> None:
    """Remove every row of a store.

    Running programs stay connected, and see the rows go.

    \b
    Examples:
      localsync clear shop orders
      localsync clear shop orders --yes
    """
    with connected(name, folder) as client:
        key = client.require(store)
        if not yes:
            confirm(f"remove every row of the store {store!r} in {name!r}")
        try:
            client.write(store, key, (), replace=True)
        except ValueError as error:  # the store is replicated
            raise click.ClickException(str(error)) from None
    show(f"Cleared the store {store!r} in {name!r}.")
