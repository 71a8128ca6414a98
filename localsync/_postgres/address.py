"""Where the server is, and keeping its password out of what we say."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from localsync._postgres.statements import checked_text

_DEFAULTS = {
    "fallback_application_name": "localsync",
    # Notice a dead line within a minute. The system's own setting is two hours.
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
}
_NAMES_A_DRIVER = re.compile(r"postgres(ql)?\+\w+://")
_AT_SIGN_IN_THE_PATH = re.compile(r"postgres(ql)?://[^/]*/[^?]*@")
_UNREADABLE = (
    "conninfo must be a URL such as 'postgresql://user:password@host/database', or settings such "
    "as 'host=... dbname=...'. In a URL, write the @ / % of a password as %40 %2F %25"
)


class Address:
    def __init__(self, conninfo: str) -> None:
        given = _parse(checked_text(conninfo, "conninfo"))
        if _NAMES_A_DRIVER.match(conninfo):
            raise ValueError("conninfo must be a URL that starts postgresql://, with no +driver")
        if given is None:
            raise ValueError(_UNREADABLE)
        self._options = _DEFAULTS | given | {"client_encoding": "UTF8"}

    def options(self) -> dict[str, Any]:
        """The arguments with which to connect."""
        return dict(self._options)

    def label(self) -> str:
        """Which database it is, as far as it says. The environment gives what it leaves out."""
        name, host = self._options.get("dbname"), self._options.get("host")
        label = f"the PostgreSQL database {name!r}" if name else "the default PostgreSQL database"
        return f"{label} on {host}" if host else label

    def without_secrets(self, message: str) -> str:
        for name in ("password", "sslpassword"):
            if self._options.get(name):
                message = message.replace(self._options[name], "***")
        return message


def _parse(conninfo: str) -> dict[str, str] | None:
    """None if it cannot be read. The parser's own error would quote it.

    A password with a bare @ or / is read as part of the host, the port or the database, which
    later errors name. So that counts as unreadable too.
    """
    try:
        options = {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
    except (psycopg.Error, UnicodeError):
        return None
    hosts = options.get("host", "").split(",")
    if any("@" in host[1:] and not host.startswith("/") for host in hosts):
        return None
    if _AT_SIGN_IN_THE_PATH.match(conninfo) or not re.fullmatch("[0-9,]*", options.get("port", "")):
        return None
    return options
