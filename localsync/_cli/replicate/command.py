"""Its arguments, and each way in which it can end."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import click
from click.core import ParameterSource

from localsync._cli import arguments, remotes
from localsync._cli.client import PATIENCE
from localsync._cli.remotes import Server, Url
from localsync._cli.replicate import options
from localsync._cli.replicate.plan import Plan, look_at, make_plan
from localsync._cli.replicate.reporting import reporting
from localsync._cli.replicate.session import Session
from localsync._cli.terminal import counted, show, tell
from localsync._errors import ConnectionClosedError

T = TypeVar("T")

_INTERRUPTED = (KeyboardInterrupt, asyncio.CancelledError)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Once they are parsed, nothing tells which word followed which."""
        options.refuse_split_headers(args, ctx)
        return super().parse_args(ctx, args)


@click.command(cls=_Command)
@arguments.name
@remotes.url
@click.argument("stores", metavar="STORE...", nargs=-1, required=True, callback=options.stores)
@arguments.folder
@click.option(
    "--scope",
    "scopes",
    metavar="NAME=VALUE",
    multiple=True,
    callback=options.scopes,
    help="PostgreSQL: only the rows of this scope. Repeat it for more values, or more scopes.",
)
@click.option(
    "--key",
    "keys",
    metavar="STORE=FIELD",
    multiple=True,
    help="The key of a new store; repeat it for a key of several fields. Default: the table's "
    "primary key, or id over HTTP.",
)
@click.option(
    "--merge",
    "merges",
    metavar="STORE.FIELD=add",
    multiple=True,
    help="A field whose racing changes add up, or with =last, where the last wins. Those given "
    "replace the remembered ones of the stores named; `none` forgets them.",
)
@click.option(
    "--identity",
    metavar="TEXT",
    callback=options.identity,
    help="The user. The database remembers the first, and refuses another.",
)
@click.option(
    "--header",
    "headers",
    metavar="TEXT",
    multiple=True,
    callback=options.headers,
    help="HTTP: a header for each request, as 'Name: value'.",
)
@click.option("--once", is_flag=True, help="Send what is unsent, fetch what is new, and end.")
@arguments.timeout_option(60, "How long --once may take.")
def replicate(
    name: str,
    url: Url,
    stores: list[str],
    folder: Path,
    scopes: dict[str, list[str]],
    keys: tuple[str, ...],
    merges: tuple[str, ...],
    identity: str | None,
    headers: dict[str, str],
    once: bool,
    timeout: float,
) -> None:
    """Replicate stores through a server, until Ctrl-C or just once.

    URL is PostgreSQL's address or a gateway's, and `-` stands for $LOCALSYNC_REMOTE. The database
    and its stores are made if need be, once the server has accepted them. A store then stays
    replicated, and any rows that it held are sent as inserts.

    \b
    Examples:
      localsync replicate till postgresql:///shop products sales --scope shop=7
      localsync replicate till - products --merge products.stock=add --once
      localsync replicate till https://example.com/sync sales --header "Authorization: Bearer $T"
    """
    timeout_source = click.get_current_context().get_parameter_source("timeout")
    if not once and timeout_source is not ParameterSource.DEFAULT:
        raise click.UsageError("--timeout needs --once; without that, it runs until Ctrl-C")
    asked = dict.fromkeys(stores) | options.keys(keys, stores)
    merge = options.merges(merges, stores)
    server = remotes.server_at(url, scopes, headers)

    local = look_at(name, folder, min(timeout, PATIENCE))
    plan = make_plan(name, folder, local, asked, merge, identity, list(scopes))
    try:
        if once:
            _sync_once(plan, server, timeout)
        else:
            _run_until_stopped(plan, server)
    except ConnectionClosedError as error:
        raise click.ClickException(
            f"replication stopped: the connection to {name!r} was closed (reason: {error.reason})"
        ) from None


def _sync_once(plan: Plan, server: Server, timeout: float) -> None:
    with reporting() as reporter:
        session = Session(plan, server, reporter)
        try:
            status = _run(lambda: session.sync_once(timeout))
        except _INTERRUPTED:
            raise click.ClickException(f"interrupted; {session.what_is_left()}") from None
    show(f"Synced {plan.name!r}.")
    if status.rejected:
        tell(
            f"localsync: {plan.name!r} holds {counted(status.rejected, 'rejected write')}; "
            "see `localsync status`"
        )


def _run_until_stopped(plan: Plan, server: Server) -> None:
    with reporting() as reporter:
        session = Session(plan, server, reporter)
        try:
            _run(session.run_until_closed)
        except _INTERRUPTED:
            reporter.say(f"Stopped; {session.what_is_left()}.")


def _run(work: Callable[[], Awaitable[T]]) -> T:
    """SIGTERM, by which a service manager stops a program, cancels it as Ctrl-C does."""

    async def main() -> T:
        task = asyncio.current_task()
        assert task is not None
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await work()

    return asyncio.run(main())
