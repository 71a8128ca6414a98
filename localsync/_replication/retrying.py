"""A rejected mutation as a new write. It is a transaction, so it shows at once, keeps its place
among the connection's writes, and leaves the rejections in the commit that queues it."""

from dataclasses import replace

from localsync._backends.engine import Engine
from localsync._operations.store import Outcome, Store, no_result
from localsync._state.collection import CollectionState
from localsync._values.codec import Fault, decode, encode
from localsync._values.journal import Resend, encode_meta
from localsync._values.mutations import Mutation, Patch, apply_patch
from localsync._values.packing import PackedPatch, pack, unpack
from localsync._values.records import Record
from localsync._writes.pending import PendingWrite, running
from localsync._writes.writer import InnerWrite


def retry(engine: Engine, mutation: Mutation, *, force: bool) -> PendingWrite | InnerWrite:
    engine.check_open()
    if running.write is not None:
        raise RuntimeError("a retry is a write of its own, and cannot be part of a transaction")
    if not mutation.patches:
        raise ValueError("this rejection was retried or dismissed already")
    states = {patch.store: _collection(engine, patch.store) for patch in mutation.patches}
    patches = [
        _pack(states[patch.store], _forced(patch) if force else patch) for patch in mutation.patches
    ]
    resend = Resend(mutation.writer, mutation.number, mutation.version, patches)

    def body() -> Outcome:
        assert running.write is not None
        prediction = running.write.prediction
        prediction.keep_journal().resend = resend
        for patch in patches:
            state = states[patch.store]
            _lay(prediction.touch(state), state, patch)
        return no_result

    meta = encode_meta(None if mutation.meta is None else dict(mutation.meta))
    return engine.writer.transaction(body, None, meta)


def _collection(engine: Engine, store: str) -> CollectionState:
    if store not in engine.collections:
        raise ValueError(
            f"the rejected write changes the store {store!r}, which this connection has not "
            f"opened; call db.collection({store!r}) first"
        )
    return engine.collections[store]


def _forced(patch: Patch) -> Patch:
    kind = "put" if patch.kind == "insert" else patch.kind
    return replace(patch, kind=kind, checked=False, expect={})


def _pack(state: CollectionState, patch: Patch) -> PackedPatch:
    try:
        return pack(replace(patch, key=state.codec.check_key(patch.key)))
    except Fault as fault:
        raise state.codec.error(patch.key, fault) from fault.__cause__


def _lay(store: Store, state: CollectionState, patch: PackedPatch) -> None:
    old = store.read(patch.key)
    try:
        row = apply_patch(None if old is None else decode(old.text), unpack(patch))
        store.write("retry", {patch.key: None if row is None else Record(encode(row))})
    except Fault as fault:
        raise state.codec.error(patch.key, fault) from fault.__cause__
