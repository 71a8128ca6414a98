"""Threads, and waiting for them in a way that fails a test and does not hang it."""

import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

PATIENCE = 10


class Undo(Exception):
    """What a test raises to give a transaction up."""


def started(function, *args, **options):
    """The future of a call on a thread of its own."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def elsewhere(function, *args, **options):
    """The result of a call on another thread."""
    return started(function, *args, **options).result(PATIENCE)


def outcome(function, *args, **options):
    """What a call gives, or the error that it raises."""
    try:
        return function(*args, **options)
    except Exception as error:
        return error


def until(condition):
    """For what has no event to wait on, such as a lock file."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came to be so"
        time.sleep(0.002)


@contextmanager
def transaction_elsewhere(db, first, last=lambda: None):
    """Another thread is in a transaction, between those two calls, for as long as the block."""
    begun, may_end = threading.Event(), threading.Event()

    def run():
        try:
            with db.transaction():
                first()
                begun.set()
                may_end.wait()
                last()
        finally:
            begun.set()

    ended = started(run)
    try:
        assert begun.wait(PATIENCE)
        yield
    finally:
        may_end.set()
        ended.result(PATIENCE)


def increment(row):
    row["n"] += 1
