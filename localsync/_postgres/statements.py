"""The statements in `sql/`, and ways to put names and values in them as data.

`$1` in a file is a parameter. `{name}` is filled in here, with something that is quoted already.
"""

import hashlib
import pkgutil
from collections.abc import Iterable

from psycopg.sql import SQL, Composable, Composed


def statement(name: str) -> SQL:
    """It reads a file, by the package's own loader. So call it only on import."""
    text = pkgutil.get_data(__package__, f"sql/{name}.sql")
    if text is None:
        raise ImportError(f"this installation of localsync cannot read its file {name}.sql")
    return SQL(text.decode())


def listed(parts: Iterable[Composable]) -> Composed:
    return SQL(", ").join(parts)


def all_of(conditions: Iterable[Composable]) -> Composed:
    return SQL(" AND ").join(conditions)


def quoted(text: str) -> Composable:
    """A string constant with no escapes, for code and for what is large.

    Where the usual tag would end it early, the tag is the text's hash, which no text can hold.
    """
    tag = "$text"
    if tag in text:
        tag = "$h" + hashlib.sha256(text.encode()).hexdigest()[:32]
    return SQL(f"{tag}${text}{tag}$")


def as_block(code: Composable) -> Composed:
    """The statement that runs some PL/pgSQL."""
    return SQL("DO {}").format(quoted(code.as_string()))


def is_sendable(text: str) -> bool:
    """PostgreSQL's text has no NUL and no lone surrogate."""
    if "\0" in text:
        return False
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def checked_text(value: object, what: str) -> str:
    """Check an argument that will be sent as text."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if not is_sendable(value):
        raise ValueError(f"{what} must have no NUL and no lone surrogate")
    return str.__str__(value)
