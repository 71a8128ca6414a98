"""Keeping credentials out of messages, which quote whatever argument is out of its place."""

import re
from collections.abc import Sequence

_HIDDEN = "***"
_CREDENTIALS = re.compile(
    r"://"  # an address
    r"|\S:\S*@"  # the user and password of one that is mistyped
    r"|password\s*="  # one of libpq's settings
    r"|^(?:[\w-]*(?:authorization|cookie|api-?key|token|secret)|x-)[\w-]*\s*:",  # a header
    re.IGNORECASE,
)


def may_be_secret(argument: str) -> bool:
    return _CREDENTIALS.search(argument) is not None


def refuse_secret(name: str) -> None:
    """A name is printed, and sent to servers, so a stray address or header must not become one."""
    if may_be_secret(name):
        raise ValueError(
            "one of the names looks like an address, a password or a header; check the order of "
            "the arguments, and their quotes"
        )


def without_secrets(message: str, arguments: Sequence[str]) -> str:
    secrets = set()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, _, value = argument.partition("=")
        if option.startswith("--"):
            before, argument = option, value
        if may_be_secret(argument) or (before == "--header" and ":" in argument[1:]):
            secrets |= {argument, repr(argument)[1:-1]}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, _HIDDEN)
    return message
