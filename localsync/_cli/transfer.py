"""The commands that move rows out of a store and into one: `export` and `import`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click

from localsync._cli import arguments, stored
from localsync._cli.client import Row, connected
from localsync._cli.rowfile import RowFile, field_names
from localsync._cli.terminal import (
    counted,
    is_terminal,
    progress,
    show,
    show_json_lines,
    tell,
)
from localsync._errors import DatabaseNotFoundError
from localsync._storage import scan
from localsync._storage.layout import check_store_name
from localsync._values.codec import decode
from localsync._values.keys import KeyFields, from_column

_LONG_FILE = 500_000  # characters from which reading a file shows its progress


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
@click.option("--replace", is_flag=True, help="Also remove the rows that are not in the file.")
def import_(
    name: str, store: str, file: str, folder: Path, key: KeyFields | None, replace: bool
) -> None:
    """Add or overwrite rows from a file, all or none.

    FILE is JSON Lines or a JSON array, in UTF-8; `-` is stdin. The database and the store are
    made if need be.

    \b
    Examples:
      localsync import shop orders orders.jsonl
      localsync import shop seats seats.json --key row --key number --replace
      localsync export shop orders | localsync import copy orders -
    """
    fields = _key_for_import(name, store, folder, key)
    texts, repeated = _read_rows(file, fields, unique=replace)
    # Preparing the rows is the part that can be counted; the commit is the other half of the bar.
    with (
        connected(name, folder, create=True) as client,
        progress("Storing", 2 * len(texts), wanted=len(texts) >= stored.LONG) as advance,
    ):
        try:
            client.write(store, fields, _decoded(texts, advance), replace=replace)
        except ValueError as error:  # another program made the store while the file was read
            raise click.ClickException(f"{error}; nothing was stored") from None
    if repeated:
        tell(f"localsync: {counted(repeated, 'row')} gave way to a later one with the same key")
    outcome = f"Imported {counted(len(texts), 'row')} into {store!r} in {name!r}"
    if replace:
        outcome += ", in place of its old rows"
    show(f"{outcome}.")


def _key_for_import(name: str, store: str, folder: Path, asked: KeyFields | None) -> KeyFields:
    """The store's own key if it exists, which `--key` must not contradict."""
    own = _stored_key(name, store, folder)
    if own is None:
        return "id" if asked is None else asked
    if asked is not None and field_names(asked) != field_names(own):
        raise click.ClickException(
            f"store {store!r} has the key {own!r}, not {asked!r}; leave --key out"
        )
    return own


def _stored_key(name: str, store: str, folder: Path) -> KeyFields | None:
    """None if the store is yet to be made. It makes nothing, as the file may still be refused."""
    try:
        with connected(name, folder) as client:
            catalog = client.catalog()
    except DatabaseNotFoundError:
        return None
    try:
        check_store_name(store, catalog)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    return catalog[store].key if store in catalog else None


def _read_rows(file: str, fields: KeyFields, *, unique: bool) -> tuple[list[bytes], int]:
    """As `RowFile.rows`. The file's text is freed on return, before storing needs the memory."""
    rowfile = _open_rowfile(file)
    with progress("Reading", len(rowfile), wanted=len(rowfile) >= _LONG_FILE) as advance:
        return rowfile.rows(fields, advance, unique=unique)


def _open_rowfile(file: str) -> RowFile:
    if file == "-":
        # By its descriptor: a closed stdin is then an OSError, where `sys.stdin` would be None.
        with open(0, "rb", closefd=False) as source:
            return RowFile("stdin", source.read())
    with open(file, "rb") as source:
        return RowFile(file, source.read())


def _decoded(texts: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[Row]:
    for text in texts:
        advance(1)
        yield decode(text)
