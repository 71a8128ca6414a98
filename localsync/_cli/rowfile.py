"""Reading a file of rows: JSON objects one after another, however spaced, or an array of them."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NoReturn

import click

from localsync._values.codec import TAG, Fault, decode, encode
from localsync._values.keys import Key, KeyFields, key_of
from localsync._values.limits import MAX_DEPTH, brief

_SPACE = re.compile("[ \t\r\n\ufeff]*")  # files that were joined have a BOM in the middle too


def _refuse_constant(word: str) -> NoReturn:
    raise Fault(f"holds {word}, which is not JSON; write null, or {encode(float(word)).decode()}")


# It only finds where a row ends, and says where a fault is. The codec reads the row.
_scan = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=len).raw_decode


class RowFile:
    """The text of a file. Each fault in it is raised as a message that names its line."""

    def __init__(self, name: str, data: bytes) -> None:
        self._name = name
        try:
            self._text = data.decode()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise self._error(line, "this is not UTF-8 text; save the file as UTF-8") from None

    def __len__(self) -> int:
        return len(self._text)

    def rows(
        self, fields: KeyFields, advance: Callable[[int], None], *, unique: bool
    ) -> tuple[list[bytes], int]:
        """The checked text of the last row for each key, and how many came before another."""
        rows: dict[Key, bytes] = {}
        done = 0
        repeated = 0
        for start, end in self._spans():
            try:
                row = decode(self._text[start:end].encode())
                if type(row) is not dict or not all(type(name) is str for name in row):
                    raise Fault("is not a JSON object of fields")
                text = encode(row)
            except Fault as fault:
                raise self._error_at(start, _row_problem(fault)) from None
            try:
                key = key_of(row, fields)
            except Fault as fault:
                raise self._error_at(start, _key_problem(fault, row, fields)) from None
            if key in rows:
                if unique:
                    raise self._error_at(start, f"the key {brief(key)} is given twice; keep one")
                repeated += 1
            rows[key] = text
            advance(end - done)
            done = end
        return list(rows.values()), repeated

    def _spans(self) -> Iterator[tuple[int, int]]:
        """Where each row starts and ends."""
        first = self._skip(0)
        if self._text.startswith("[", first):
            return self._spans_in_array(first)
        return self._spans_in_sequence(first)

    def _spans_in_sequence(self, at: int) -> Iterator[tuple[int, int]]:
        while at < len(self._text):
            end = self._end_of_row(at)
            yield at, end
            at = self._skip(end)

    def _spans_in_array(self, bracket: int) -> Iterator[tuple[int, int]]:
        text = self._text
        at = self._skip(bracket + 1)
        while not text.startswith("]", at):
            end = self._end_of_row(at)
            yield at, end
            at = self._skip(end)
            if text.startswith(",", at):
                at = self._skip(at + 1)
            elif not text.startswith("]", at):
                raise self._error_at(end, "expected ',' or ']' after this row")
        rest = self._skip(at + 1)
        if rest < len(text):
            raise self._error_at(rest, "there is more after the end of the array")

    def _skip(self, at: int) -> int:
        space = _SPACE.match(self._text, at)
        assert space is not None
        return space.end()

    def _end_of_row(self, start: int) -> int:
        try:
            return _scan(self._text, start)[1]
        except json.JSONDecodeError as error:
            problem = _syntax_problem(error)
        except RecursionError:
            problem = f"the row is nested past the limit of {MAX_DEPTH} levels"
        except Fault as fault:
            problem = str(fault)
        raise self._error_at(start, problem)

    def _error_at(self, position: int, problem: str) -> click.ClickException:
        return self._error(self._text.count("\n", 0, position) + 1, problem)

    def _error(self, line: int, problem: str) -> click.ClickException:
        return click.ClickException(f"{self._name}, line {line}: {problem}; nothing was stored")


def field_names(key: KeyFields) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def _syntax_problem(error: json.JSONDecodeError) -> str:
    excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    found = repr(excerpt) if excerpt else "the end"
    what = error.msg.removesuffix(" at")
    where = f"line {error.lineno}, column {error.colno}"
    return f"the row is not valid JSON ({what} at {where}: {found})"


def _row_problem(fault: Fault) -> str:
    is_unknown_tag = isinstance(fault.__cause__, KeyError)
    if is_unknown_tag:
        return f"{fault}; check its {TAG} tags"
    return str(fault)


def _key_problem(fault: Fault, row: dict[str, object], fields: KeyFields) -> str:
    if all(name in row for name in field_names(fields)):
        return str(fault)
    return f"{fault}; a new store takes its key from --key, given once for each field"
