"""Telling what a file holds instead of rows, so that its refusal can say what to do."""

import csv
import itertools
import re
from contextlib import suppress

import msgspec

from localsync._cli.jsonstream import BadInput, JsonStream

SAMPLE = 8192
"""The bytes by which a file, or an array in it, is judged."""

_MOST_ARRAYS = 5
_MOST_FIELDS = 10_000
_MOST_LINES = 20

_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*\{")


class Arrays(dict[str, set[str]]):
    """The paths to a file's first few arrays of objects, and the fields of each one's first."""

    def note(self, path: str, stream: JsonStream) -> None:
        """Look at the value that is next, without taking it."""
        if len(self) == _MOST_ARRAYS or stream.peek() != "[":
            return
        array = JsonStream.of(stream.ahead(SAMPLE))
        with suppress(BadInput, StopIteration):
            next(array.elements())
            if array.peek() == "{":
                fields = self[path] = set()
                for name in array.members():
                    fields.add(name)
                    array.value()


def arrays_in(text: bytes) -> Arrays:
    """Look through all of an object, since one in which none is found may be stored as a row."""
    stream = JsonStream.of(text)
    arrays = Arrays()
    if not _ARRAY_OF_OBJECTS.search(text):  # to walk a million fields takes many seconds
        return arrays
    with suppress(BadInput):
        for path in stream.paths():
            arrays.note(path, stream)
            if len(arrays) == _MOST_ARRAYS:
                break
            stream.skip()
    return arrays


def arrays_near_start(stream: JsonStream) -> Arrays:
    """Look into the object that is next, which may be of any size, as far as is quickly done."""
    arrays = Arrays()
    with suppress(BadInput):
        for path in itertools.islice(stream.paths(), _MOST_FIELDS):
            arrays.note(path, stream)
            stream.value()  # unlike `skip`, it gives up at one that is too big for a row
    return arrays


def fields_of(text: bytes) -> set[str]:
    """The names in an object, at no cost for its values. It raises at bad text."""
    return set(msgspec.json.decode(text, type=dict[str, msgspec.Raw]))


def is_csv(name: str, start: bytes) -> bool:
    """Whether a file that does not begin as JSON rows do is a table, by its name or its start."""
    if name.lower().endswith((".csv", ".tsv")):
        return True
    rows = filter(bytes.strip, start.splitlines())
    lines = [row.decode("latin-1") for row in itertools.islice(rows, _MOST_LINES)]
    if not lines or b"\0" in start:
        return False
    has_json = "{" in lines[0] or any(line.lstrip().startswith(("{", "[")) for line in lines)
    if has_json:
        return False
    return any(_has_columns(lines, delimiter) for delimiter in ",;\t|")


def _has_columns(lines: list[str], delimiter: str) -> bool:
    """Whether two rows running have as many fields, so that a title above them does no harm."""
    widths = [len(row) for row in csv.reader(lines, delimiter=delimiter)]
    if len(widths) == 1:
        return widths[0] > 1
    return any(width == following > 1 for width, following in itertools.pairwise(widths))
