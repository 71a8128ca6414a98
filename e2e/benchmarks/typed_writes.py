"""Writes under each kind of schema, to a collection in memory, where the schema weighs the most."""

from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import msgspec

import localsync
from e2e.benchmarks.measure import Figure, alone, check, row, scratch, timed
from e2e.benchmarks.turns import in_blocks

KINDS = ("dataclass", "TypedDict", "Struct", "pydantic")
WRITES = 4000
BLOCK = 200
FIELDS = {"id": int, "text": str, "done": bool, "score": int, "user": int, "tags": list[str]}


def define(kind, name, fields):
    if kind == "dataclass":
        return dataclass(type(name, (), {"__annotations__": fields}))
    if kind == "TypedDict":
        return TypedDict(name, fields)
    if kind == "Struct":
        return msgspec.defstruct(name, list(fields.items()))
    import pydantic  # here, so that it adds nothing to the memory of the other processes

    return pydantic.create_model(name, **fields)


def finish(draft):
    if isinstance(draft, dict):
        draft["done"] = not draft["done"]
    else:
        draft.done = not draft.done


async def microseconds(write, items, rows_in_each=1):
    """For each row written."""
    times = []
    for block in in_blocks(items, BLOCK // rows_in_each):
        with timed(times):
            for item in block:
                await write(item)
    return sum(times) / WRITES * 1e6


async def our_typed_writes(kind):
    meta = define(kind, "Meta", {"owner": str, "rank": int})
    todo = define(kind, "Todo", FIELDS | {"meta": meta})
    rows = [todo(**each | {"meta": meta(**each["meta"])}) for each in map(row, range(WRITES))]
    batches = [rows[start : start + BLOCK] for start in range(0, WRITES, BLOCK)]
    todos = localsync.memory_collection("todos", schema=todo)
    figures = {"`put`": await microseconds(todos.put, rows)}
    await todos.clear()
    figures["`put_many`"] = await microseconds(todos.put_many, batches, BLOCK)
    keys = range(WRITES)
    figures["`update` by a mapping"] = await microseconds(
        partial(todos.update, edit={"score": -1}), keys
    )
    figures["`update` by a function"] = await microseconds(partial(todos.update, edit=finish), keys)
    edited = todos.where((localsync.F.score == -1) & (localsync.F.done == True)).count()
    check(edited, sum(not row(key)["done"] for key in keys))
    return figures


def own_typed_writes(kind, folder):
    for write, cost in alone(our_typed_writes, kind).items():
        yield Figure(f"{write}, {kind} rows", "µs", cost)


def typed():
    with scratch() as folder:
        for kind in KINDS:
            yield from own_typed_writes(kind, folder)


OWN_SIDES = {typed: [partial(own_typed_writes, kind) for kind in KINDS]}
