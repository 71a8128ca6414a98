"""On whose behalf a remote acts, and the settings of its transactions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import UUID

from psycopg.sql import SQL, Composable, Literal

from localsync._postgres.failures import LOCK_PATIENCE
from localsync._postgres.statements import checked_text, listed
from localsync._replication.remote import Review, checked_review

LONGEST_SCOPE = 255
"""In characters. The log keeps a few more, and no more, so that any value fits its index."""

ABANDONED = {
    # Let go of a machine that vanishes in a transaction, or while it is being sent rows.
    "idle_in_transaction_session_timeout": "25s",
    "tcp_user_timeout": "25s",
}
WAITING = ABANDONED | {"lock_timeout": f"{LOCK_PATIENCE}s"}
PLANNING = WAITING | {"jit": "off"}  # our estimates are large: compiling outlasts the query
READING = PLANNING | {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "1",
}
WRITING = {
    "lock_timeout": f"{LOCK_PATIENCE}s",
    "synchronous_commit": "off",  # a push ends with a commit that waits for all of them
    "client_min_messages": "error",  # a trigger's notices could fill the line to a vanished machine
}


@dataclass(frozen=True, kw_only=True)
class Access:
    scopes: Mapping[str, tuple[str, ...]] | None = None
    """The text of each scope's values, in order. None sees every scope."""
    settings: Mapping[str, str] = field(default_factory=dict)
    review: Review | None = None


def set_locally(*settings: Mapping[str, str]) -> Composable:
    """A list of calls that set these until the transaction ends. The later ones win."""
    return listed(
        SQL("set_config({}, {}, true)").format(Literal(name), Literal(value))
        for each in settings
        for name, value in each.items()
    )


def scoped_access(scopes: object, settings: object, review: Review | None) -> Access:
    """Check the arguments of `scoped`."""
    if not isinstance(scopes, Mapping):
        raise TypeError(f"scopes must be a mapping such as {{'shop': 7}}, not {scopes!r}")
    return Access(
        scopes={
            checked_text(name, "a scope's name"): _scope_values(name, values)
            for name, values in scopes.items()
        },
        settings=_checked_settings({} if settings is None else settings),
        review=checked_review(review),
    )


def _scope_values(name: str, values: object) -> tuple[str, ...]:
    several = values if isinstance(values, list | tuple | set | frozenset) else [values]
    return tuple(sorted({_scope_text(name, value) for value in several}))


def _scope_text(name: str, value: object) -> str:
    what = f"the value of the scope {name!r}"
    if isinstance(value, int) and not isinstance(value, bool):
        value = int.__repr__(value)
    elif isinstance(value, UUID):
        value = UUID.__str__(value)
    elif not isinstance(value, str):
        raise TypeError(f"{what} must be an int, a str, a UUID or a list of them, not {value!r}")
    text = checked_text(value, what)
    if len(text) > LONGEST_SCOPE:
        raise ValueError(f"{what} is longer than the limit of {LONGEST_SCOPE} characters")
    return text


def _checked_settings(settings: object) -> dict[str, str]:
    if not isinstance(settings, Mapping):
        raise TypeError(f"settings must be a mapping of str to str, not {type(settings).__name__}")
    return {
        checked_text(name, "a setting's name"): checked_text(value, f"the setting {name!r}")
        for name, value in settings.items()
    }
