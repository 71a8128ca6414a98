"""Reading JSON a value at a time, through a window that moves along a file.

The streaming parsers do not fit. ijson 3.6 turns a lone surrogate into "?", and with floats refuses
integers past 64 bits. Neither it nor json-stream 2.5 tells a fault's line, or takes a byte order
mark or a comma after the last row. So the standard library's scanner finds where each value ends,
and this file only walks the brackets around the values.

The window holds each byte as one character (Latin-1). JSON's syntax is ASCII, so that scans alike,
and one emoji cannot make the window four times as large. Values are handed out as bytes.
"""

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import NoReturn

from localsync._cli.extent import Extent
from localsync._values.codec import encode
from localsync._values.limits import MAX_DEPTH, TOO_BIG, TOO_DEEP, Fault

NOT_UTF8 = "this is not UTF-8 text; save the file as UTF-8"

_BLOCK = 64 * 1024
_MARGIN = 32  # nearer to the window's end, a number, a word or an escape may have been cut in two

_SPACE = re.compile("[ \t\r\n]*")
_BOM = codecs.BOM_UTF8.decode("latin-1")


def _refuse_constant(word: str) -> NoReturn:
    raise Fault(f"holds {word}, which is not JSON; write null, or {encode(float(word)).decode()}")


# What it would build is not needed, so `len` stands in for it.
_scan = json.JSONDecoder(
    parse_constant=_refuse_constant, parse_int=len, parse_float=len, object_hook=len
).raw_decode


