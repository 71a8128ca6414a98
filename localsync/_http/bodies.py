"""Between a message and the bytes of a request or a reply: the envelope, gzip, and the limits."""

import zlib
from collections.abc import AsyncIterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from localsync._http.protocol import MEDIA_TYPE, VERSION, Envelope, Malformed, TooLarge

T = TypeVar("T")

_GZIP = zlib.MAX_WBITS | 16
_WORTH_COMPRESSING = 1024
_PACKED_PIECE = 4096  # which unpacks to 4 MiB at most
_LONGEST_COMPLAINT = 300


class Body(NamedTuple):
    content: bytes | bytearray
    encoding: str | None

    def headers(self) -> dict[str, str]:
        headers = {"content-type": MEDIA_TYPE, "content-length": str(len(self.content))}
        return headers if self.encoding is None else headers | {"content-encoding": self.encoding}


def is_ours(content_type: str | None) -> bool:
    """A proxy may add a charset."""
    return (content_type or "").partition(";")[0].strip().lower() == MEDIA_TYPE


async def receive(chunks: AsyncIterable[bytes], encoding: str | None, limit: int) -> Body:
    """It stays packed, so what it holds in memory its sender has had to send."""
    content = bytearray()
    async for chunk in chunks:
        content += chunk
        if len(content) > limit:
            raise TooLarge.past(limit)
    return Body(content, encoding)


def seal(call: str, message: object, *, compress: bool = True) -> Body:
    envelope = Envelope(VERSION, call, msgspec.Raw(msgspec.json.encode(message)))
    text = msgspec.json.encode(envelope)
    if compress and len(text) >= _WORTH_COMPRESSING:
        return Body(zlib.compress(text, wbits=_GZIP), "gzip")
    return Body(text, None)


def unseal(text: bytes, shape: type[T]) -> tuple[str, T]:
    """The call and the message. The version is looked at first, as it decides the shape."""
    envelope = parse(text, Envelope)
    if envelope.protocol != VERSION:
        raise Malformed(
            f"it is of another version of the protocol than {VERSION}; "
            "upgrade localsync at the older end"
        )
    return envelope.call, parse(envelope.body, shape)


def parse(text: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except RecursionError:
        raise Malformed("it is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(str(error)[:_LONGEST_COMPLAINT]) from None


def unpack(body: Body, limit: int) -> bytes:
    return b"".join(_pieces(body, limit))


def unpacked_size(body: Body, limit: int) -> int:
    """It holds only a piece at a time."""
    return sum(map(len, _pieces(body, limit)))


def _pieces(body: Body, limit: int) -> Iterator[bytes | bytearray]:
    """No more is unpacked than it takes to pass the limit."""
    encoding = (body.encoding or "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        raise Malformed("its Content-Encoding is not gzip")
    size = 0
    for piece in _gunzip(body.content) if encoding == "gzip" else [body.content]:
        size += len(piece)
        if size > limit:
            raise TooLarge.past(limit)
        yield piece


def _gunzip(content: bytes | bytearray) -> Iterator[bytes]:
    unpacker = zlib.decompressobj(_GZIP)
    try:
        for start in range(0, len(content), _PACKED_PIECE):
            yield unpacker.decompress(content[start : start + _PACKED_PIECE])
            if unpacker.unused_data:
                raise Malformed("its gzip has something after it")
    except zlib.error:
        raise Malformed("its gzip is damaged") from None
    if not unpacker.eof:
        raise Malformed("its gzip is cut short")
