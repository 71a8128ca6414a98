"""All that the commands print or ask. Results go to stdout, and talk about them to stderr.

Names and rows are other people's text, so nothing in them that a terminal obeys is written raw.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

import click

from localsync._cli.secrecy import without_secrets

# What JSON may leave raw in a string: DEL, C1 controls, line separators and direction overrides.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return "".join(map(_printable_char, text))


def _printable_char(char: str) -> str:
    if char.isprintable():
        return char
    return repr(char)[1:-1]  # Python's escape, without the quotes


def _safe(line: str) -> str:
    return printable(without_secrets(line, sys.argv[1:]))


def show(line: str) -> None:
    with _writing():
        click.echo(_safe(line))


def tell(line: str) -> None:
    click.echo(_safe(line), err=True)


def show_table(rows: Sequence[Sequence[object]]) -> None:
    for line in table_lines(rows):
        show(line)


def table_lines(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join(padded).rstrip()


def show_script(text: str) -> None:
    """Lines for another program, which needs them exactly, in UTF-8 whatever the locale."""
    if is_terminal(sys.stdout):
        text = "\n".join(map(printable, text.split("\n")))
    with _writing():
        click.echo(text.encode())


def show_json(value: object) -> None:
    with _writing():
        click.echo(json.dumps(value, indent=2, default=os.fspath))


def show_json_lines(values: Iterable[bytes]) -> None:
    """Write valid JSON texts, one to a line, as UTF-8 whatever the locale."""
    # In valid JSON a raw line break or tab can only be spacing.
    lines = [value.translate(None, b"\n\r\t") + b"\n" for value in values]
    text = _CONTROLS.sub(_json_escape, b"".join(lines).decode())
    with _writing():
        click.echo(text.encode(), nl=False)


def _json_escape(control: re.Match[str]) -> str:
    return f"\\u{ord(control[0]):04x}"


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError:
        # Python flushes stdout once more on its way out, and would report the same failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def confirm(action: str) -> None:
    if not is_terminal(sys.stdin):
        raise click.UsageError(f"there is no terminal to ask on; pass --yes to {action}")
    click.confirm(_safe(f"Really {action}?"), abort=True, err=True)


@contextmanager
def progress(label: str, total: int, *, wanted: bool) -> Iterator[Callable[[int], None]]:
    """A bar, if there is a terminal to see it on. It gives the function that advances it."""
    shown = wanted and is_terminal(sys.stderr)
    with click.progressbar(
        length=total,
        label=printable(label),
        file=sys.stderr,
        hidden=not shown,
        update_min_steps=max(1, total // 200),
    ) as bar:
        yield bar.update
        bar.update(total)


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def byte_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1000:.1f} kB"


class Warnings(logging.Handler):
    """Prints what the library logs, as single lines."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(f"localsync: {record.getMessage()}")
