"""The arguments and options that commands share, checked before anything is opened."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from localsync._names.name_lock import check_timeout
from localsync._names.paths import locate, resolve_directory
from localsync._storage.layout import check_store_name
from localsync._values.keys import KeyFields, key_fields

F = TypeVar("F", bound=Callable[..., Any])


def checked(convert: Callable[[Any], object]) -> Callable[[object, object, Any], object]:
    """A callback that makes a usage error of the library's refusal."""

    def callback(context: object, parameter: object, value: Any) -> object:
        try:
            return convert(value)
        except (ValueError, RuntimeError) as error:  # the second for `~` of an unknown user
            raise click.BadParameter(str(error).replace("directory=", "--dir")) from None

    return callback


@checked
def _database(name: str) -> str:
    return locate(name, ".").name


@checked
def _store(name: str | None) -> str | None:
    if name is not None:
        check_store_name(name, ())
    return name


@checked
def _folder(given: str | None) -> Path:
    if given == "":  # an unset shell variable must not aim a delete at the default folder
        raise ValueError("it is empty; name a folder, or leave the option out")
    return resolve_directory(given)


def key_from(names: Sequence[str]) -> KeyFields:
    """One field makes a plain key, and not a tuple of one."""
    return key_fields(names[0] if len(names) == 1 else names)


@checked
def _key(fields: tuple[str, ...]) -> KeyFields | None:
    return key_from(fields) if fields else None


@checked
def _timeout(seconds: float) -> float:
    check_timeout(seconds)
    return seconds


name = click.argument("name", callback=_database)
store = click.argument("store", callback=_store)
any_store = click.argument("store", required=False, callback=_store)
folder = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False),
    callback=_folder,
    help="The folder of databases. Default: $LOCALSYNC_DIR, then your data folder.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask. Needed with no terminal.")
key = click.option(
    "--key",
    metavar="FIELD",
    multiple=True,
    callback=_key,
    help="The key of a new store; repeat it for a key of several fields. Default: id.",
)


def timeout_option(default: float, meaning: str) -> Callable[[F], F]:
    return click.option(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=default,
        show_default=True,
        callback=_timeout,
        help=meaning,
    )


def timeout(command: F) -> F:
    return timeout_option(30, "How long to wait for connections to close.")(command)
