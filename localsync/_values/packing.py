"""A patch at rest. Its fields are JSON text, so a whole row is queued without being decoded."""

from collections.abc import Mapping
from typing import Any, cast

import msgspec

from localsync._values.codec import decode, encode
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.mutations import Kind, Patch

_split = msgspec.json.Decoder(tuple[msgspec.Raw, msgspec.Raw]).decode


class PackedPatch(msgspec.Struct, gc=False):
    store: str
    key: Key
    kind: Kind
    checked: bool = False
    set: bytes | None = None
    add: bytes | None = None
    expect: bytes | None = None


def pack(patch: Patch) -> PackedPatch:
    """Raises `Fault`."""
    texts = map(pack_fields, (patch.set, patch.add, patch.expect))
    return PackedPatch(patch.store, patch.key, patch.kind, patch.checked, *texts)


def unpack(packed: PackedPatch) -> Patch:
    return Patch(
        store=packed.store,
        key=packed.key,
        kind=packed.kind,
        checked=bool(packed.checked),
        set=unpack_fields(packed.set),
        add=unpack_fields(packed.add),
        expect=unpack_fields(packed.expect),
    )


def pack_fields(fields: Mapping[str, Any]) -> bytes | None:
    """An object; or if some are `MISSING`, a pair of the object and those names. None for none."""
    if not fields:
        return None
    present = {name: value for name, value in fields.items() if value is not MISSING}
    if len(present) == len(fields):
        return encode(present)
    # Each is encoded alone, or the pair would take a row at the limits past them.
    return b"[%b,%b]" % (encode(present), encode([name for name in fields if name not in present]))


def unpack_fields(text: bytes | None) -> dict[str, Any]:
    if text is None:
        return {}
    if not text.startswith(b"["):
        return cast(dict[str, Any], decode(text))
    present, missing = (decode(bytes(part)) for part in _split(text))
    return {**present, **dict.fromkeys(missing, MISSING)}
