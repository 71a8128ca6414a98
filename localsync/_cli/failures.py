"""Failures as the commands report them."""

import click

# The library's advice names its functions and arguments. Ours names commands and options.
_TERMS = {
    "run install()": "run `localsync postgres install`",
    "give Table(name, schema=...)": "give --schema",
    "another `store`": "another store, with Table(store=...) in Python",
    "which `writable` names": "which --writable names",
    "kept in rejections()": "kept for `localsync status`",
    "this remote has no value for it": "no value is given for it",
    "the store needs those key fields, in that order": (
        "the store needs those key fields, in that order, which --key gives to a new one"
    ),
    "conninfo must": "the address must",
}


class TimedOut(click.ClickException):
    """A wait passed its limit, which has an exit status of its own."""


def in_our_terms(message: str) -> str:
    for theirs, ours in _TERMS.items():
        message = message.replace(theirs, ours)
    return message
