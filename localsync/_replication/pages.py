"""A page from a remote, as storage takes it. That is slow, so it runs on a thread."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from localsync._errors import InvalidRowError
from localsync._log import log
from localsync._replication.line import Failure
from localsync._replication.remote import Page, Pull
from localsync._storage.replicated.incoming import PackedPage
from localsync._values.codec import MAX_INT, Fault, encode
from localsync._values.keys import Key, key_of, make_key, to_column
from localsync._values.records import RowCodec


def pack_page(request: Pull, page: Page) -> PackedPage:
    """Raises `Failure` if it is malformed. Stores that were not asked for are ignored."""
    try:
        values: list[Any] = []
        for store, key in request.stores.items():
            _add_changes(values, RowCodec(store, key), page)
        reset = [name for name in request.stores if request.cursor is None or name in {*page.reset}]
        decided = {name: min(int(page.decided.get(name, 0)), MAX_INT) for name in request.writers}
        cursor = None if page.cursor is None else encode(page.cursor)
    except Exception as error:
        problem = TypeError(f"pull gave a malformed Page: {error}")
        raise Failure(problem, list(request.writers)) from None
    return PackedPage(values, reset, cursor, decided)


def _add_changes(values: list[Any], codec: RowCodec, page: Page) -> None:
    store = codec.store
    problems: list[str] = []
    for key, text in storable_changes(codec, page, problems):
        try:
            values += store, key if type(key) is int else to_column(key), text
        except Fault:
            continue  # the removal of a key that is too large for any row here to have
    if problems:
        log.warning(
            "left out %d of the server's rows, which cannot be stored: %s",
            len(problems),
            "; ".join(problems[:3]),
        )


def storable_changes(
    codec: RowCodec, page: Page, problems: list[str]
) -> Iterator[tuple[Key, bytes | None]]:
    """Each key that a page has for a store, with its row's text, or None for a removal.

    A row that cannot be stored adds to `problems`, and takes its older version with it.
    """
    for removed in page.removed.get(codec.store, ()):
        with suppress(Fault):  # no machine has a row with that key
            yield make_key(removed, codec.key), None
    for row in page.rows.get(codec.store, ()):
        fields = row if isinstance(row, dict) else dict(row)
        try:
            key, record = codec.encode(fields)
        except InvalidRowError as error:
            problems.append(str(error))
            with suppress(Fault):
                yield key_of(fields, codec.key), None
        else:
            yield key, record.text
