"""A page from a remote, as storage takes it. That is slow, so it runs on a thread."""

from collections.abc import Iterable, Mapping
from typing import Any

from localsync._errors import InvalidRowError
from localsync._log import log
from localsync._replication.line import Failure
from localsync._replication.remote import Page, Pull
from localsync._storage.replicated.incoming import PackedPage
from localsync._values.codec import MAX_INT, Fault, encode
from localsync._values.keys import key_of, make_key, to_column
from localsync._values.records import RowCodec


def pack_page(request: Pull, page: Page) -> PackedPage:
    """Raises `Failure` if it is malformed. Stores that were not asked for are ignored."""
    try:
        values: list[Any] = []
        for store, key in request.stores.items():
            codec = RowCodec(store, key)
            _add_removals(values, codec, page.removed.get(store, ()))
            _add_rows(values, codec, page.rows.get(store, ()))
        reset = [name for name in request.stores if request.cursor is None or name in {*page.reset}]
        decided = {name: min(int(page.decided.get(name, 0)), MAX_INT) for name in request.writers}
        cursor = None if page.cursor is None else encode(page.cursor)
    except Exception as error:
        problem = TypeError(f"pull gave a malformed Page: {error}")
        raise Failure(problem, list(request.writers)) from None
    return PackedPage(values, reset, cursor, decided)


def _add_removals(values: list[Any], codec: RowCodec, keys: Iterable[object]) -> None:
    for key in keys:
        try:
            values += codec.store, to_column(make_key(key, codec.key)), None
        except Fault:
            continue  # no row here has it


def _add_rows(values: list[Any], codec: RowCodec, rows: Iterable[Mapping[str, Any]]) -> None:
    """One that cannot be stored is left out, and takes its older version with it."""
    store, problems = codec.store, []
    for row in rows:
        fields = row if isinstance(row, dict) else dict(row)
        try:
            key, record = codec.encode(fields)
        except InvalidRowError as error:
            problems.append(str(error))
            _add_removals(values, codec, key_if_any(codec, fields))
        else:
            values += store, key if type(key) is int else to_column(key), record.text
    if problems:
        log.warning(
            "left out %d of the server's rows, which cannot be stored: %s",
            len(problems),
            "; ".join(problems[:3]),
        )


def key_if_any(codec: RowCodec, row: dict[str, Any]) -> list[object]:
    try:
        return [key_of(row, codec.key)]
    except Fault:
        return []
