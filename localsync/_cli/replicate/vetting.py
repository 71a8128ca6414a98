"""Asking the server about stores before they become replicated.

A store stays replicated for good, and one that the server does not know, or knows by another key,
blocks every pull of its database. So a mistyped name must be found while nothing is made yet.
"""

import asyncio
import itertools
from collections.abc import Callable

import click

from localsync._cli.arguments import key_from
from localsync._cli.remotes import InstalledTables, Server
from localsync._cli.replicate.advice import Adviser, unknown_merge_fields
from localsync._cli.replicate.plan import Plan
from localsync._errors import RemoteBlockedError
from localsync._replication.line import Failure
from localsync._replication.remote import Pull
from localsync._replication.schedule import backoff
from localsync._storage.replicated.summary import Condition
from localsync._values.keys import KeyFields


async def vetted_keys(
    plan: Plan, server: Server, adviser: Adviser, on_failure: Callable[[Condition], None]
) -> dict[str, KeyFields]:
    """The key of each store named. Like replication itself, it tries until the server agrees."""
    if not plan.added:
        return _keys(plan, {})
    failures = itertools.count(1)
    while True:
        try:
            return await _ask(plan, server, adviser)
        except click.ClickException:
            raise
        except Exception as error:
            on_failure(Failure(error).condition)
        await asyncio.sleep(backoff(next(failures)))


async def _ask(plan: Plan, server: Server, adviser: Adviser) -> dict[str, KeyFields]:
    tables: InstalledTables = {}
    if server.tables is not None:
        tables = await server.tables()
        _check_installed(plan, tables)
        _check_merge_fields(plan, tables)
        adviser.advise(tables)
    keys = _keys(plan, tables)
    added = {store: keys[store] for store in plan.added}
    await server.remote.pull(Pull(stores=added, version=plan.local.version))
    return keys


def _check_merge_fields(plan: Plan, tables: InstalledTables) -> None:
    problems = list(unknown_merge_fields(plan, tables))
    if problems:
        raise click.ClickException("; ".join([*problems, "nothing was changed"]))


def _check_installed(plan: Plan, tables: InstalledTables) -> None:
    for store in plan.added:
        if store not in tables:
            # With no quotes: `'sessions', ...` would pass for a secret, and be hidden.
            known = ", ".join(sorted(tables)) or "none"
            raise RemoteBlockedError(
                f"no table is installed for the store {store!r} (the server has {known}); "
                "check the name, or run `localsync postgres install`"
            )


def _keys(plan: Plan, tables: InstalledTables) -> dict[str, KeyFields]:
    """A new store that was given no key takes its table's, where that is known."""
    keys = {}
    for store, key in plan.keys.items():
        if key is None:
            fields = tables[store].key if store in tables else ("id",)
            key = key_from(fields)
        keys[store] = key
    return keys
