"""A machine trusts nothing in a reply."""

import asyncio
import gzip
import json
import random
import tracemalloc
from collections import Counter

import pytest

from localsync.http import Http
from localsync.replication import Page, Patch, Pull, Refusal
from tests.gates import outcome
from tests.http.spoiling import gzip_bomb, spoil_text
from tests.http.support import MEDIA_TYPE, MIB, envelope, listening, read_request, reply, replying
from tests.replication.conformance import Writer
from tests.replication.machines import Wire

TODOS = Pull(stores={"todos": "id"})
MUTATION = Writer()(Patch(store="todos", key=1, kind="delete"))
REFUSAL = {"code": "gone", "message": "no row", "store": "todos", "key": 1, "fields": ["a"]}
PAGE = {
    "rows": {"todos": [{"id": 2, "due": {"$ls.date": "2026-01-05"}}]},
    "removed": {"todos": [3]},
    "cursor": "c",
    "more": False,
    "reset": [],
    "decided": {},
    "left_out": [],
}
GOOD = {"push": {"answers": [REFUSAL]}, "pull": PAGE, "wait": {}}


def call(http, name):
    return http.push([MUTATION]) if name == "push" else getattr(http, name)(TODOS)


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("push", {"answers": []}, "length"),
        ("push", {"answers": [None, None]}, "more answers"),
        ("push", {"answers": [False]}, "neither null nor a refusal"),
        ("push", {"answers": [{}]}, "neither null nor a refusal"),
        ("push", PAGE, "answers"),
        ("pull", {}, "rows"),
        ("pull", PAGE | {"cursor": None}, "cursor"),
        ("pull", PAGE | {"more": 0}, "more"),
        ("pull", PAGE | {"rows": {"todos": [[]]}}, "a row"),
        ("pull", PAGE | {"rows": {"todos": [{"id": {"$ls.uuid": "x"}}]}}, "a row"),
        ("pull", PAGE | {"removed": {"todos": [None]}}, "a key"),
        ("pull", PAGE | {"decided": {"w": -1}}, "decided"),
    ],
)
async def test_a_malformed_reply_is_a_failure_that_names_the_cause(name, body, cause):
    serve = replying(lambda _, sent: reply(envelope(body, sent["call"])))
    async with listening(serve) as url, Http(url) as http:
        with pytest.raises(ConnectionError, match=f"cannot be used: .*{cause}"):
            await call(http, name)


async def test_a_generated_reply_is_a_failure_or_is_well_formed_and_never_accepts_by_mistake():
    chance, texts, kinds = random.Random(14), [], Counter()

    def spoilt(name, sent):
        texts.append(spoil_text(chance, envelope(GOOD[name], sent["call"])))
        if chance.random() < 0.7:
            return reply(texts[-1], chance.choice([200] * 8 + [400, 500]))
        packed = gzip.compress(texts[-1])
        return reply(packed[: chance.choice([None, None, -1, 20])], content_encoding="gzip")

    async with listening(replying(spoilt)) as url, Http(url) as http:
        for _ in range(500):
            name = chance.choice(["push", "push", "pull", "pull", "wait"])
            result = await outcome(call(http, name))
            kinds[type(result)] += 1
            if isinstance(result, Exception):
                assert type(result) is ConnectionError, texts[-1][:2000]
                assert len(str(result)) < 1500
            elif result == [None]:
                assert json.loads(texts[-1])["body"]["answers"] == [None]
            elif name == "push":
                [refusal] = result
                assert type(refusal) is Refusal and type(refusal.code) is str
            elif name == "pull":
                assert result.cursor is not None and type(result.more) is bool
                assert all(type(row) is dict for rows in result.rows.values() for row in rows)
    assert min(kinds[kind] for kind in (ConnectionError, list, Page)) > 10, kinds


async def test_a_machine_that_is_fed_generated_replies_loses_no_write(fleet):
    """Each is spoilt from a reply to another request, or from the wrong kind of reply."""
    chance = random.Random(14)

    def spoilt(name, sent):
        if name == "push" and chance.random() < 0.5:
            return reply(spoil_text(chance, envelope({"answers": [None]}, "an earlier call")))
        return reply(spoil_text(chance, envelope(PAGE, sent["call"])))

    url = await fleet.enter_async_context(listening(replying(spoilt)))
    wire = Wire(await fleet.enter_async_context(Http(url)))
    machine = await fleet.start(wire=wire, loaded=False)
    keys = range(100, 140)
    for key in keys:
        await machine.todos.insert({"id": key})
        pushes = len(wire.pushes)
        hurrying = asyncio.create_task(machine.replication.sync())
        await wire.until(lambda pushes=pushes: len(wire.pushes) > pushes)
        hurrying.cancel()
    assert machine.replication.status.unsent == len(keys)
    assert set(keys) <= set(machine.todos)

    wire.server = fleet.server
    await machine.sync()
    assert dict(machine.todos) == fleet.server.rows["todos"] == {key: {"id": key} for key in keys}
    assert await machine.codes() == []


async def test_a_tiny_reply_of_gigabytes_is_refused_in_bounded_memory():
    bomb = reply(gzip_bomb(4000), content_encoding="gzip")
    async with listening(replying(lambda *_: bomb)) as url, Http(url) as http:
        tracemalloc.start()
        try:
            with pytest.raises(ConnectionError, match="limit of 256 MiB"):
                await http.pull(TODOS)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 600 * MIB


@pytest.mark.parametrize(
    ("status", "content_type"),
    [(200, "text/html"), (200, MEDIA_TYPE), (500, MEDIA_TYPE)],
)
async def test_a_reply_that_never_ends_is_given_up(status, content_type):
    async def pour(reader, writer):
        await read_request(reader)
        writer.write(reply(b"", status, content_type, content_length=2**50))
        while True:
            writer.write(b" " * MIB)
            await writer.drain()

    async with listening(pour) as url, Http(url) as http:
        with pytest.raises(ConnectionError):
            await http.pull(TODOS)
