"""The command `status`: how replication stands, from the file and its locks alone."""

import sqlite3
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from localsync._cli import arguments
from localsync._cli.client import connected
from localsync._cli.failures import in_our_terms
from localsync._cli.stored import key_as_json, value_as_json
from localsync._cli.terminal import show, show_json, show_table
from localsync._replication.status import ReplicationStatus, status_of
from localsync._storage.replicated import rejections, summary
from localsync._storage.replicated.rejections import Rejection
from localsync._storage.replicated.summary import Summary
from localsync._storage.stores import damage
from localsync._values.limits import brief
from localsync._values.missing import MISSING
from localsync._values.mutations import Patch

_MOST_LISTED = 20


@click.command()
@arguments.name
@arguments.folder
@arguments.as_json
def status(name: str, folder: Path, as_json: bool) -> None:
    """Show how replication stands, and the rejected writes.

    It uses no network. The state is "stopped" while no process replicates.

    \b
    Examples:
      localsync status till
      localsync status till --json | jq .unsent
    """
    with connected(name, folder) as client:
        stored = client.read(summary.read_if_any)
        if stored is None:
            raise click.ClickException(
                f"database {name!r} does not replicate; `localsync replicate` starts that"
            )
        now = status_of(stored, is_running=client.has_leader())
        kept = client.read(_read_rejections, None if as_json else _MOST_LISTED)
    if as_json:
        synced_at = now.synced_at and now.synced_at.isoformat()
        listed = [_rejection_as_json(rejection) for rejection in kept]
        show_json({**asdict(now), "synced_at": synced_at, "rejections": listed})
        return
    _show_status(now, stored)
    if kept:
        show("")
        _show_rejections(kept, now.rejected)


def _read_rejections(sql: sqlite3.Connection, limit: int | None) -> list[Rejection]:
    try:
        return rejections.read_kept(sql, limit)
    except sqlite3.Error:
        raise
    except Exception as error:  # damage can make its readers raise anything
        raise damage("a rejection cannot be read") from error


def _show_status(now: ReplicationStatus, stored: Summary) -> None:
    facts: list[tuple[str, str]] = [("state", now.state)]
    if stored.condition.error is not None:
        label = "last error" if now.error is None else "error"  # a leader that has gone left it
        facts.append((label, in_our_terms(stored.condition.error)))
    facts += [
        ("loaded", "yes" if now.loaded else "no"),
        ("unsent", f"{now.unsent:,}"),
        ("rejected", f"{now.rejected:,}"),
        ("synced at", "never" if now.synced_at is None else _local_time(now.synced_at)),
        ("stores", ", ".join(stored.merges) or "none"),
    ]
    for store, merge in stored.merges.items():
        facts += [("merge", f"{store}.{field}={mode}") for field, mode in merge.items()]
    show_table(facts)


def _show_rejections(kept: list[Rejection], total: int) -> None:
    table = [("REJECTED AT", "WRITE", "CODE", "MESSAGE")]
    for rejection in kept:
        refusal = rejection.refusal
        table.append((_local_time(rejection.at), _write(rejection), refusal.code, refusal.message))
    show_table(table)
    if total > len(kept):
        show(f"These are the oldest {len(kept)} of {total:,}; --json lists them all.")


def _write(rejection: Rejection) -> str:
    """Its patch to the row at fault, or else its first."""
    patches, refusal = rejection.mutation.patches, rejection.refusal
    at_fault = [each for each in patches if (each.store, each.key) == (refusal.store, refusal.key)]
    patch = (at_fault or patches)[0]
    text = f"{patch.kind} {patch.store} {brief(patch.key)}"
    return text if len(patches) == 1 else f"{text}, and {len(patches) - 1:,} more"


def _local_time(moment: datetime) -> str:
    return moment.astimezone().isoformat(sep=" ", timespec="seconds")


def _rejection_as_json(rejection: Rejection) -> dict[str, Any]:
    """Field by field, so that the mutation's writer, which is a secret, stays out."""
    mutation, refusal = rejection.mutation, rejection.refusal
    return {
        "at": rejection.at.isoformat(),
        "refusal": {**asdict(refusal), "key": key_as_json(refusal.key)},
        "mutation": {
            "id": mutation.id,
            "at": mutation.at.isoformat(),
            "version": mutation.version,
            "meta": value_as_json(mutation.meta),
            "patches": [_patch_as_json(patch) for patch in mutation.patches],
        },
        "rows": {
            store: [value_as_json(row) for row in rows.values()]
            for store, rows in rejection.rows.items()
        },
    }


def _patch_as_json(patch: Patch) -> dict[str, Any]:
    given = {field: value for field, value in patch.set.items() if value is not MISSING}
    return {
        "store": patch.store,
        "key": key_as_json(patch.key),
        "kind": patch.kind,
        "set": value_as_json(given),
        "unset": [field for field in patch.set if field not in given],
        "add": value_as_json(dict(patch.add)),
    }
