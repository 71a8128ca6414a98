"""Replicating a database through a server: the records, and a server in memory for tests."""

from localsync._api.replication import Replication
from localsync._replication.memory import MemoryRemote
from localsync._replication.remote import Page, Pull, Remote
from localsync._replication.status import ReplicationStatus
from localsync._storage.replicated.rejections import Rejection
from localsync._values.mutations import Mutation, Patch, Refusal

__all__ = [
    "MemoryRemote",
    "Mutation",
    "Page",
    "Patch",
    "Pull",
    "Refusal",
    "Rejection",
    "Remote",
    "Replication",
    "ReplicationStatus",
]

# Reprs and tracebacks show the name that users import, and not the private module's.
for _name in __all__:
    globals()[_name].__module__ = __name__
