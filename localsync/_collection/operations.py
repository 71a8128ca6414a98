"""Each kind of write, as a function over the rows. Arguments are checked and copied beforehand."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from localsync._collection.attempt import Attempt, Outcome
from localsync._collection.capture import pinned
from localsync._collection.rows import Rows
from localsync._errors import DuplicateKeyError, InvalidRowError, KeyNotFoundError
from localsync._values.bulk import collector_paused
from localsync._values.codec import decode
from localsync._values.drafts import Edit, call_sync, check_edit, check_sync
from localsync._values.keys import Key, KeyFields
from localsync._values.records import Record, Shape

Function: TypeAlias = Callable[[Attempt], Outcome]
_NOTHING: Outcome = type(None)


def put(rows: Rows, row: object, *, overwrite: bool) -> tuple[Key, Function]:
    shape, fields = rows.shape, rows.shape.key
    first_key, record = shape.encode(row)

    def function(attempt: Attempt) -> Outcome:
        key = first_key if fields is shape.key else _key_of(shape, record)
        if not overwrite and attempt.read(rows, key, guess=True) is not None:
            raise DuplicateKeyError(f"{shape.describe(key)} is taken; use put() to overwrite it")
        attempt.write(rows, {key: record})
        return partial(shape.read, key, record)

    return first_key, function


@collector_paused()
def put_many(rows: Rows, new: Iterable[object]) -> Function:
    fields, records = rows.shape.key, list(map(rows.shape.encode, each_row(new)))

    def function(attempt: Attempt) -> Outcome:
        attempt.write(rows, dict(_keyed(rows.shape, fields, records)))
        return _NOTHING

    return function


def update(rows: Rows, key: Key, edit: Edit[Any], default: object) -> Function:
    shape = rows.shape
    check_edit(edit)
    if isinstance(edit, Mapping):
        edit = shape.freeze(key, edit)
    fallback = None if default is None else _default(shape, key, default)

    def function(attempt: Attempt) -> Outcome:
        record = attempt.read(rows, key)
        if record is None and attempt.blind and not rows.knows(key):
            return _NOTHING  # go on, so that one run finds all the rows that must be fetched
        if (record := record or fallback) is None:
            raise KeyNotFoundError(f"{shape.describe(key)} has no row; insert it, or pass default=")
        record = shape.edit(key, record, edit)
        attempt.write(rows, {key: record})
        return partial(shape.read, key, record)

    return function if isinstance(edit, Mapping) else pinned(edit, function)


def delete(rows: Rows, key: Key, *, missing_ok: bool) -> Function:
    def function(attempt: Attempt) -> Outcome:
        if attempt.read(rows, key) is None and not (missing_ok or attempt.blind):
            where = rows.shape.describe(key)
            raise KeyNotFoundError(f"{where} has no row; pass missing_ok=True if that is fine")
        attempt.write(rows, {key: None})
        return _NOTHING

    return function


def replacement(shape: Shape, new: Iterable[object]) -> dict[Key, Record]:
    """The whole new content of a store."""
    records: dict[Key, Record] = {}
    for key, record in map(shape.encode, each_row(new)):
        if records.setdefault(key, record) is not record:
            raise DuplicateKeyError(f"{shape.describe(key)} is given twice; keep one of the rows")
    return records


def replace(rows: Rows, records: Mapping[Key, Record]) -> Function:
    """A replacement inside a transaction, which goes row by row so that later reads see it."""
    fields = rows.shape.key

    def function(attempt: Attempt) -> Outcome:
        attempt.scan(rows)
        new = dict(_keyed(rows.shape, fields, records.items()))
        attempt.write(rows, dict.fromkeys(rows.view.records) | new)
        return _NOTHING

    return function


def visit(rows: Rows, *, keyed: bool = False) -> Function:
    """A write with no rows to predict. It makes the store, or carries a replacement."""
    fields = rows.shape.key

    def function(attempt: Attempt) -> Outcome:
        attempt.touch(rows)
        if keyed and fields is not rows.shape.key:
            raise ValueError(
                f"store {rows.name!r} was just made elsewhere, with the key {rows.shape.key!r}; "
                "nothing was stored, so write the rows again"
            )
        return _NOTHING

    return function


def transaction(body: Callable[[], object]) -> Function:
    check_sync(body, "a transaction must be a plain function")

    def function(attempt: Attempt) -> Outcome:
        result = call_sync(body)
        return lambda: result

    return pinned(body, function)


def each_row(rows: Iterable[object]) -> Iterable[object]:
    if isinstance(rows, Mapping | str | bytes):
        raise TypeError(f"expected an iterable of rows, not a {type(rows).__name__}")
    return rows


def _default(shape: Shape, key: Key, default: object) -> Record:
    """The row to edit where there is none. A dict may leave its key out."""
    if isinstance(default, dict):
        own = {shape.key: key} if isinstance(shape.key, str) else zip(shape.key, key, strict=True)
        default = dict(own) | default
    its_key, record = shape.encode(default)
    if its_key != key:
        raise InvalidRowError(f"{shape.describe(key)}: the default row has the key {its_key!r}")
    return record


def _keyed(
    shape: Shape, fields: KeyFields, records: Iterable[tuple[Key, Record]]
) -> Iterable[tuple[Key, Record]]:
    """Rows are keyed again if another process made the store meanwhile, with other key fields."""
    if fields is shape.key:
        return records
    return [(_key_of(shape, record), record) for _, record in records]


def _key_of(shape: Shape, record: Record) -> Key:
    return shape.encode(decode(record.text))[0]
