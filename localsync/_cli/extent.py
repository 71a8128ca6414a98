"""Measuring a long JSON value as its text goes by, without parsing it or building anything."""

import itertools
import re

import msgspec

from localsync._values.limits import MAX_BYTES

_LONGEST_TEXT = 8 * MAX_BYTES  # of a row that is within the limit, with its escapes and spacing
_SLACK = 64 * 1024  # covers the escapes and numbers that the ends of blocks cut in two

_NO_BRACKET = bytes(byte for byte in range(256) if byte not in b"[]{}")
_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_ASCII_ESCAPE = re.compile(rb"\\u00[0-7]")
_FLOAT = re.compile(rb"(?<!\d)\d+\.\d+(?:[eE][-+]?\d+)?")


class Extent:
    def __init__(self, *, is_string: bool) -> None:
        """It begins just after the value's opening quote or bracket."""
        self._is_string = is_string
        self._in_string = is_string
        self._depth = 1
        self._open_escape = b""
        self._length = 0
        self._least_stored = 0

    @property
    def is_past_limit(self) -> bool:
        """Whether it is too big for a row even without its spacing, escapes and spare digits."""
        return self._least_stored > MAX_BYTES + _SLACK or self._length > _LONGEST_TEXT

    def ends_in(self, block: bytes) -> bool:
        """Take in the next block of text."""
        text = (self._open_escape + block).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._open_escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        if self._is_string and len(pieces) > 1:
            return True
        outside_strings = b"".join(pieces[self._in_string :: 2])
        if len(pieces) % 2 == 0:
            self._in_string = not self._in_string

        steps = map(_STEPS.__getitem__, outside_strings.translate(None, _NO_BRACKET))
        depths = list(itertools.accumulate(steps, initial=self._depth))
        self._depth = depths[-1]

        spacing = len(outside_strings) - len(outside_strings.translate(None, b" \t\r\n"))
        # An escape of six bytes stands for at least two, or for one if that is ASCII.
        escapes = 4 * text.count(b"\\u") + len(_ASCII_ESCAPE.findall(text)) + text.count(b"\\/")
        self._length += len(block)
        self._least_stored += len(block) - spacing - escapes - _spare_digits(outside_strings)
        return 0 in depths


def _spare_digits(text: bytes) -> int:
    """How much shorter its floats are when stored, as 0.500000 is 0.5."""
    floats = _FLOAT.findall(text)
    stored = msgspec.json.encode(list(map(float, floats)))
    return len(b"[%b]" % b",".join(floats)) - len(stored)
