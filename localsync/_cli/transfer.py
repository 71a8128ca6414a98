"""The commands that move rows out of a store and into one: `export` and `import`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click

from localsync._cli import arguments, stored
from localsync._cli.client import connected, discard_if_unused
from localsync._cli.rowfile import Options, RowFile
from localsync._cli.terminal import (
    counted,
    is_terminal,
    progress,
    show,
    show_json_lines,
    tell,
)
from localsync._errors import DatabaseNotFoundError
from localsync._names.paths import locate
from localsync._storage import scan
from localsync._storage.layout import Catalog, check_store_name
from localsync._storage.spool import Spool, spool_beside
from localsync._values.keys import KeyFields, from_column, key_names

_LONG_FILE = 500_000  # bytes from which reading a file shows its progress


@click.command()
@arguments.name
@arguments.store
@arguments.folder
def export(name: str, store: str, folder: Path) -> int:
    """Print a store's rows as JSON Lines.

    The rows come from one snapshot, ordered by key, and `import` reads them back exactly. A
    damaged row is named on stderr and makes the exit status 1; the others are still printed.

    \b
    Examples:
      localsync export shop orders > orders.jsonl
      localsync export shop orders | head
    """
    status = 0
    with suppress(BrokenPipeError), connected(name, folder) as client:
        key = client.require(store)
        total = client.read(scan.count, store)
        # On a terminal, the rows themselves show the progress, and would break up a bar.
        wanted = total >= stored.LONG and not is_terminal(sys.stdout)
        with progress("Exporting", total, wanted=wanted) as advance:
            for page in client.pages(store):
                lines = []
                for _, column, text in page:
                    readable, fault = stored.examine(key, column, text)
                    if readable:
                        lines.append(text)
                    if fault:
                        status = 1
                        _tell_damage(stored.Problem(store, from_column(column), fault), readable)
                show_json_lines(lines)
                advance(len(page))
    return status


def _tell_damage(problem: stored.Problem, is_printed: bool) -> None:
    fate = "printed as it is" if is_printed else "left out"
    tell(f"localsync: {problem}; {fate}")


@click.command("import")
@arguments.name
@arguments.store
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@arguments.folder
@arguments.key
@click.option("--at", metavar="PATH", help="Where the rows are in an object, as in data.items.")
@click.option(
    "--number",
    is_flag=True,
    help="Give each row the next whole number as its key, from 1 or after the store's highest.",
)
@click.option("--replace", is_flag=True, help="Also remove the rows that are not in the file.")
def import_(
    name: str,
    store: str,
    file: str,
    folder: Path,
    key: KeyFields | None,
    at: str | None,
    number: bool,
    replace: bool,
) -> None:
    """Add or overwrite rows from a file, all or none.

    FILE is JSON Lines or a JSON array, in UTF-8, of any size; `-` is stdin. The database and the
    store are made if need be.

    \b
    Examples:
      localsync import shop orders orders.jsonl
      localsync import shop seats seats.json --key row --key number --replace
      localsync import atlas towns towns.geojson --at features --number
      localsync export shop orders | localsync import copy orders -
    """
    if number and isinstance(key, tuple):
        raise click.UsageError("--number makes a key of one field, so give --key at most once")
    catalog = _catalog(name, folder)
    stores = catalog or {}
    fields = known_key(store, stores, key)
    if fields is None:
        fields = "id"
    if number and isinstance(fields, tuple):
        raise click.ClickException(
            f"store {store!r} has the key {fields!r}, and --number makes a key of one field"
        )
    options = Options(fields, store not in stores, at=at, number=number, unique=replace)
    with _open(file) as source, spool_beside(locate(name, folder).path) as spool:
        repeated = _read(source, "stdin" if file == "-" else file, options, spool)
        try:
            _store(name, folder, store, options, spool, replace=replace)
        except BaseException:
            if catalog is None:
                discard_if_unused(name, folder)
            raise
    if repeated:
        tell(
            f"localsync: {counted(repeated, 'row')} gave way to a later one with the same key; "
            "to keep them all, import into a new store with --number --key NEW_FIELD"
        )
    outcome = f"Imported {counted(len(spool), 'row')} into {store!r} in {name!r}"
    if replace:
        outcome += ", in place of its old rows"
    show(f"{outcome}.")


def _catalog(name: str, folder: Path) -> Catalog | None:
    """None if there is no database. It makes nothing, as the file may still be refused."""
    try:
        with connected(name, folder) as client:
            return client.catalog()
    except DatabaseNotFoundError:
        return None


def known_key(store: str, stores: Catalog, asked: KeyFields | None) -> KeyFields | None:
    """The store's own key if it exists, which `--key` must not contradict, or else that."""
    try:
        check_store_name(store, stores)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    if store not in stores:
        return asked
    own = stores[store].key
    if asked is not None and key_names(asked) != key_names(own):
        raise click.ClickException(
            f"store {store!r} has the key {own!r}, not {asked!r}; leave --key out"
        )
    return own


def _open(file: str) -> BinaryIO:
    if file == "-":
        # By its descriptor: a closed stdin is then an OSError, where `sys.stdin` would be None.
        return open(0, "rb", closefd=False)
    return open(file, "rb")


def _read(source: BinaryIO, label: str, options: Options, spool: Spool) -> int:
    """As `RowFile.read_into`. No connection is open meanwhile, so a slow pipe holds no one up."""
    # A parent may hand down a pipe that does not block, in which a pause would pass for the end.
    os.set_blocking(source.fileno(), True)
    size = os.fstat(source.fileno()).st_size  # a pipe has none, and so no bar
    with progress("Reading", size, wanted=size >= _LONG_FILE) as advance:

        def read(most: int) -> bytes:
            block = source.read(most)
            advance(len(block))
            return block

        return RowFile(label, read, options).read_into(spool)


def _store(
    name: str, folder: Path, store: str, options: Options, spool: Spool, *, replace: bool
) -> None:
    with (
        connected(name, folder, create=True) as client,
        progress("Storing", len(spool), wanted=len(spool) >= stored.LONG) as advance,
    ):
        try:
            client.write(
                store, options.key, spool, replace=replace, numbered=options.number, advance=advance
            )
        except ValueError as error:  # as when another program made the store meanwhile
            raise click.ClickException(f"{error}; nothing was stored") from None
