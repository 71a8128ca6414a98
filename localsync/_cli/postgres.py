"""The commands that a backend's owner runs: `postgres install`, `uninstall` and `reset`."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from localsync._cli import arguments, remotes
from localsync._cli.arguments import F, checked
from localsync._cli.failures import TimedOut, in_our_terms
from localsync._cli.remotes import Url
from localsync._cli.secrecy import refuse_secret
from localsync._cli.terminal import (
    confirm,
    counted,
    show,
    show_script,
    show_table,
    table_lines,
    tell,
)
from localsync._errors import RemoteBlockedError

if TYPE_CHECKING:
    from localsync._postgres.catalog import Entry, Relation
    from localsync._postgres.install import Amendment, Script

T = TypeVar("T")

_DEFAULT = "default"
"""The value that undoes an option. SQL reserves the word, so hardly any column has that name."""

_HEADINGS = ("TABLE", "STORE", "KEY", "SCOPE", "PULL", "ALLOW", "COLUMNS", "WRITABLE")

# Every command takes it, so that a script can add it to each.
_unused_folder = click.option("--dir", hidden=True, expose_value=False)


@click.group()
def postgres() -> None:
    """Make PostgreSQL's tables ready to be replicated, or undo that.

    Run these as the tables' owner. URL is PostgreSQL's address, and `-` stands for
    $LOCALSYNC_REMOTE.

    \b
    Examples:
      localsync postgres install postgresql:///shop products sales
      localsync postgres reset postgresql:///shop
    """


@checked
def _tables(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        refuse_secret(name)
    return tuple(dict.fromkeys(names))


@checked
def _schema(name: str | None) -> str | None:
    refuse_secret(name or "")
    return name


@checked
def _joined(lists: tuple[str, ...]) -> str | None:
    """`--allow A --allow B` is `--allow A,B`."""
    for text in lists:
        refuse_secret(text)
    return ",".join(lists) if lists else None


@checked
def _only_scope(scopes: tuple[str, ...]) -> str | None:
    if len(scopes) > 1:
        raise ValueError("a table has only one scope")
    for text in scopes:
        refuse_secret(text)
    return scopes[0] if scopes else None


def _list_option(name: str, meaning: str) -> Callable[[F], F]:
    return click.option(name, metavar="A,B", multiple=True, callback=_joined, help=meaning)


@postgres.command()
@remotes.url
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True, callback=_tables)
@click.option(
    "--schema",
    metavar="S",
    callback=_schema,
    help="Where the tables are. Default: where each is installed, and otherwise the search path.",
)
@click.option(
    "--scope",
    metavar="[NAME=]COLUMN",
    multiple=True,
    callback=_only_scope,
    help="The column that says whose a row is, and the scope's name if that is another.",
)
@click.option("--no-pull", is_flag=True, help="Upload only: machines keep no rows that are sent.")
@_list_option("--allow", "Which of insert, update and delete machines may do.")
@_list_option("--columns", "The only columns that machines see, besides the key and the scope.")
@_list_option("--writable", "The only columns that machines set.")
@click.option("--sql", is_flag=True, help="Print the statements, and change nothing.")
@_unused_folder
def install(
    url: Url,
    tables: tuple[str, ...],
    schema: str | None,
    scope: str | None,
    no_pull: bool,
    sql: bool,
    **lists: str | None,
) -> None:
    """Make tables ready to be replicated, or change their options.

    The options apply to each table named. One that is not given keeps its installed value, and the
    value `default` undoes it. For a list, '' means none.

    \b
    Examples:
      localsync postgres install postgresql:///shop sales refunds --scope shop
      localsync postgres install - products --allow update --writable stock
      localsync postgres install - products --writable default
      localsync postgres install - sales --scope shop=shop_id --sql > migration.sql
    """
    options: dict[str, Any] = {
        option: _names(text) for option, text in lists.items() if text is not None
    }
    if scope is not None:
        options["scope"] = _scope(scope)
    if no_pull:
        options["pull"] = False
    admin = remotes.admin_of(url)
    amendments = _amendments(tables, schema, options)
    if sql:
        _show_script(_run(admin.statements(amendments)))
        return
    before = _run(admin.entries())
    installed = _run(admin.install(amendments))
    show(f"Installed {counted(len(tables), 'table')} in {admin.label}.")
    show_table(_options_table(installed))
    if any(entry.store not in before for entry in installed):
        _tell_of_lost_uploads(_run(admin.tables()))


def _names(text: str) -> list[str] | None:
    if text == _DEFAULT:
        return None
    return [name.strip() for name in text.split(",")] if text else []


def _scope(text: str) -> str | dict[str, str] | None:
    if text == _DEFAULT:
        return None
    name, is_named, column = text.partition("=")
    return {name: column} if is_named else text


def _amendments(
    tables: Sequence[str], schema: str | None, options: dict[str, Any]
) -> list["Amendment"]:
    from localsync._postgres.install import Amendment
    from localsync._postgres.table import Table

    try:
        for name in tables:
            Table(name, schema=schema, **options)  # only for its checks, which need no server
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return [Amendment(name, schema, options) for name in tables]


def _show_script(script: "Script") -> None:
    """Its options go to stderr too, since stdout is seldom read before it is run."""
    lines = [
        "These statements give each table all of these options, wherever they are run.",
        "They fail where that would change an option that the command line did not give.",
        *table_lines(_options_table(script.entries)),
    ]
    for line in lines:
        tell(line)
    show_script("".join(f"-- {line}\n" for line in lines) + "\n" + script.text)


def _tell_of_lost_uploads(tables: Iterable[tuple["Entry", "Relation | None"]]) -> None:
    """They have no trigger, by which any other table is known under a new name."""
    for entry, relation in tables:
        if relation is None and not entry.pull:
            tell(
                f"localsync: {entry.label} was installed for upload only, and is gone; if it was "
                "renamed, its options have not followed it, so give them again"
            )


def _options_table(entries: Iterable["Entry"]) -> list[Sequence[str]]:
    """With those that were kept. Each is spelled as its option takes it."""
    table: list[Sequence[str]] = [_HEADINGS]
    for entry in sorted(entries, key=lambda entry: entry.store):
        scope = entry.scope_column or _DEFAULT
        if entry.scope_name != entry.scope_column:
            scope = f"{entry.scope_name}={scope}"
        identity = (f"{entry.schema}.{entry.name}", entry.store, ",".join(entry.key))
        limits = (_listed(entry.allow), _listed(entry.columns), _listed(entry.writable))
        table.append((*identity, scope, "yes" if entry.pull else "no", *limits))
    return table


def _listed(names: Sequence[str] | None) -> str:
    if names is None:
        return _DEFAULT
    return ",".join(names) or "''"


@postgres.command()
@remotes.url
@arguments.yes
@_unused_folder
def uninstall(url: Url, yes: bool) -> None:
    """Remove localsync's triggers and its schema. Your rows stay.

    Every machine is then blocked. The server forgets which writes it has decided, so after another
    install, a machine that never had its answer has that write applied again.

    \b
    Examples:
      localsync postgres uninstall postgresql:///shop
      localsync postgres uninstall - --yes
    """
    admin = remotes.admin_of(url)
    if not yes:
        confirm(f"uninstall localsync from {admin.label}, which blocks every machine")
    tables = _run(admin.entries())
    _run(admin.uninstall())
    if tables:
        show(f"Uninstalled {counted(len(tables), 'table')} from {admin.label}.")
    else:
        show(f"No table is installed in {admin.label}.")


@postgres.command()
@remotes.url
@arguments.yes
@_unused_folder
def reset(url: Url, yes: bool) -> None:
    """Make every machine load afresh. Their unsent writes are kept.

    Run it after a change that fires no trigger, such as detaching a partition.

    \b
    Examples:
      localsync postgres reset postgresql:///shop
      localsync postgres reset - --yes
    """
    admin = remotes.admin_of(url)
    if not yes:
        confirm(f"make every machine of {admin.label} load afresh")
    _run(admin.reset())
    show(f"Every machine of {admin.label} will load afresh.")


def _run(call: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(call)
    except TimeoutError as error:
        raise TimedOut(str(error)) from None
    except (ValueError, ConnectionError, RemoteBlockedError) as error:
        raise click.ClickException(in_our_terms(str(error))) from None
