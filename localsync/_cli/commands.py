"""The list of commands.

A command's docstring is its help, and it returns its exit status, or None for 0.
"""

import click

from localsync._cli import backups, inspecting, postgres, removing, status, transfer
from localsync._cli.replicate.command import replicate

_COMMANDS = [
    inspecting.list_,
    inspecting.info,
    inspecting.check,
    inspecting.watch,
    transfer.export,
    transfer.import_,
    backups.backup,
    backups.restore,
    removing.clear,
    removing.delete,
    replicate,
    status.status,
    postgres.postgres,
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
def commands() -> None:
    """Inspect and manage localsync databases. Running programs see what it does at once.

    \b
    Examples:
      localsync list
      localsync export shop orders > orders.jsonl
      localsync import shop orders orders.jsonl
      localsync delete shop --dir ./data
      localsync replicate till postgresql:///shop products sales

    Exit status: 0 done, 1 failed, 2 bad usage, 3 timed out while blocked.
    """
