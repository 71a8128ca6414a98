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
        done = repeated = 0
        for start, end in self._spans():
            try:
                row = decode(self._text[start:end].encode())
                if type(row) is not dict or not all(type(name) is str for name in row):
                    raise Fault("is not a JSON object of fields")
                text = encode(row)
            except Fault as fault:
                tags = f"; check its {TAG} tags" * isinstance(fault.__cause__, KeyError)
                raise self._error_at(start, f"{fault}{tags}") from None
            try:
                key = key_of(row, fields)
            except Fault as fault:
                hint = "; a new store takes its key from --key, given once for each field"
                lacking = not row.keys() >= ({fields} if isinstance(fields, str) else set(fields))
                raise self._error_at(start, f"{fault}{hint * lacking}") from None
            if key in rows:
                if unique:
                    raise self._error_at(start, f"the key {brief(key)} is given twice; keep one")
                repeated += 1
            rows[key] = text
            advance(end - done)
            done = end
        return list(rows.values()), repeated

    def _spans(self) -> Iterator[tuple[int, int]]:
        text = self._text
        at = self._skip(0)
        if not text.startswith("[", at):
            while at < len(text):
                yield at, (end := self._end_of_row(at))
                at = self._skip(end)
            return
        at = self._skip(at + 1)
        while not text.startswith("]", at):
            yield at, (end := self._end_of_row(at))
            at = self._skip(end)
            if text.startswith(",", at):
                at = self._skip(at + 1)
            elif not text.startswith("]", at):
                raise self._error_at(end, "expected ',' or ']' after this row")
        if (at := self._skip(at + 1)) < len(text):
            raise self._error_at(at, "there is more after the end of the array")

    def _skip(self, at: int) -> int:
        space = _SPACE.match(self._text, at)
        assert space is not None
        return space.end()

    def _end_of_row(self, start: int) -> int:
        try:
            return _scan(self._text, start)[1]
        except json.JSONDecodeError as error:
            found = self._text[error.pos : error.pos + 20].partition("\n")[0]
            problem = (
                f"the row is not valid JSON ({error.msg.removesuffix(' at')} at line "
                f"{error.lineno}, column {error.colno}: {repr(found) if found else 'the end'})"
            )
        except RecursionError:
            problem = f"the row is nested past the limit of {MAX_DEPTH} levels"
        except Fault as fault:
            problem = str(fault)
        raise self._error_at(start, problem)

    def _error_at(self, position: int, problem: str) -> click.ClickException:
        return self._error(self._text.count("\n", 0, position) + 1, problem)

    def _error(self, line: int, problem: str) -> click.ClickException:
        return click.ClickException(f"{self._name}, line {line}: {problem}; nothing was stored")
