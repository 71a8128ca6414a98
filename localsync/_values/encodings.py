"""pydantic's types that hold a value decoded, and take it only encoded."""

import re
from typing import Any

from localsync._values.limits import Fault
from localsync._values.plain import storable

_CARRY_NO_DATA = b"= \t\r\n"
_BINARY = re.compile(rb"[^ -~\t\r\n]")


class Json:
    def encode(self, value: Any) -> str:
        from pydantic_core import to_json

        return to_json(storable(value)).decode()

    def accept(self, given: str | bytes | bytearray) -> Any:
        return given


class Base64:
    """Or any other encoder of `EncodedBytes` and `EncodedStr`."""

    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder

    def encode(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._encoder.encode(value.encode()).decode()
        if isinstance(value, bytes | bytearray):
            return self._encoder.encode(bytes(value))
        return value

    def accept(self, given: str | bytes | bytearray) -> Any:
        """pydantic skips what is not Base64, so a decoded value would mostly be lost in silence."""
        if self._can_only_be_decoded(given):
            return self.encode(given)
        text = given.encode() if isinstance(given, str) else bytes(given)
        try:
            kept = self._encoder.encode(self._encoder.decode(text))
        except ValueError:
            return given  # the validator reports it
        if len(kept.translate(None, _CARRY_NO_DATA)) < len(text.translate(None, _CARRY_NO_DATA)):
            raise Fault(
                "is not Base64, so part of it would be lost; "
                "in a dict give it encoded, as you would to the model's constructor"
            )
        return given

    def _can_only_be_decoded(self, given: str | bytes | bytearray) -> bool:
        """Bytes that are no text are not Base64 with a slip in it, as other input may be."""
        if isinstance(given, str) or not _BINARY.search(given):
            return False
        return self._encoder.get_json_format() in ("base64", "base64url")
