"""An expression as SQL: the one form that both an index and the queries that use it are given.

A column's values sort as Python's do, and are the same under every version of SQLite:

    NULL         the field is missing
    -Infinity    it is null
    numbers      with true and false as 1 and 0
    text
    x''          unsure: whatever SQL cannot read exactly. Such a row is always a candidate.
    other blobs  a letter, then a date, a naive datetime, an aware one or a UUID as sortable text

An index is named by a hash of its SQL, and serves only a query with the same text. So a change of
one byte here gives every existing file a second set of indexes.
"""

import itertools
import math
import re
import sqlite3
import sys
from datetime import MAXYEAR, MINYEAR, date, datetime
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from typing import Any, TypeAlias
from uuid import UUID

from localsync._query.indexes import Terms
from localsync._query.narrowing import successor
from localsync._query.nodes import Node
from localsync._storage.quoting import literal
from localsync._values.codec import AWKWARD, MAX_INT, MIN_INT, TAG, is_plain_name, sortable
from localsync._values.decimals import ComparableDecimal
from localsync._values.equality import is_nan
from localsync._values.keys import KeyFields
from localsync._values.order import Kind, sort_key

Value: TypeAlias = int | float | str | bytes
Interval: TypeAlias = tuple[Value, Value]
"""Both ends are included."""
Steps: TypeAlias = tuple[str | int, ...]
Path: TypeAlias = tuple[Steps, str]
"""The way to a field, and the function that is applied to it, if any."""

UNSURE = b""
NULL = -math.inf
_LARGEST = sys.float_info.max
_DIGEST_SIZE = 6

# The letter that starts a blob -> the path from a tagged value to its sortable text.
_TAGGED = {"a": '"$ls.date"', "b": '"$ls.datetime"[0]', "c": '"$ls.instant"[0]', "d": '"$ls.uuid"'}

_MOST_INT_STEPS = 3  # each doubles the number of paths to try


def path_of(node: Node) -> Path | None:
    """None unless the expression is a field, or its `lower()` or `upper()`."""
    function, field = "", node
    if node.op in ("lower", "upper"):
        function, field = node.op, node.args[0]
    if field.op != "path" or field.args or not field.value:
        return None
    return field.value, function


def column(path: Path | None) -> str | None:
    """The SQL for it, if there is any."""
    return None if path is None else _column(*path)


def digest(store: str, sql: str) -> str:
    return blake2b(f"{store}\0{sql}".encode(), digest_size=_DIGEST_SIZE).hexdigest()


@lru_cache(maxsize=256)
def digests_in(index_name: str) -> tuple[str, ...]:
    """Those of its columns. So a name alone tells what an index can serve."""
    digests = index_name.rpartition("_")[2]
    length = 2 * _DIGEST_SIZE
    return tuple(digests[at : at + length] for at in range(0, len(digests) or 1, length))


def indexable(terms: Terms, key: KeyFields) -> Terms:
    """An index's terms up to one that SQL cannot read, or to the key, which ends every index."""
    for place, node in enumerate(terms):
        path = path_of(node)
        if column(path) is None or path == ((key,), ""):
            return terms[:place]
    return terms


def index_definition(store: str, terms: Terms) -> tuple[str, str]:
    """The name and the SQL of an index on `indexable` terms.

    The name has some words for whoever reads a query plan, and then the digests of its columns.
    """
    found = [str(column(path_of(node))) for node in terms]
    texts = " ".join(node.text.removeprefix("F") for node in terms)
    words = re.findall("[A-Za-z0-9]+", f"{store} {texts}"[:80])
    digests = "".join(digest(store, sql) for sql in found)
    return "_".join(["_localsync", *words, digests]), ", ".join([*found, "key"])


@lru_cache(maxsize=256)
def _column(steps: Steps, function: str) -> str | None:
    if not _can_follow(steps):
        return None
    paths = ["$" + "".join(path) for path in itertools.product(*map(_spellings, steps))]
    kind = _read("json_type", paths)
    value = _read("json_extract", paths)
    if function:  # SQLite changes the case of ASCII alone
        text = f"CASE WHEN {value} GLOB '*[^ -~]*' THEN x'' ELSE {function}({value}) END"
        others = "ELSE x''"
    else:
        text = value
        number = f"CASE WHEN abs({value} * 1.0) < 9e999 THEN {value} ELSE x'' END"
        others = f"WHEN 'object' THEN {_tagged(paths)} WHEN 'array' THEN x'' ELSE {number}"
    return (
        f"(CASE WHEN {_unreadable(steps)} THEN x'' ELSE CASE coalesce({kind}, '') "
        f"WHEN '' THEN CASE WHEN {_hidden(steps)} THEN x'' END WHEN 'null' THEN -9e999 "
        f"WHEN 'text' THEN {text} {others} END END)"
    )


def _can_follow(steps: Steps) -> bool:
    """Whether a path can be written so that every version of SQLite reads it alike."""
    numbers = [step for step in steps if isinstance(step, int)]
    if not steps or len(numbers) > _MOST_INT_STEPS:
        return False
    if any(abs(number) >= 2**31 for number in numbers):
        return False
    if sqlite3.sqlite_version_info < (3, 31) and any(number < 0 for number in numbers):
        return False  # it cannot count from the end
    return all(is_plain_name(step) for step in steps if isinstance(step, str))


