"""The commands. Their docstrings are the help, and each returns its exit status, or None for 0."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from localsync._api.admin import delete_database, list_databases
from localsync._cli import arguments, stored
from localsync._cli.client import Row, connected
from localsync._cli.rowfile import RowFile
from localsync._cli.terminal import (
    byte_size,
    confirm,
    counted,
    is_terminal,
    progress,
    show,
    show_json,
    show_json_lines,
    show_table,
    tell,
)
from localsync._errors import ConnectionClosedError, CorruptDatabaseError, DatabaseNotFoundError
from localsync._names.blockers import Blockers
from localsync._names.paths import locate
from localsync._storage import files, scan
from localsync._storage.layout import check_store_name
from localsync._values.codec import decode
from localsync._values.keys import KeyFields, from_column

_LONG_FILE = 500_000  # characters from which reading a file shows its progress


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def commands() -> None:
    """Inspect and manage localsync databases. Running programs see what it does at once.

    \b
    Examples:
      localsync list
      localsync export shop orders > orders.jsonl
      localsync import shop orders orders.jsonl
      localsync delete shop --dir ./data

    Exit status: 0 done, 1 failed, 2 bad usage, 3 timed out while blocked.
    """


@commands.command("list")
@arguments.folder
@arguments.as_json
def list_(folder: Path, as_json: bool) -> None:
    """List the databases.

    \b
    Examples:
      localsync list
      localsync list --dir ./data --json
    """
    found = asyncio.run(list_databases(directory=folder))
    if as_json:
        show_json(list(map(asdict, found)))
    elif not found:
        tell(f"There are no databases in {folder}.")
    else:
        rows = [
            (
                db.name,
                db.version,
                byte_size(db.size),
                len(db.stores),
                f"{sum(db.stores.values()):,}",
            )
            for db in found
        ]
        show_table([("NAME", "VERSION", "SIZE", "STORES", "ROWS"), *rows])


@commands.command()
@arguments.name
@arguments.folder
@arguments.as_json
def info(name: str, folder: Path, as_json: bool) -> None:
    """Show a database's version, size, stores and users.

    \b
    Examples:
      localsync info shop
      localsync info shop --json
    """
    with connected(name, folder) as client:
        db = client.info()
        keys = {store: definition.key for store, definition in client.catalog().items()}
        pids = [pid for pid in client.pids() if pid != os.getpid()]
    if as_json:
        show_json({**asdict(db), "keys": keys, "pids": pids})
        return
    show_table(
        [
            ("name", db.name),
            ("path", db.path),
            ("version", db.version),
            ("size", byte_size(db.size)),
            ("connected pids", ", ".join(map(str, pids)) or "none"),
        ]
    )
    show("")
    rows = [
        (store, ", ".join(_names(keys.get(store, ()))), f"{count:,}")
        for store, count in db.stores.items()
    ]
    show_table([("STORE", "KEY", "ROWS"), *rows] if rows else [("It has no stores.",)])


@commands.command()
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

    def on_blocked(blockers: Blockers) -> None:
        tell(f"Waiting for {blockers} to let go of {name!r}...")

    path = locate(name, folder).path
    if not yes and files.size(path):
        confirm(f"delete the database {name!r} in {folder}")
        yes = True
    if yes and asyncio.run(
        delete_database(name, directory=folder, timeout=timeout, on_blocked=on_blocked)
    ):
        show(f"Deleted the database {name!r}.")
    else:
        show(f"There is no database {name!r} in {folder}, so nothing was deleted.")


@commands.command()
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
        client.write(store, key, (), replace=True)
    show(f"Cleared the store {store!r} in {name!r}.")


@commands.command()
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
        wanted = total >= stored.LONG and not is_terminal(sys.stdout)
        with progress("Exporting", total, wanted=wanted) as advance:
            for page in client.pages(store):
                lines = []
                for _, column, text in page:
                    readable, fault = stored.examine(key, column, text)
                    if readable:
                        lines.append(text)
                    if fault:
                        status, problem = 1, stored.Problem(store, from_column(column), fault)
                        fate = "printed as it is" if readable else "left out"
                        tell(f"localsync: {problem}; {fate}")
                show_json_lines(lines)
                advance(len(page))
    return status


@commands.command("import")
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
    with open(0 if file == "-" else file, "rb", closefd=file != "-") as source:
        rowfile = RowFile("stdin" if file == "-" else file, source.read())
    with progress("Reading", len(rowfile), wanted=len(rowfile) >= _LONG_FILE) as advance:
        texts, repeated = rowfile.rows(fields, advance, unique=replace)
    del rowfile

    def rows(advance: Callable[[int], None]) -> Iterator[Row]:
        for text in texts:
            advance(1)
            yield decode(text)

    with (
        connected(name, folder, create=True) as client,
        # Preparing the rows is the part that can be counted; the commit is the rest of the bar.
        progress("Storing", 2 * len(texts), wanted=len(texts) >= stored.LONG) as advance,
    ):
        try:
            client.write(store, fields, rows(advance), replace=replace)
        except ValueError as error:  # another program made the store while the file was read
            raise click.ClickException(f"{error}; nothing was stored") from None
    if repeated:
        tell(f"localsync: {counted(repeated, 'row')} gave way to a later one with the same key")
    place = ", in place of its old rows" * replace
    show(f"Imported {counted(len(texts), 'row')} into {store!r} in {name!r}{place}.")


def _key_for_import(name: str, store: str, folder: Path, asked: KeyFields | None) -> KeyFields:
    with suppress(DatabaseNotFoundError), connected(name, folder) as client:
        catalog = client.catalog()
        try:
            check_store_name(store, catalog)
        except ValueError as error:
            raise click.ClickException(str(error)) from None
        if store in catalog:
            own = catalog[store].key
            if asked is not None and _names(asked) != _names(own):
                raise click.ClickException(
                    f"store {store!r} has the key {own!r}, not {asked!r}; leave --key out"
                )
            return own
    return "id" if asked is None else asked


def _names(key: KeyFields) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


@commands.command()
@arguments.name
@arguments.any_store
@arguments.folder
def watch(name: str, store: str | None, folder: Path) -> None:
    """Print a JSON line for each committed change.

    It follows one store or all of them, even those made later, until Ctrl-C or until the database
    is upgraded or deleted.

    \b
    Examples:
      localsync watch shop
      localsync watch shop orders | jq .row
    """
    try:
        with suppress(KeyboardInterrupt, BrokenPipeError), connected(name, folder) as client:
            target = f"{name!r}" if store is None else f"the store {store!r} in {name!r}"
            absent = store is not None and store not in client.catalog()
            tell(f"Watching {target}{', which does not exist yet' * absent}. Ctrl-C stops.")
            for entries in client.follow(store):
                show_json_lines(map(stored.change_text, entries))
    except ConnectionClosedError as error:
        tell(f"Stopped: the connection to {name!r} was closed (reason: {error.reason}).")


@commands.command()
@arguments.name
@arguments.folder
@arguments.as_json
def check(name: str, folder: Path, as_json: bool) -> int:
    """Check the file, and every row in it.

    It runs SQLite's integrity check, and checks that each row decodes and holds the key that it is
    stored under. It changes nothing. The exit status is 1 if it finds a problem.

    \b
    Examples:
      localsync check shop
      localsync check shop --json
    """
    report = stored.Report()
    try:
        with connected(name, folder) as client:
            stored.check(client, report)
    except CorruptDatabaseError as error:
        report.add(stored.Problem(None, None, str(error)))
    if as_json:
        show_json(
            {
                "name": name,
                "ok": not report.found,
                "rows": report.rows,
                "problem_count": report.found,
                "problems": [problem.as_json() for problem in report.problems],
            }
        )
    else:
        for problem in report.problems:
            show(str(problem))
        verdict = counted(report.found, "problem") if report.found else "ok"
        cut = f"; the first {len(report.problems):,} are listed"
        cut *= report.found > len(report.problems)
        show(f"Checked {counted(report.rows, 'row')} in {name!r}: {verdict}{cut}.")
    return 1 if report.found else 0
