"""The command line. This file turns every way that a command can end into a line and a status."""

import io
import logging
import sys
from typing import NoReturn

import click

from localsync._cli.commands import commands
from localsync._cli.failures import TimedOut
from localsync._cli.terminal import Warnings, tell
from localsync._errors import LocalSyncError, LockTimeoutError

_FAILED = 1
_BAD_USAGE = 2
_TIMED_OUT = 3


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("localsync").addHandler(Warnings())
    try:
        sys.exit(commands.main(prog_name="localsync", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_BAD_USAGE)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "localsync"
        _fail(f"{error.format_message()} (see '{command} --help')", _BAD_USAGE)
    except TimedOut as error:
        _fail(error.format_message(), _TIMED_OUT)
    except click.ClickException as error:
        _fail(error.format_message(), _FAILED)
    except click.Abort:
        _fail("cancelled", _FAILED)
    except LockTimeoutError as error:
        _fail(str(error), _TIMED_OUT)
    except LocalSyncError as error:
        _fail(str(error), _FAILED)
    except OSError as error:
        _fail(f"cannot use {error.filename or 'stdin or stdout'}: {error.strerror}", _FAILED)


def _fail(message: str, status: int) -> NoReturn:
    tell(f"localsync: {message}")
    sys.exit(status)
