"""The commands that look at databases: `list`, `info`, `check` and `watch`."""

import asyncio
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from localsync._api.admin import list_databases
from localsync._cli import arguments, stored
from localsync._cli.client import Client, connected
from localsync._cli.terminal import (
    byte_size,
    counted,
    show,
    show_json,
    show_json_lines,
    show_table,
    tell,
)
from localsync._errors import ConnectionClosedError, CorruptDatabaseError
from localsync._names.info import DatabaseInfo
from localsync._storage.replicated import summary
from localsync._values.keys import KeyFields, key_names


@click.command("list")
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
        show_json([asdict(db) for db in found])
    elif not found:
        tell(f"There are no databases in {folder}.")
    else:
        _show_databases(found)


def _show_databases(databases: list[DatabaseInfo]) -> None:
    table: list[tuple[object, ...]] = [("NAME", "VERSION", "SIZE", "STORES", "ROWS")]
    for db in databases:
        rows = sum(db.stores.values())
        table.append((db.name, db.version, byte_size(db.size), len(db.stores), f"{rows:,}"))
    show_table(table)


@click.command()
@arguments.name
@arguments.folder
@arguments.as_json
def info(name: str, folder: Path, as_json: bool) -> None:
    """Show a database's size, stores, users and unsent writes.

    \b
    Examples:
      localsync info shop
      localsync info shop --json
    """
    with connected(name, folder) as client:
        db = client.info()
        keys = {store: definition.key for store, definition in client.catalog().items()}
        pids = [pid for pid in client.pids() if pid != os.getpid()]
        replication = client.read(summary.read_if_any)
    if as_json:
        fields = {**asdict(db), "keys": keys, "pids": pids}
        if replication is not None:
            fields["unsent"] = replication.unsent
        show_json(fields)
        return
    facts = [
        ("name", db.name),
        ("path", db.path),
        ("version", db.version),
        ("size", byte_size(db.size)),
        ("connected pids", ", ".join(map(str, pids)) or "none"),
    ]
    if replication is not None:
        facts.append(("unsent writes", f"{replication.unsent:,}"))
    show_table(facts)
    show("")
    _show_stores(db.stores, keys)


def _show_stores(counts: dict[str, int], keys: dict[str, KeyFields]) -> None:
    if not counts:
        show("It has no stores.")
        return
    table = [("STORE", "KEY", "ROWS")]
    for store, count in counts.items():
        key = keys.get(store, ())  # a store made just now can be counted before its key is known
        table.append((store, ", ".join(key_names(key)), f"{count:,}"))
    show_table(table)


@click.command()
@arguments.name
@arguments.folder
@arguments.as_json
@click.option("--repair", is_flag=True, help="First mend missing triggers and stale indexes.")
def check(name: str, folder: Path, as_json: bool, repair: bool) -> int:
    """Check the file, and every row in it.

    It runs SQLite's integrity check, and checks that no trigger is missing, and that each row
    decodes and holds the key that it is stored under. It changes nothing unless given --repair,
    and never a row. The exit status is 1 if a problem remains.

    \b
    Examples:
      localsync check shop
      localsync check shop --repair --json
    """
    report = stored.Report()
    try:
        if repair:  # on a connection of its own, since each reads one snapshot
            with connected(name, folder) as client:
                report.repaired = stored.mend(client)
        with connected(name, folder) as client:
            stored.check(client, report)
    except CorruptDatabaseError as error:
        report.add(stored.Problem(None, None, str(error)))
    if as_json:
        fields = {
            "name": name,
            "ok": not report.found,
            "rows": report.rows,
            "problem_count": report.found,
            "problems": [problem.as_json() for problem in report.problems],
        }
        if repair:
            fields["repaired"] = [problem.as_json() for problem in report.repaired]
        show_json(fields)
    else:
        _show_report(name, report)
    return 1 if report.found else 0


def _show_report(name: str, report: stored.Report) -> None:
    for problem in report.repaired:
        show(f"Repaired: {problem}")
    for problem in report.problems:
        show(str(problem))
    mendable = sum(problem.remedy is not None for problem in report.problems)
    if mendable:
        show(f"`localsync check --repair` can mend {counted(mendable, 'problem')}.")
    verdict = counted(report.found, "problem") if report.found else "ok"
    if report.found > len(report.problems):
        verdict += f"; the first {len(report.problems):,} are listed"
    show(f"Checked {counted(report.rows, 'row')} in {name!r}: {verdict}.")


@click.command()
@arguments.name
@arguments.any_store
@arguments.folder
def watch(name: str, store: str | None, folder: Path) -> None:
    """Print a JSON line for each committed change.

    It follows one store or all of them, even those made later, until Ctrl-C or until the database
    is upgraded, deleted or restored.

    \b
    Examples:
      localsync watch shop
      localsync watch shop orders | jq .row
    """
    try:
        with suppress(KeyboardInterrupt, BrokenPipeError), connected(name, folder) as client:
            tell(f"Watching {_watched(client, name, store)}. Ctrl-C stops.")
            for entries in client.follow(store):
                show_json_lines(map(stored.change_text, entries))
    except ConnectionClosedError as error:
        tell(f"Stopped: the connection to {name!r} was closed (reason: {error.reason}).")


def _watched(client: Client, name: str, store: str | None) -> str:
    if store is None:
        return repr(name)
    if store in client.catalog():
        return f"the store {store!r} in {name!r}"
    return f"the store {store!r} in {name!r}, which does not exist yet"
