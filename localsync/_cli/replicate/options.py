"""What the options of `replicate` say, checked before anything is opened."""

import re
from collections.abc import Collection, Sequence

import click

from localsync._cli.arguments import checked, key_from
from localsync._cli.secrecy import refuse_secret
from localsync._storage.layout import check_store_name
from localsync._values.keys import KeyFields

_NO_MERGES = "none"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SCHEMES_ALONE = ("bearer", "basic")


@checked
def stores(names: tuple[str, ...]) -> list[str]:
    for name in names:
        refuse_secret(name)
        check_store_name(name, names)
    return list(dict.fromkeys(names))


@checked
def scopes(texts: tuple[str, ...]) -> dict[str, list[str]]:
    """The values stay text. The server reads each as its column's type."""
    found: dict[str, list[str]] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise ValueError(f"{text!r} must be NAME=VALUE, as in shop=7")
        found.setdefault(name, []).append(value)
    return found


@checked
def headers(texts: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition(":"))
        # An unset shell variable leaves the value empty, or a scheme with no token.
        if not _HEADER_NAME.fullmatch(name) or value.lower() in ("", *_SCHEMES_ALONE):
            raise ValueError(
                "it must be a name, a colon and a whole value, all in one pair of quotes"
            )
        if not (value.isascii() and value.isprintable()):
            raise ValueError("its value must be printable ASCII, on one line")
        if name.lower() in map(str.lower, found):
            raise ValueError("two headers have the same name; give their values in one")
        found[name] = value
    return found


def refuse_split_headers(words: Sequence[str], context: click.Context) -> None:
    """A shell splits a header that lacks its quotes, and its token would be taken for a store."""
    for before, word, after in zip(["", *words], words, words[1:], strict=False):
        is_header = before == "--header" or word.startswith("--header=")
        if is_header and _may_go_on(word) and not after.startswith("-"):
            raise click.UsageError(
                "the word after a --header may be the rest of it; put the whole header in one pair "
                "of quotes, after the stores",
                context,
            )


def _may_go_on(header: str) -> bool:
    name, _, value = header.partition(":")
    may_be_unquoted = " " not in header
    may_be_a_scheme_alone = name.lower().endswith("authorization") and len(value.split()) < 2
    return may_be_unquoted or may_be_a_scheme_alone


@checked
def identity(text: str | None) -> str | None:
    if text == "":  # an unset shell variable must not be remembered for good
        raise ValueError("it is empty; name the user, or leave the option out")
    return text


def keys(texts: Sequence[str], named: Collection[str]) -> dict[str, KeyFields]:
    found: dict[str, list[str]] = {}
    for text in texts:
        store, fields = _split_store(text, "=", named, "--key", "STORE=FIELD")
        found.setdefault(store, []).extend(fields.split(","))
    try:
        return {store: _key(fields) for store, fields in found.items()}
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--key'") from None


def _key(fields: list[str]) -> KeyFields:
    if "" in fields:
        raise ValueError("a key field's name is empty")
    return key_from(fields)


def merges(texts: Sequence[str], named: Collection[str]) -> dict[str, dict[str, str]] | None:
    """None keeps those that the database remembers."""
    if not texts:
        return None
    found: dict[str, dict[str, str]] = {}
    if list(texts) == [_NO_MERGES]:
        return found
    for text in texts:
        store, rest = _split_store(text, ".", named, "--merge", "STORE.FIELD=add")
        field, _, mode = rest.rpartition("=")
        if not field or mode not in ("add", "last"):
            problem = f"{text!r} must be STORE.FIELD=add or STORE.FIELD=last"
            raise click.BadParameter(problem, param_hint="'--merge'")
        found.setdefault(store, {})[field] = mode
    return found


def _split_store(
    text: str, separator: str, named: Collection[str], option: str, form: str
) -> tuple[str, str]:
    """A store's name may hold the separator too, so it is looked for among those named."""
    for store in sorted(named, key=len, reverse=True):
        if text.startswith(store + separator):
            return store, text.removeprefix(store + separator)
    problem = f"{text!r} must be {form}, for one of the stores named: {', '.join(map(repr, named))}"
    raise click.BadParameter(problem, param_hint=f"'{option}'")
