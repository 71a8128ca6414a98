"""One file that every process appends to, so that the order of its lines is the order in time.

An operation has a "begin" line and, unless its process was killed, a "done" or a "failed" line.
An upgrade also has a "running" line, from inside its function.

Each row keeps a `log` of the operations that wrote it, and "done" tells which rows were `seen`,
before any change. The first entry in an account's log names the life of the database.

An account may hold a `badge`, which is unique in its store.
"""

import itertools
import json
import os
import traceback
from contextlib import contextmanager, suppress

ACCOUNTS = {"a1": "left", "a2": "left", "a3": "left", "b1": "right", "b2": "right", "b3": "right"}
STORES = ["left", "right", "notes"]
BADGES = ["red", "blue"]
OPENING_BALANCE = 100
WORKERS = 6


class Recorder:
    def __init__(self, path, name):
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._name, self._numbers = name, itertools.count(1)  # threads may share it

    def add(self, event, **facts):
        os.write(self._file, f"\n{json.dumps({'event': event, **facts})}\n".encode())

    def begin(self, kind, **facts):
        id = f"{self._name}.{next(self._numbers)}"
        self.add("begin", id=id, kind=kind, **facts)
        return id


@contextmanager
def last_words(record, folder):
    """All that a forked process does. It ends with the block, and any exception is recorded."""
    try:
        yield
    except BaseException:
        record.add("crash", why=traceback.format_exc())
        (folder / "crashed").touch()
    finally:
        os._exit(0)


def new_account(key):
    return {"id": key, "balance": OPENING_BALANCE, "badge": None, "log": []}


def read(path):
    events = []
    for line in filter(None, path.read_text().splitlines()):
        with suppress(json.JSONDecodeError):  # a kill can cut a line short
            events.append(json.loads(line))
    return events
