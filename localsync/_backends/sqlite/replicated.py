"""What a connection knows of its file's replication, as of its cursor."""

from collections.abc import Mapping

from localsync._state.collection import CollectionState
from localsync._state.dispatch import Listeners
from localsync._storage.replicated.summary import Summary


class KnownReplication:
    def __init__(self, summary: Summary | None, collections: Mapping[str, CollectionState]) -> None:
        self.summary = summary
        """None if the file is not replicated."""
        self.listeners: Listeners[Summary | None] = Listeners()
        """They hear each new one, once the rows that go with it are published."""
        self._collections = collections

    def adopt(self, summary: Summary | None) -> None:
        """Inside the event that moves the cursor."""
        if summary != self.summary:
            self.summary = summary
            for state in self._collections.values():
                self.mark(state)
            self.listeners.post(summary)

    def includes(self, store: str) -> bool:
        return self.summary is not None and store in self.summary.merges

    def mark(self, state: CollectionState) -> None:
        """Tell a collection whether its store is replicated."""
        state.codec.is_replicated = self.includes(state.name)
        state.replication = self.summary if state.codec.is_replicated else None
