"""Stored rows as the commands see them: what is wrong with one, and its form in the output."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import msgspec

from localsync._cli.client import Client
from localsync._cli.terminal import printable, progress
from localsync._errors import StorageError
from localsync._storage import repair, rulebook, scan, unique
from localsync._values.codec import Fault, decode, encode
from localsync._values.keys import Key, KeyFields, from_column, key_of, to_column
from localsync._values.limits import brief
from localsync._values.records import RowCodec
from localsync._values.rules import Fields, spell

LONG = 10_000
"""The number of rows from which a job shows its progress."""

_MOST_LISTED = 1000

Remedy: TypeAlias = Literal["triggers", "indexes"]


@dataclass(frozen=True)
class Problem:
    store: str | None
    key: Key
    text: str
    remedy: Remedy | None = None
    """What `--repair` makes afresh to mend it."""

    def __str__(self) -> str:
        if self.store is None:
            return self.text
        if self.key is None:
            return f"store {self.store!r}: {self.text}"
        return f"store {self.store!r}, key {brief(self.key)}: {self.text}"

    def as_json(self) -> dict[str, Any]:
        return {"store": self.store, "key": key_as_json(self.key), "problem": self.text}


@dataclass
class Report:
    rows: int = 0
    found: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first of those found."""
    repaired: list[Problem] = field(default_factory=list)

    def add(self, problem: Problem) -> None:
        self.found += 1
        if self.found <= _MOST_LISTED:
            self.problems.append(problem)


def examine(fields: KeyFields, column: object, text: bytes) -> tuple[bool, str | None]:
    """Whether a stored row can be read, and what is wrong with it."""
    try:
        row = _read(text)
    except Fault as fault:
        return False, str(fault)
    try:
        key = key_of(row, fields)
    except Fault as fault:
        return True, str(fault)
    expected = to_column(key)
    if expected != column or type(expected) is not type(column):  # since 1 == 1.0
        return True, f"the row holds the key {brief(key)}, and the key column disagrees"
    return True, None


def check_file(client: Client) -> list[Problem]:
    """What is wrong with all but the rows. What cannot be read does not hide the rest."""
    problems = []
    try:
        of_rules = client.read(rulebook.missing_parts)
        for store, part in client.read(repair.missing_parts):
            if store is None:
                text = f"{part!r} is missing, of the triggers and tables that trim the change log"
            elif (store, part) in of_rules:
                text = f"{part!r} is missing, of the indexes and triggers that keep its rules"
            else:
                text = f"the trigger {part!r} is missing, so changes may not reach other programs"
            problems.append(Problem(store, None, text, "triggers"))
        for fault in client.read(scan.integrity_faults):
            remedy: Remedy | None = "indexes" if repair.is_about_our_index(fault) else None
            problems.append(Problem(None, None, f"SQLite's integrity check: {fault}", remedy))
    except StorageError as error:
        cause = error.__cause__ or error
        problems.append(Problem(None, None, f"SQLite's integrity check: {cause}"))
    return problems


def mend(client: Client) -> list[Problem]:
    """Mend what can be mended without changing a row, and give those problems."""
    mendable = [problem for problem in check_file(client) if problem.remedy is not None]
    if mendable:
        client.repair(indexes=any(problem.remedy == "indexes" for problem in mendable))
    return mendable


def check(client: Client, report: Report) -> None:
    """Examine the file and then every row."""
    for problem in check_file(client):
        report.add(problem)
    for name, store in client.catalog().items():
        try:
            _check_store(client, name, store.key, report)
            for fields in store.rules.unique:
                for problem in client.read(_breaches, RowCodec(name, store.key), fields):
                    report.add(problem)
        except StorageError as error:
            report.add(Problem(name, None, f"cannot be read: {error.__cause__ or error}"))


def _check_store(client: Client, store: str, fields: KeyFields, report: Report) -> None:
    total = client.read(scan.count, store)
    with progress(f"Checking {store}", total, wanted=total >= LONG) as advance:
        for page in client.pages(store):
            for _, column, text in page:
                _, problem = examine(fields, column, text)
                if problem is not None:
                    report.add(Problem(store, from_column(column), problem))
            report.rows += len(page)
            advance(len(page))


def _breaches(sql: sqlite3.Connection, codec: RowCodec, fields: Fields) -> list[Problem]:
    """A tool can make them only while it has dropped a trigger."""
    text = f"the row breaks the unique rule on {spell(fields)}; change or delete it"
    found = unique.breaches(sql, codec, fields, most=_MOST_LISTED)
    return [Problem(codec.store, key, text) for key, _ in found]


def change_text(entry: scan.Entry) -> bytes:
    """The JSON that `watch` prints."""
    line = {
        "store": entry.store,
        "kind": entry.kind.name.lower(),
        "key": msgspec.Raw(_key_text(entry.key)),
        "row": None,
    }
    if entry.record is not None:
        try:
            _read(entry.record.text)
            line["row"] = msgspec.Raw(entry.record.text)
        except Fault as fault:
            line["problem"] = printable(str(fault))
    return msgspec.json.encode(line)


def _read(text: bytes) -> dict[str, Any]:
    row = decode(text)
    if type(row) is not dict:
        raise Fault("is not a JSON object")
    return row


def value_as_json(value: object) -> Any:
    """With what JSON lacks tagged, as `export` prints it."""
    return msgspec.json.decode(encode(value))


def key_as_json(key: Key) -> Any:
    return msgspec.json.decode(_key_text(key))


def _key_text(key: Key) -> bytes:
    return encode(list(key) if type(key) is tuple else key)
