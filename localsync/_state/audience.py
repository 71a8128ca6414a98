"""Who is told when a collection changes."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from localsync._query.head import Head
from localsync._query.table import Delta
from localsync._state.dispatch import Listeners
from localsync._state.status import Status


class Search(Protocol):
    """A query that is reading an on-demand store, or is keeping what it read current."""

    head: Head

    def restart(self) -> None:
        """Any row may have changed."""


class Foreseeing(Protocol):
    """What makes a listener's changes, and can do so before they happen."""

    def foresee(self, delta: Delta) -> object:
        """Gives what it made."""

    def forget(self) -> None: ...


@dataclass(slots=True)
class Audience:
    listeners: Listeners[Delta | None] = field(default_factory=Listeners)
    """None is a reset."""
    committed_listeners: Listeners[Delta | None] = field(default_factory=Listeners)
    describers: set[Foreseeing] = field(default_factory=set)
    """One for each of those listeners that is called. A stream takes its time afterwards."""
    status_listeners: Listeners[Status] = field(default_factory=Listeners)
    end_listeners: Listeners[Exception | None] = field(default_factory=Listeners)
    """They hear, once no more changes can come, the error that streams should raise."""
    searches: dict[Search, None] = field(default_factory=dict)
    lagging: set[asyncio.Future[None]] = field(default_factory=set)
    """One for each live query on it that is reading storage again, and is behind until then."""

    @property
    def wants_every_row(self) -> bool:
        return bool(self.listeners or self.committed_listeners)
