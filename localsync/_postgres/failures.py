"""Which of the driver's errors pass by themselves, and which need someone to mend something."""

import re

import psycopg

from localsync._errors import RemoteBlockedError
from localsync._replication.remote import TurnedAway

LOCK_PATIENCE = 10.0
"""The seconds for which a statement waits for a lock, before that counts as blocked."""

ROLLED_BACK = "40"
"""The class of deadlocks and serialization failures, which are tried again."""

_PASSING = (
    "08",  # the connection
    "25P03",  # idle for too long in a transaction
    ROLLED_BACK,
    "53",  # out of disk, memory or connections
    "57",  # cancelled, or shutting down
    "58",  # I/O
)

# A failure to connect has no SQLSTATE. A server that speaks another language counts as offline,
# which is retried just the same.
_TURNED_AWAY = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied"
    "|not permitted to log in|no such (user|database)|hot standby|read-only|certificate"
    "|does not support SSL|invalid .* value"
)


def will_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return not _TURNED_AWAY.search(str(error))
    return error.sqlstate.startswith(_PASSING)


def describe(error: psycopg.Error, longest: int | None = None) -> str:
    """On one line, and without the detail, which may quote other rows."""
    text = error.diag.message_primary or str(error)
    if longest is not None and len(text) > longest:
        text = f"{text[: longest // 2]} ... {text[-longest // 2 :]}"
    text = " ".join(text.split())
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return f"another transaction has held a lock for over {LOCK_PATIENCE:g} seconds ({text})"
    return text


def failure_type(error: psycopg.Error) -> type[Exception]:
    if will_pass(error):
        return ConnectionError
    return TurnedAway if error.sqlstate is None else RemoteBlockedError
