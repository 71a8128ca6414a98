"""An error's text, fit to be stored, logged and shown to whoever stands at the machine."""

import re
from collections.abc import Iterable

from localsync._errors import RemoteBlockedError

_LONGEST = 1000
_HIDDEN = "***"
_SECRET_NAME = r"pass(?:word|wd|phrase)|pwd|secret|token|api[-_]?key|auth|cookie|session|signature"
# Each hides too much rather than too little. What its group matches is kept.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://)(?:\S+|[^/\n]+)(?=@)",  # the user and password of an address
        r"(/[^\s?/]*\?)[^\s'\"]+",  # the query of one
        rf"""((?:{_SECRET_NAME})[\w-]*(?:["']?\s*[=:]|["'],)\s*).+""",  # the rest of that line
        r"""((?:\bbearer|["'](?:basic|token|apikey))\s+)\S+""",  # the value of a header
    )
]


def describe_safely(error: BaseException, secrets: Iterable[str]) -> str:
    """Our own remotes quote no credentials, but a user's may let through an address or a header."""
    try:
        text = str(error)
    except Exception:
        text = ""
    if not text or not isinstance(error, RemoteBlockedError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    for secret in set(secrets):
        text = text.replace(secret, _HIDDEN)
    text = text[: 4 * _LONGEST]  # which bounds the time, and leaves the part that is kept whole
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    one_line = " ".join(text.split())[:_LONGEST]
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in one_line)
