"""What is to be replicated: the command line, held against what the database is already."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from localsync._cli.client import connected
from localsync._cli.transfer import known_key
from localsync._errors import DatabaseNotFoundError
from localsync._storage.layout import Catalog
from localsync._storage.replicated import membership, summary
from localsync._storage.replicated.summary import Summary
from localsync._values.codec import encode
from localsync._values.keys import KeyFields, key_names


@dataclass(frozen=True)
class Local:
    """The database, as the command found it."""

    exists: bool
    catalog: Catalog
    replication: Summary | None = None
    has_leader: bool = False
    version: int = 0


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    folder: Path
    local: Local
    keys: Mapping[str, KeyFields | None]
    """Of each store named, in order. None for a new one that was given no key."""
    merges: Mapping[str, Mapping[str, str]] | None
    identity: str | None
    scope_names: Sequence[str]

    @property
    def replicated(self) -> Sequence[str]:
        """The stores that are so already, named or not."""
        return [] if self.local.replication is None else list(self.local.replication.merges)

    @property
    def added(self) -> Sequence[str]:
        return [store for store in self.keys if store not in self.replicated]

    @property
    def stores(self) -> Sequence[str]:
        return [*self.replicated, *self.added]

    @property
    def dropped_merges(self) -> Sequence[str]:
        """The remembered ones that `merges` does not repeat, as --merge takes them."""
        if self.merges is None or self.local.replication is None:
            return []
        return [
            f"{store}.{field}={mode}"
            for store in self.keys
            for field, mode in self.local.replication.merges.get(store, {}).items()
            if self.merges.get(store, {}).get(field) != mode
        ]

    def check_merges(self, keys: Mapping[str, KeyFields | None]) -> None:
        for store, merge in (self.merges or {}).items():
            for field in key_names(keys[store] or ()):
                if field in merge:
                    raise click.ClickException(
                        f"{field!r} is a key field of {store!r}, so --merge cannot name it"
                    )


def look_at(name: str, folder: Path, patience: float) -> Local:
    """It makes nothing."""
    try:
        with connected(name, folder, timeout=patience) as client:
            replication = client.read(summary.read_if_any)
            return Local(True, client.catalog(), replication, client.has_leader(), client.version)
    except DatabaseNotFoundError:
        return Local(False, {})


def make_plan(
    name: str,
    folder: Path,
    local: Local,
    asked: Mapping[str, KeyFields | None],
    merges: Mapping[str, Mapping[str, str]] | None,
    identity: str | None,
    scope_names: Sequence[str],
) -> Plan:
    """It refuses what the database contradicts, before any server hears of it."""
    if local.replication is not None and identity is not None:
        try:
            membership.check_identity(local.replication, encode(identity))
        except ValueError as error:
            raise click.ClickException(str(error)) from None
    keys = {store: known_key(store, local.catalog, key) for store, key in asked.items()}
    plan = Plan(
        name=name,
        folder=folder,
        local=local,
        keys=keys,
        merges=merges,
        identity=identity,
        scope_names=scope_names,
    )
    plan.check_merges(keys)
    return plan