def _read(function: str, paths: list[str], suffix: str = "") -> str:
    """A JSON function, at whichever of the paths the row has."""
    calls = [f"{function}(value, {literal(path + suffix)})" for path in paths]
    if len(calls) == 1:
        return calls[0]
    return f"coalesce({', '.join(calls)})"


def _tagged(paths: list[str]) -> str:
    """The blob for a date, a datetime or a UUID. Any other object is unsure."""
    blobs = []
    for letter, inner_path in _TAGGED.items():
        text = _read("json_extract", paths, "." + inner_path)
        blobs.append(f"CAST('{letter}' || {text} AS BLOB)")
    return f"coalesce({', '.join(blobs)}, x'')"


def _unreadable(steps: Steps) -> str:
    """The condition that a row is no JSON object, or one that SQLite may misread."""
    tests = [
        "typeof(value) <> 'text'",
        "instr(CAST(value AS BLOB), x'00')",
        "NOT json_valid(value)",
        "value NOT GLOB '{*'",
    ]
    # A plain tool may escape NUL in a value, or any letter of a name.
    if all(step.isascii() for step in steps if isinstance(step, str)):
        tests += [r"value GLOB '*\u0000*'", r"value GLOB '*\u00[2-7]*'"]
    else:
        tests.append(r"value GLOB '*\u*'")
    return " OR ".join(tests)


def _hidden(steps: Steps) -> str:
    """The condition that a field which seems missing may be inside a tagged container."""
    containers = ["dict"]
    if any(isinstance(step, int) for step in steps):
        containers.append("tuple")
    return " OR ".join(f"instr(value, '\"{TAG}{tag}\"')" for tag in containers)


def _spellings(step: str | int) -> list[str]:
    """An integer reaches into a list, counting from its end if negative, or into a dict."""
    if isinstance(step, str):
        return [f'."{step}"']
    return [f"[{step}]" if step >= 0 else f"[#{step}]", f'."{step}"']


def kind_of(value: Any) -> int:
    """The kind that a value can be compared with."""
    kind = sort_key(value)[0]
    return Kind.NUMBER if kind == Kind.NAN else kind


def is_exact(value: Any) -> bool:
    """Whether a row whose column equals this value's has just this value."""
    if isinstance(value, str):
        return not AWKWARD.search(value)
    return isinstance(value, int | float) and abs(value) < 2**52 and value == int(value)


def is_exact_blob(value: Any) -> bool:
    """The same, for a date, a datetime or a UUID. `sortable` blurs the first and last instants."""
    if isinstance(value, datetime):
        return MINYEAR + 1 < value.year < MAXYEAR - 1
    return isinstance(value, date | UUID)


def around(value: Any) -> Interval | None:
    """Where rows with this value lie, with all below them lower. None if they are all unsure."""
    if isinstance(value, str):
        return _around_text(value)
    if isinstance(value, int | float | Decimal):
        nearby = _nearby(value)
        return min(nearby), max(nearby)
    if isinstance(value, datetime):  # before `date`, of which it is a subclass
        letter = "b" if value.utcoffset() is None else "c"
        text = letter + sortable(value)
    elif isinstance(value, date):
        text = "a" + str(value)
    elif isinstance(value, UUID):
        text = "d" + str(value)
    else:
        return None
    return text.encode(), text.encode()


def _around_text(text: str) -> Interval:
    """SQL cannot be given NUL or a surrogate, so such a string lies between two that have none."""
    if is_exact(text):
        return text, text
    below = AWKWARD.split(text)[0]
    above = successor(below)
    while above is not None and AWKWARD.search(above):
        above = successor(AWKWARD.split(above)[0])
    return below, UNSURE if above is None else above


def points(value: Any) -> list[Value]:
    """What the column of a row with this value can be, other than unsure."""
    if isinstance(value, int | float | Decimal):
        return [*_nearby(value)]
    interval = around(value)
    if interval is None or interval[0] != interval[1]:
        return []
    return [interval[0]]


def _nearby(number: int | float | Decimal) -> list[int | float]:
    """SQLite rounds an integer past 64 bits, and some versions misread a float's last digit."""
    if isinstance(number, Decimal):  # which could otherwise raise when it meets a float
        number = ComparableDecimal(number)
    if is_exact(number):
        return [int(number)]
    nearest = _nearest_float(number)
    found: list[int | float] = [nearest]
    # From 2**52 floats skip integers, which SQLite holds exactly up to 64 bits.
    if 2**52 <= abs(nearest) <= MAX_INT + 1:
        whole = int(number)
        if MIN_INT <= whole <= MAX_INT:
            found.append(whole)
    for toward in (-_LARGEST, _LARGEST):
        one_step = math.nextafter(nearest, toward)
        two_steps = math.nextafter(one_step, toward)
        found += [one_step, two_steps]
    return found


def _nearest_float(number: int | float | Decimal) -> float:
    """A finite one. NaN is above every number."""
    if is_nan(number):
        return _LARGEST
    return float(max(-_LARGEST, min(number, _LARGEST)))
