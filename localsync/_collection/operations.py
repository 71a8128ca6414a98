"""Each kind of write, as a function over the rows. Arguments are checked and copied beforehand."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from localsync._collection.attempt import Attempt, Outcome
from localsync._collection.rows import Rows
from localsync._errors import DuplicateKeyError, InvalidRowError, KeyNotFoundError
from localsync._operations.pinning import pin
from localsync._values.bulk import collector_paused
from localsync._values.codec import decode
from localsync._values.drafts import Edit, call_sync, check_edit, check_sync
from localsync._values.keys import Key, KeyFields
from localsync._values.records import Record, RowCodec, each_row

Function: TypeAlias = Callable[[Attempt], Outcome]
_NOTHING: Outcome = type(None)


def put(rows: Rows, row: object, *, overwrite: bool) -> tuple[Key, Function]:
    codec, fields = rows.codec, rows.codec.key
    first_key, record = codec.encode(row)

    def function(attempt: Attempt) -> Outcome:
        key = first_key if fields is codec.key else _key_of(codec, record)
        if not overwrite and attempt.read(rows, key, guess=True) is not None:
            raise DuplicateKeyError(f"{codec.describe(key)} is taken; use put() to overwrite it")
        attempt.write(rows, {key: record})
        return partial(codec.read, key, record)

    return first_key, function


@collector_paused()
def put_many(rows: Rows, new: Iterable[object]) -> Function:
    fields, records = rows.codec.key, list(map(rows.codec.encode, each_row(new)))

    def function(attempt: Attempt) -> Outcome:
        attempt.write(rows, dict(_keyed(rows.codec, fields, records)))
        return _NOTHING

    return function


def update(rows: Rows, key: Key, edit: Edit[Any], default: object) -> Function:
    codec = rows.codec
    check_edit(edit)
    edit = codec.freeze(key, edit) if isinstance(edit, Mapping) else pin(edit)
    fallback = None if default is None else _default(codec, key, default)

    def function(attempt: Attempt) -> Outcome:
        record = attempt.read(rows, key)
        if record is None and attempt.blind and not rows.knows(key):
            return _NOTHING  # go on, so that one run finds all the rows that must be fetched
        if (record := record or fallback) is None:
            raise KeyNotFoundError(f"{codec.describe(key)} has no row; insert it, or pass default=")
        record = codec.edit(key, record, edit)
        attempt.write(rows, {key: record})
        return partial(codec.read, key, record)

    return function


def delete(rows: Rows, key: Key, *, missing_ok: bool) -> Function:
    def function(attempt: Attempt) -> Outcome:
        if attempt.read(rows, key) is None and not (missing_ok or attempt.blind):
            where = rows.codec.describe(key)
            raise KeyNotFoundError(f"{where} has no row; pass missing_ok=True if that is fine")
        attempt.write(rows, {key: None})
        return _NOTHING

    return function


def replacement(codec: RowCodec, new: Iterable[object]) -> dict[Key, Record]:
    """The whole new content of a store."""
    records: dict[Key, Record] = {}
    for key, record in map(codec.encode, each_row(new)):
        if records.setdefault(key, record) is not record:
            raise DuplicateKeyError(f"{codec.describe(key)} is given twice; keep one of the rows")
    return records


def replace(rows: Rows, records: Mapping[Key, Record]) -> Function:
    """A replacement inside a transaction, which goes row by row so that later reads see it."""
    fields = rows.codec.key

    def function(attempt: Attempt) -> Outcome:
        attempt.scan(rows)
        new = dict(_keyed(rows.codec, fields, records.items()))
        attempt.write(rows, dict.fromkeys(rows.view.records) | new)
        return _NOTHING

    return function


def visit(rows: Rows, *, keyed: bool = False) -> Function:
    """A write with no rows to predict. It makes the store, or carries a replacement."""
    fields = rows.codec.key

    def function(attempt: Attempt) -> Outcome:
        attempt.touch(rows)
        if keyed and fields is not rows.codec.key:
            raise ValueError(
                f"store {rows.name!r} was just made elsewhere, with the key {rows.codec.key!r}; "
                "nothing was stored, so write the rows again"
            )
        return _NOTHING

    return function


def transaction(body: Callable[[], object]) -> Function:
    check_sync(body, "a transaction must be a plain function")
    body = pin(body)

    def function(attempt: Attempt) -> Outcome:
        result = call_sync(body)
        return lambda: result

    return function


def _default(codec: RowCodec, key: Key, default: object) -> Record:
    """The row to edit where there is none. A dict may leave its key out."""
    if isinstance(default, dict):
        own = {codec.key: key} if isinstance(codec.key, str) else zip(codec.key, key, strict=True)
        default = dict(own) | default
    its_key, record = codec.encode(default)
    if its_key != key:
        raise InvalidRowError(f"{codec.describe(key)}: the default row has the key {its_key!r}")
    return record


def _keyed(
    codec: RowCodec, fields: KeyFields, records: Iterable[tuple[Key, Record]]
) -> Iterable[tuple[Key, Record]]:
    """Rows are keyed again if another process made the store meanwhile, with other key fields."""
    if fields is codec.key:
        return records
    return [(_key_of(codec, record), record) for _, record in records]


def _key_of(codec: RowCodec, record: Record) -> Key:
    return codec.encode(decode(record.text))[0]
