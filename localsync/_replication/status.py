"""What a program is told of how replication is going."""

from dataclasses import dataclass
from datetime import UTC, datetime

from localsync._storage.replicated.summary import Condition, State, Summary

_STOPPED = Condition("stopped")


@dataclass(frozen=True, kw_only=True)
class ReplicationStatus:
    """How replication stands, the same in every process of a machine.

    Attributes:
        state: "connecting" until the remote first answers or fails; "online"; "offline" while it
            fails; "blocked" while it says that someone must mend something; or "stopped".
        loaded: Whether every store has had its first load, in this run or an earlier one.
        unsent: How many writes have no outcome here yet.
        rejected: How many rejections are kept.
        synced_at: When a pull last ended, or None. While nothing changes, it moves once a minute.
        error: Why it is offline or blocked, or None. Passwords and tokens are left out.
    """

    state: State
    loaded: bool
    unsent: int
    rejected: int
    synced_at: datetime | None
    error: str | None


def status_of(summary: Summary, *, is_running: bool) -> ReplicationStatus:
    """The stored condition is the last leader's, and says nothing once there is none."""
    condition = summary.condition if is_running else _STOPPED
    synced_at = summary.synced_at
    return ReplicationStatus(
        state=condition.state,
        loaded=summary.has_first_load,
        unsent=summary.unsent,
        rejected=summary.rejected,
        synced_at=None if synced_at is None else datetime.fromtimestamp(synced_at, UTC),
        error=condition.error,
    )
