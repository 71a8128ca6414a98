"""The shapes that cross the line.

Each of a user's values is a `Value`: JSON text in the form that a row has at rest. It is encoded
and checked by itself, so the limits of a row mean the same at both ends. A reply has no optional
field, so that no other JSON can pass for one. Fields that a later release adds are ignored.
"""

from datetime import datetime
from typing import Annotated, TypeAlias

import msgspec

from localsync._values.codec import MAX_INT
from localsync._values.mutations import Kind
from localsync._values.sending import LARGEST_REQUEST

VERSION = 1
MEDIA_TYPE = "application/vnd.localsync+json"
"""A browser sends no such type to another site unasked, so a cookie cannot be ridden on."""

# In bytes, once unpacked.
LARGEST_PUSH = LARGEST_REQUEST
ORDINARY_REQUEST = 2 * 2**20
"""Only a push of one large mutation needs more."""
LARGEST_REPLY = 256 * 2**20
"""A last page grows to hold all that changed meanwhile, so this is well above a push's."""

LARGEST_NESTED_CURSOR = 16 * 1024
"""For one that is no string. A wait holds its cursor, and lists take many times their text."""

MOST_MUTATIONS = 1000
MOST_STORES = 10_000
MOST_WRITERS = 20_000
LONGEST_WAIT = 300.0

Value: TypeAlias = msgspec.Raw
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=MAX_INT)]
Token: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
NOTHING = Value()


class Malformed(Exception):
    """What was read is not of this protocol. The message is fit to show to its sender."""


class UnknownZone(Malformed):
    """The sender's system has a time zone that the reader's lacks, which its owner can mend."""


class TooLarge(Exception):
    @classmethod
    def past(cls, limit: int) -> "TooLarge":
        return cls(f"it is larger than the limit of {limit // 2**20} MiB")


class Envelope(msgspec.Struct):
    """Around every request, and every reply of 200."""

    protocol: int
    call: Token
    """Random, and repeated in the reply. A cache's answer to another push must not pass for this
    one's, or a write would count as accepted that the server never had."""
    body: msgspec.Raw


class Problem(msgspec.Struct):
    """The whole body of any other reply."""

    error: str
    blocked: bool = False
    """Whether the remote raised `RemoteBlockedError`. A backend may use any status for its own."""


class SentPatch(msgspec.Struct, omit_defaults=True, gc=False):
    store: str
    key: Value
    kind: Kind
    checked: bool = False
    set: Value = NOTHING
    unset: Value = NOTHING
    add: Value = NOTHING
    expect: Value = NOTHING
    absent: Value = NOTHING


class SentMutation(msgspec.Struct):
    writer: Token
    number: Count
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    version: Count
    meta: Value
    patches: list[SentPatch]


class SentPush(msgspec.Struct):
    mutations: Annotated[list[SentMutation], msgspec.Meta(min_length=1, max_length=MOST_MUTATIONS)]


class SentAnswers(msgspec.Struct):
    answers: Annotated[list[Value], msgspec.Meta(min_length=1, max_length=MOST_MUTATIONS)]


class SentPull(msgspec.Struct):
    stores: Annotated[dict[str, str | tuple[str, ...]], msgspec.Meta(max_length=MOST_STORES)]
    cursor: Value
    writers: Annotated[list[Token], msgspec.Meta(max_length=MOST_WRITERS)]
    version: Count


class SentWait(msgspec.Struct):
    pull: SentPull
    seconds: Annotated[float, msgspec.Meta(ge=0)]


class SentPage(msgspec.Struct):
    rows: dict[str, list[Value]]
    removed: dict[str, list[Value]]
    cursor: Value
    more: bool
    reset: list[str]
    decided: dict[str, Count]
    left_out: list[str]
    """Why some rows, which no machine could store, are among the removals instead."""
