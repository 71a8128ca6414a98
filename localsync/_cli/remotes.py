"""The argument URL, and the remote that it names.

The drivers are extras, so each is imported only for an address of its kind, and before any event
loop runs. No message here quotes an address or a header, since either may hold a secret.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

import click

from localsync._cli.arguments import checked
from localsync._cli.failures import in_our_terms
from localsync._replication.remote import Remote

if TYPE_CHECKING:
    from localsync._postgres.admin import Admin
    from localsync._postgres.catalog import Entry, Relation

_VARIABLE = "LOCALSYNC_REMOTE"
_HTTP = re.compile("https?://", re.IGNORECASE)
_POSTGRES = re.compile(r"postgres(ql)?://|\s*[a-z_]+\s*=")


@dataclass(frozen=True)
class Url:
    kind: Literal["postgres", "http"]
    text: str = field(repr=False)


@dataclass(frozen=True)
class InstalledTable:
    key: tuple[str, ...]
    scope: str | None
    """The scope's name."""
    fields: Sequence[str] | None
    """The columns that machines see. None if the table is gone."""


InstalledTables: TypeAlias = Mapping[str, InstalledTable]
"""By store."""


@dataclass(frozen=True)
class Server:
    remote: Remote
    close: Callable[[], Awaitable[None]]
    tables: Callable[[], Awaitable[InstalledTables]] | None = None
    """Asks what is installed. A gateway does not tell."""


@checked
def _url(text: str) -> Url:
    what = "it"
    if text == "-":
        what, text = f"${_VARIABLE}", os.environ.get(_VARIABLE, "")
        if not text:
            raise ValueError(f"'-' stands for {what}, which is not set")
    if _HTTP.match(text):
        return Url("http", text)
    if _POSTGRES.match(text):
        return Url("postgres", text)
    raise ValueError(
        f"{what} must start with postgresql://, https:// or http://, or be PostgreSQL's settings, "
        "as in 'host=... dbname=...'"
    )


url = click.argument("url", callback=_url)


def admin_of(url: Url) -> "Admin":
    if url.kind != "postgres":
        raise click.UsageError("this needs the address of PostgreSQL itself, and not a gateway's")
    with _setting_up():
        import localsync.postgres  # noqa: F401  # for its error, which names the extra
        from localsync._postgres.admin import Admin

        return Admin(url.text)


def server_at(url: Url, scopes: Mapping[str, Sequence[str]], headers: Mapping[str, str]) -> Server:
    """It connects only when it is used."""
    if url.kind == "http":
        if scopes:
            raise click.UsageError("--scope is for PostgreSQL; a gateway chooses the scope itself")
        return _gateway(url, headers)
    if headers:
        raise click.UsageError("--header is for an HTTP address, and this one is PostgreSQL's")
    return _postgres(url, scopes)


def _gateway(url: Url, headers: Mapping[str, str]) -> Server:
    with _setting_up():
        from localsync.http import Http

        remote = Http(url.text, headers=dict(headers))
    return Server(remote, remote.close)


def _postgres(url: Url, scopes: Mapping[str, Sequence[str]]) -> Server:
    admin = admin_of(url)

    async def tables() -> InstalledTables:
        found = await admin.tables()
        return {entry.store: _installed_table(entry, relation) for entry, relation in found}

    with _setting_up():
        from localsync.postgres import Postgres

        server = Postgres(url.text)
        return Server(server.scoped(scopes) if scopes else server, server.close, tables)


def _installed_table(entry: "Entry", relation: "Relation | None") -> InstalledTable:
    if relation is None:
        return InstalledTable(entry.key, entry.scope_name, None)
    fields = [column.name for column in relation.columns if entry.shows(column.name)]
    return InstalledTable(entry.key, entry.scope_name, fields)


@contextmanager
def _setting_up() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise click.ClickException(str(error)) from None
    except ValueError as error:
        raise click.UsageError(in_our_terms(str(error))) from None