class BadInput(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


class TooBig(BadInput):
    """The value was not taken, so the stream still stands before it."""


class JsonStream:
    """Each method that reads raises `BadInput`."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        """`read` gives fewer bytes than it is asked for only at the end."""
        self._read = read
        self._is_all_read = False
        self._waiting: deque[bytes] = deque()
        """Blocks that were read to measure a value, and come after the window."""
        self._window = ""
        self._at = 0
        self._counted = 0
        self._line = 1
        """The line at the position `_counted`."""
        self._column = 1
        """The column at which the window begins."""

    @classmethod
    def of(cls, text: bytes) -> "JsonStream":
        return cls(io.BytesIO(text).read)

    @property
    def line(self) -> int:
        """The line that has been reached. After `peek`, that is the line of what comes next."""
        self._line += self._window.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def ahead(self, most: int) -> bytes:
        """Up to `most` bytes of what comes next, without taking them."""
        while len(self._window) - self._at < most and self._has_more():
            self._read_more()
        return self._window[self._at : self._at + most].encode("latin-1")

    def peek(self) -> str:
        """The first character of what comes next, or "" at the end."""
        while True:
            space = _SPACE.match(self._window, self._at)
            assert space is not None
            self._at = space.end()
            if self._may_be_cut(self._at):
                self._read_more()
            elif self._window.startswith(_BOM, self._at):  # files that were joined have several
                self._at += len(_BOM)
            else:
                return self._window[self._at : self._at + 1]

    def value(self, subject: str = "the file") -> bytes:
        """Take the next value's text. `subject` is what a message calls it."""
        self.peek()
        while (end := self._find_end(subject)) is None:
            if len(self._window) - self._at > _BLOCK + _MARGIN:
                self._read_more(self._blocks_to_end())
            else:
                self._read_more()
        start, self._at = self._at, end
        return self._window[start:end].encode("latin-1")

    def skip(self, depth: int = 1) -> None:
        """Pass over the next value, which may be an array or an object of any size."""
        if depth > MAX_DEPTH:
            raise BadInput(self.line, f"the file {TOO_DEEP}")
        opening = self.peek()
        end = self._find_end("the file")
        if end is not None:
            self._at = end
        elif opening in ("[", "{"):
            for _ in self.elements() if opening == "[" else self.members():
                self.skip(depth + 1)
        else:
            try:
                self.value()
            except TooBig:
                problem = "a value outside the rows is larger than the limit of 16 MiB; take it out"
                raise BadInput(self.line, problem) from None

    def elements(self) -> Iterator[None]:
        """Go through the array that is next. At each step, the caller takes one value."""
        return self._items("]")

    def members(self) -> Iterator[str]:
        """Go through the object that is next. After each name, the caller takes its value."""
        for _ in self._items("}"):
            if self.peek() != '"':
                raise self._expected("a name in double quotes")
            name: str = json.loads(self.value().decode(errors="surrogateescape"))
            if self.peek() != ":":
                raise self._expected("':'")
            self._at += 1
            yield name

    def paths(self, above: tuple[str, ...] = ()) -> Iterator[str]:
        """Go through the object that is next, and the objects in it, to each of the other values.

        After each dotted path, the caller takes its value.
        """
        if len(above) == MAX_DEPTH:
            raise BadInput(self.line, f"the file {TOO_DEEP}")
        for name in self.members():
            path = (*above, name)
            if self.peek() == "{":
                yield from self.paths(path)
            else:
                yield ".".join(path)

    def _items(self, closing: str) -> Iterator[None]:
        self.peek()
        self._at += 1
        while self.peek() != closing:
            yield
            line = self.line
            mark = self.peek()
            if mark == ",":
                self._at += 1
            elif mark != closing:
                raise BadInput(line, self._expected(f"',' or '{closing}'").problem)
        self._at += 1

    def _find_end(self, subject: str) -> int | None:
        """Where the next value ends, or None if the window holds too little to tell."""
        try:
            _, end = _scan(self._window, self._at)
        except json.JSONDecodeError as error:
            is_open_string = error.msg.startswith("Unterminated string")
            if self._may_be_cut(len(self._window) if is_open_string else error.pos):
                return None
            raise self._invalid(subject, error.msg.removesuffix(" at"), error.pos) from None
        except RecursionError:
            raise BadInput(self.line, f"{subject} {TOO_DEEP}") from None
        except Fault as fault:
            raise BadInput(self.line, f"{subject} {fault.problem}") from None
        return None if self._may_be_cut(end) else end

    def _may_be_cut(self, position: int) -> bool:
        return position + _MARGIN > len(self._window) and self._has_more()

    def _has_more(self) -> bool:
        return bool(self._waiting) or not self._is_all_read

    def _blocks_to_end(self) -> int:
        """How many more blocks a long value needs.

        To scan it anew after each would be slow, and could fill memory with one too big to keep.
        """
        extent = Extent(is_string=self._window[self._at] == '"')
        if extent.ends_in(self._window[self._at + 1 :].encode("latin-1")):
            return 1  # for the margin
        count = 0
        for block in self._coming_blocks():
            count += 1
            if extent.ends_in(block):
                break
            if extent.is_past_limit:
                raise TooBig(self.line, f"the row {TOO_BIG}")
        return count

    def _coming_blocks(self) -> Iterator[bytes]:
        """What comes after the window. Each block stays waiting."""
        yield from self._waiting
        while not self._is_all_read:
            block = self._read(_BLOCK)
            self._is_all_read = len(block) < _BLOCK
            self._waiting.append(block)
            yield block

    def _read_more(self, count: int = 1) -> None:
        """Drop from the window what was taken, and add so many blocks."""
        self._line, self._column = self._locate(self._at)
        parts = [self._window[self._at :]]
        self._counted = self._at = 0
        if not self._waiting:
            next(self._coming_blocks())
        for _ in range(count):
            parts.append(self._waiting.popleft().decode("latin-1"))
        self._window = "".join(parts)

    def _locate(self, position: int) -> tuple[int, int]:
        """The line and column of a position that has not been passed."""
        line = self.line + self._window.count("\n", self._at, position)
        line_start = self._window.rfind("\n", 0, position) + 1
        before = self._window[line_start:position].encode("latin-1").decode(errors="replace")
        return line, len(before) + (1 if line_start else self._column)

    def _expected(self, what: str) -> BadInput:
        return self._invalid("the file", f"expected {what}", self._at)

    def _invalid(self, subject: str, what: str, position: int) -> BadInput:
        line, column = self._locate(position)
        rest = self._window[position : position + _MARGIN].partition("\n")[0].encode("latin-1")
        try:
            excerpt = codecs.getincrementaldecoder("utf-8")().decode(rest)[:20]
        except UnicodeDecodeError:
            return BadInput(line, NOT_UTF8)
        found = repr(excerpt) if excerpt else "the end"
        where = f"line {line}, column {column}"
        return BadInput(self.line, f"{subject} is not valid JSON ({what} at {where}: {found})")
