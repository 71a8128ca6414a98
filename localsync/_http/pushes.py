"""A push and its answers, written and read."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from localsync._http.protocol import (
    MOST_MUTATIONS,
    NOTHING,
    ORDINARY_REQUEST,
    Malformed,
    SentAnswers,
    SentMutation,
    SentPatch,
    SentPush,
    Value,
)
from localsync._http.values import read_fields, read_key, read_names, read_value, write_value
from localsync._storage.replicated.rejections import pack_refusal
from localsync._values.missing import MISSING
from localsync._values.mutations import Mutation, Patch, Refusal, is_addable

_NULL = Value(b"null")
_ROOM = ORDINARY_REQUEST - 2**12  # the rest is for the envelope and the commas


class _SentRefusal(msgspec.Struct):
    code: str
    message: str
    store: str | None
    key: Any
    fields: tuple[str, ...]


# The machine's side


def write_push(mutations: Sequence[Mutation]) -> SentPush:
    """As many as make an ordinary request, or else the first alone."""
    sent: list[SentMutation] = []
    room = _ROOM
    for mutation in mutations[:MOST_MUTATIONS]:
        written = _write_mutation(mutation)
        room -= len(msgspec.json.encode(written))
        if sent and room < 0:
            break
        sent.append(written)
    return SentPush(sent)


def _write_mutation(mutation: Mutation) -> SentMutation:
    """A withdrawn one goes without its `meta`, which may be what the gateway cannot read."""
    meta = _NULL
    if mutation.meta is not None and mutation.patches:
        meta = write_value(dict(mutation.meta))
    patches = [_write_patch(patch) for patch in mutation.patches]
    return SentMutation(
        mutation.writer, mutation.number, mutation.at, mutation.version, meta, patches
    )


def _write_patch(patch: Patch) -> SentPatch:
    sent = SentPatch(patch.store, write_value(patch.key), patch.kind, patch.checked)
    sent.set, sent.unset = _present_and_missing(patch.set)
    sent.expect, sent.absent = _present_and_missing(patch.expect)
    if patch.add:
        sent.add = write_value(dict(patch.add))
    return sent


def _present_and_missing(fields: Mapping[str, Any]) -> tuple[Value, Value]:
    present = {name: value for name, value in fields.items() if value is not MISSING}
    missing = [name for name in fields if name not in present]
    return (
        write_value(present) if present else NOTHING,
        write_value(missing) if missing else NOTHING,
    )


def read_answers(sent: SentAnswers, push: SentPush) -> list[Refusal | None]:
    if len(sent.answers) > len(push.mutations):
        raise Malformed("it has more answers than there were mutations")
    return [_read_answer(answer) for answer in sent.answers]


def _read_answer(text: Value) -> Refusal | None:
    if text == _NULL:
        return None
    try:
        sent = msgspec.convert(read_value(text, "an answer"), _SentRefusal)
    except (msgspec.ValidationError, UnicodeError):
        raise Malformed("an answer is neither null nor a refusal") from None
    return Refusal(**msgspec.structs.asdict(sent))


# The gateway's side


def read_push(sent: SentPush) -> list[Mutation]:
    """A refusal here holds up an outbox until that write is withdrawn. So whatever a machine may
    well send is left to the remote to judge."""
    highest: dict[str, int] = {}
    for each in sent.mutations:
        if each.number <= highest.get(each.writer, -1):
            raise Malformed("the numbers of a writer's mutations do not rise")
        highest[each.writer] = each.number
    return [_read_mutation(each) for each in sent.mutations]


def _read_mutation(sent: SentMutation) -> Mutation:
    meta = read_value(sent.meta, "`meta`")
    if meta is not None and type(meta) is not dict:
        raise Malformed("`meta` is neither null nor an object")
    return Mutation(
        writer=sent.writer,
        number=sent.number,
        patches=tuple(map(_read_patch, sent.patches)),
        at=sent.at,
        version=sent.version,
        meta=meta,
    )


def _read_patch(sent: SentPatch) -> Patch:
    add = read_fields(sent.add, "`add`") if sent.add else {}
    if not all(map(is_addable, add.values())):
        raise Malformed("`add` has a difference that is neither an int nor a finite Decimal")
    return Patch(
        store=sent.store,
        key=read_key(sent.key),
        kind=sent.kind,
        checked=sent.checked,
        set=_read_both(sent.set, "`set`", sent.unset, "`unset`"),
        add=add,
        expect=_read_both(sent.expect, "`expect`", sent.absent, "`absent`"),
    )


def _read_both(present: Value, its_name: str, missing: Value, their_name: str) -> dict[str, Any]:
    fields = read_fields(present, its_name) if present else {}
    if missing:
        fields |= dict.fromkeys(read_names(missing, their_name), MISSING)
    return fields


def write_answers(answers: Sequence[Refusal | None]) -> SentAnswers:
    return SentAnswers([_NULL if each is None else Value(pack_refusal(each)) for each in answers])
