"""Reading a file of rows: JSON objects one after another, however spaced, or an array of them."""

import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import click
import msgspec

from localsync._cli import shapes
from localsync._cli.jsonstream import NOT_UTF8, BadInput, JsonStream, TooBig
from localsync._storage.spool import Spool
from localsync._values.codec import MAX_INT, TAG, Fault, decode, encode
from localsync._values.keys import Key, KeyFields, key_names, key_of
from localsync._values.limits import MAX_BYTES, brief

_WIDEST_NUMBER = len(str(MAX_INT))


@dataclass(frozen=True)
class Options:
    key: KeyFields = "id"
    is_new_store: bool = True
    """Whether `--key` could still choose another key."""
    at: str | None = None
    number: bool = False
    unique: bool = False
    """Whether a repeated key is a fault."""


class RowFile:
    """Each fault in the file is raised as a message that names its line."""

    def __init__(self, name: str, read: Callable[[int], bytes], options: Options) -> None:
        self._name = name
        self._stream = JsonStream(read)
        self._options = options
        self._count = 0
        self._line = 1
        """Where the row in hand begins."""

    def read_into(self, spool: Spool) -> int:
        """Check and spool every row, and tell how many gave way to a later one with their key."""
        try:
            for text in self._texts():
                self._count += 1
                key, stored_text = self._check(text)
                is_new = spool.put(key, stored_text)
                if self._options.unique and not is_new:
                    raise self._bad(f"the key {brief(key)} is given twice; keep one")
        except BadInput as bad:
            message = f"{self._name}, line {bad.line}: {bad.problem}; nothing was stored"
            raise click.ClickException(message) from None
        return self._count - len(spool)

    def _bad(self, problem: str) -> BadInput:
        return BadInput(self._line, problem)

    # Finding the rows

    def _texts(self) -> Iterator[bytes]:
        opening = self._peek()
        may_hold_rows = opening in ("", "{", "[")
        if not may_hold_rows and shapes.is_csv(self._name, self._stream.ahead(shapes.SAMPLE)):
            raise self._bad(
                "this is a CSV file, and import reads only JSON; "
                "convert it to JSON Lines or to a JSON array of objects"
            )
        if self._options.at is not None:
            return self._texts_in_wrappers(self._options.at)
        if opening == "[":
            return self._texts_in_lone_array()
        return self._texts_in_sequence()

    def _peek(self) -> str:
        opening = self._stream.peek()
        self._line = self._stream.line
        return opening

    def _texts_in_array(self) -> Iterator[bytes]:
        for _ in self._stream.elements():
            self._line = self._stream.line
            yield self._stream.value("the row")

    def _texts_in_lone_array(self) -> Iterator[bytes]:
        yield from self._texts_in_array()
        if self._peek():
            raise self._bad("there is more after the end of the array")

    def _texts_in_sequence(self) -> Iterator[bytes]:
        if self._peek() == "{":
            yield self._first_object()
        while self._peek():
            yield self._stream.value("the row")

    def _first_object(self) -> bytes:
        """Refuse one that is only there to hold the rows."""
        try:
            text = self._stream.value("the row")
        except TooBig as too_big:
            arrays = shapes.arrays_near_start(self._stream)
            if not arrays:
                advice = "or if the rows are in an array inside it, pass --at with its path"
                raise self._bad(f"{too_big.problem}; {advice}") from None
            raise self._bad(
                "this object is larger than the limit of 16 MiB a row; "
                f"for the rows inside it, pass {self._offers(arrays)}"
            ) from None
        if self._stream.peek() or self._brings_its_key(text):
            return text
        arrays = shapes.arrays_in(text)
        if arrays:
            raise self._bad(
                f"the file is one object; for the rows inside it, pass {self._offers(arrays)} "
                "(or put it in [ ] to make it one row)"
            )
        return text

    def _brings_its_key(self, text: bytes) -> bool:
        try:
            return not self._options.number and self._has_key(shapes.fields_of(text))
        except (ValueError, RecursionError, msgspec.DecodeError):
            return True  # checking it as a row says what is wrong

    def _texts_in_wrappers(self, at: str) -> Iterator[bytes]:
        """There may be several objects, as when the pages of an answer were saved to one file."""
        if self._peek() == "[":
            raise self._bad("the file is an array, not an object that holds one; leave --at out")
        yield from self._texts_in_wrapper(at)
        while self._peek():
            yield from self._texts_in_wrapper(at)

    def _texts_in_wrapper(self, at: str) -> Iterator[bytes]:
        stream = self._stream
        line = self._line
        if stream.peek() != "{":
            stream.skip()  # which says it better, if this is not JSON at all
            raise self._bad(f"{_at_option(at)} needs an object here")
        is_found = False
        others = shapes.Arrays()
        for path in stream.paths():
            if path != at or stream.peek() != "[":
                others.note(path, stream)
                stream.skip()
            elif is_found:
                raise BadInput(stream.line, f"{_at_option(at)} leads to a second array; keep one")
            else:
                is_found = True
                yield from self._texts_in_array()
        if not is_found:
            advice = f"; pass {self._offers(others)}" if others else ""
            raise BadInput(line, f"{_at_option(at)} leads to no array{advice}")

    def _offers(self, arrays: shapes.Arrays) -> str:
        """The options that would import each of these."""
        offers = []
        for path, fields in arrays.items():
            needs_number = isinstance(self._options.key, str) and not self._has_key(fields)
            offers.append(_at_option(path) + (" --number" if needs_number else ""))
        return ", or ".join(offers)

    # Checking one

    def _check(self, text: bytes) -> tuple[Key, bytes]:
        """A row's key, and its text as it is to be stored."""
        try:
            row = decode(text)
            if type(row) is not dict or not all(type(name) is str for name in row):
                raise Fault("is not a JSON object of fields")
            if self._options.number:
                row = self._numbered(row)
            stored_text = encode(row)
            if self._options.number and len(stored_text) > MAX_BYTES - _WIDEST_NUMBER:
                encode(row | {self._options.key: MAX_INT})  # it must fit with any number
        except Fault as fault:
            raise self._unreadable(text, fault) from None
        try:
            return key_of(row, self._options.key), stored_text
        except Fault as fault:
            raise self._bad(f"{fault}{self._key_advice(row)}") from None

    def _numbered(self, row: dict[Any, Any]) -> dict[Any, Any]:
        field = self._options.key
        if row.pop(field, None) is not None:
            advice = "leave --number out, or take the field out of the file"
            if self._options.is_new_store:
                advice = "leave --number out, or name another field for the numbers with --key"
            raise Fault(f"has a value, which --number would overwrite; {advice}", field)
        return {field: self._count} | row

    def _unreadable(self, text: bytes, fault: Fault) -> BadInput:
        try:
            text.decode()
        except UnicodeDecodeError as error:
            bad = self._bad(NOT_UTF8)
            bad.line += text.count(b"\n", 0, error.start)
            return bad
        is_unknown_tag = isinstance(fault.__cause__, KeyError)
        if is_unknown_tag:
            return self._bad(f"{fault}; check its {TAG} tags")
        return self._bad(str(fault))

    def _has_key(self, fields: Collection[str]) -> bool:
        return all(name in fields for name in key_names(self._options.key))

    def _key_advice(self, row: dict[str, Any]) -> str:
        given = [name for name, value in row.items() if value is not None]
        if self._has_key(given):
            return ""
        ways = []
        if isinstance(self._options.key, str) and self._count == 1:  # or earlier rows have keys
            ways.append("--number to number the rows")
        if self._options.is_new_store:
            ways.append("--key once for each field of their own key")
        return f"; pass {', or '.join(ways)}" if ways else ""


def _at_option(path: str) -> str:
    return f"--at {shlex.quote(path)}"
