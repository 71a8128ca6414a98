"""What `replicate` says on stderr while it runs.

It is all written from one other thread, the library's warnings too. A stopped terminal or a full
pipe then holds up neither replication, nor a delete that waits for this connection.
"""

import logging
import math
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import click

from localsync._cli.failures import in_our_terms
from localsync._cli.terminal import counted, is_terminal, tell
from localsync._log import log
from localsync._storage.replicated.summary import Condition

_LOG_INTERVAL = 10.0  # seconds between lines of progress, where they cannot overwrite each other
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def reporting() -> Iterator["Reporter"]:
    with ThreadPoolExecutor(max_workers=1) as printer:
        reporter = Reporter(printer)
        log.addFilter(reporter)
        try:
            yield reporter
        finally:
            log.removeFilter(reporter)
            reporter.end_progress()


class Reporter:
    def __init__(self, printer: ThreadPoolExecutor) -> None:
        self.problem: str | None = None
        """Why replication is blocked or offline, while it is."""
        self._printer = printer
        self._is_on_terminal = is_terminal(sys.stderr)
        self._last_warning: str | None = None
        self._has_open_line = False
        self._progress_logged_at = -math.inf

    def say(self, line: str) -> None:
        self.end_progress()
        self._printer.submit(tell, line)

    def warn(self, message: str) -> None:
        """Not twice in a row: retries fail alike, and a leader logs what its status says too."""
        if message != self._last_warning:
            self._last_warning = message
            self.say(f"localsync: {in_our_terms(message)}")

    def filter(self, record: logging.LogRecord) -> bool:
        """As a filter of the library's log, it takes each record for itself."""
        self.warn(record.getMessage())
        return False

    def condition(self, now: Condition) -> None:
        if now.error is not None:
            self.problem = f"replication is {now.state}: {now.error}"
            self.warn(self.problem)
        elif now.state == "online" and self.problem is not None:
            self.problem = self._last_warning = None
            self.say("Online.")

    def progress(self, rows: int) -> None:
        """A count and not a bar, since no server tells how many rows are to come."""
        line = f"Loading: {counted(rows, 'row')} so far..."
        if self._is_on_terminal:
            self._has_open_line = True
            self._write(_ERASE_LINE + line)
        elif time.monotonic() - self._progress_logged_at >= _LOG_INTERVAL:
            self._progress_logged_at = time.monotonic()
            self.say(line)

    def end_progress(self) -> None:
        if self._has_open_line:
            self._has_open_line = False
            self._write(_ERASE_LINE)

    def _write(self, text: str) -> None:
        self._printer.submit(click.echo, text, nl=False, err=True)
