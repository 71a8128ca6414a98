"""What a machine writes reaches another unchanged, whatever its kind or size, on any line."""

import asyncio
import itertools
import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given, settings

from localsync import MISSING
from localsync.http import Http
from localsync.replication import MemoryRemote, Page, Patch, Pull, Refusal
from tests.gates import answered
from tests.gateways import gateway_to, over_http, serving_app
from tests.http.support import MIB, Line, calling, listening, read_request, reply
from tests.replication.conformance import Writer
from tests.values.strategies import fields, keys, spelled, texts, values

ITEMS = Pull(stores={"items": "id"})


def put(row):
    return Writer()(Patch(store="items", key=row["id"], kind="put", set=row))


class Recorder:
    """A remote that keeps what it was last asked, and answers as it is told."""

    asked = answer = None

    async def push(self, mutations):
        self.asked = mutations
        return self.answer

    pull = push


@pytest.fixture
async def recorded():
    recorder = Recorder()
    async with over_http(recorder) as http:
        yield recorder, http


@settings(max_examples=60)
@given(key=keys, row=fields, name=texts, value=values)
async def test_every_value_crosses_unchanged_each_way(recorded, key, row, name, value):
    recorder, http = recorded
    gone = {f"{name} gone": MISSING}
    patch = Patch(store="é's", key=(key, 1), kind="update", set=row | gone, expect=row | gone)
    mutation = Writer()(patch, meta={"value": value}, version=3)
    recorder.answer = [Refusal(code=name, message=name, store=name, key=key, fields=(name,))]
    assert await http.push([mutation]) == recorder.answer
    [sent] = recorder.asked
    assert (sent.id, sent.at, sent.version) == (mutation.id, mutation.at, 3)
    assert spelled(sent.meta) == spelled(mutation.meta)
    assert spelled(vars(sent.patches[0])) == spelled(vars(patch))

    rows, removed = {"é's": [row | {"id": key}]}, {"pairs": [(key, 1)]}
    recorder.answer = Page(rows=rows, removed=removed, cursor=[value])
    request = Pull(stores={"é's": "id", "pairs": ("a", "b")}, cursor=[value], version=3)
    page = await http.pull(request)
    assert spelled(vars(page)) == spelled(vars(recorder.answer))
    assert spelled(vars(recorder.asked)) == spelled(vars(request))


def deepest_row():
    value = {1: None}
    for _ in range(98):
        value = {1: value}  # each level of it is three of JSON
    return {"id": 1, "value": value}


def largest_row():
    return {"id": 1, "text": "x" * (16 * MIB - len('{"id":1,"text":""}'))}


def row_with_equal_hashes():
    return {"id": 1, "corners": set(itertools.product((-1, -2), repeat=8)), "long": {1 << 4148, 1}}


@pytest.mark.parametrize("make", [deepest_row, largest_row, row_with_equal_hashes])
async def test_a_row_at_a_limit_crosses(make):
    row = make()
    async with over_http(MemoryRemote()) as http:
        assert await http.push([put(row)]) == [None]
        assert (await http.pull(ITEMS)).rows == {"items": [row]}


async def test_a_push_past_the_limit_of_one_request_goes_in_several():
    server, outbox = MemoryRemote(), [put({"id": n, "text": "x" * 700_000}) for n in range(7)]
    outbox.insert(3, put({"id": "large", "text": "x" * 3 * MIB}))
    sizes = []
    async with over_http(server) as http:
        while sum(sizes) < len(outbox):
            sizes.append(len(await http.push(outbox[sum(sizes) :])))
    assert sizes == [2, 1, 1, 2, 2]
    assert len(server.rows["items"]) == 8


async def test_a_row_that_cannot_be_stored_is_left_out_and_stops_nothing(recorded, caplog):
    recorder, http = recorded
    rows = [{"id": 1, "text": "x" * 17 * MIB}, {"id": 2}, {"id": 3, "odd": object()}, {"id": 1.5}]
    recorder.answer = Page(rows={"items": rows}, removed={"items": [4, None]}, cursor=1)
    page = await http.pull(ITEMS)
    assert (page.rows, page.removed) == ({"items": [{"id": 2}]}, {"items": [4, 1, 3]})
    assert "16 MiB" in caplog.text


async def test_nothing_crosses_that_was_not_asked_for(recorded):
    recorder, http = recorded
    secrets = {"secrets": [{"id": 1}]}
    recorder.answer = Page(
        rows=secrets, removed={"secrets": [2]}, reset=["secrets"], decided={"other": 1}, cursor=1
    )
    assert await http.pull(ITEMS) == Page(cursor=1)


async def test_large_bodies_are_compressed_each_way():
    row = {"id": 1, "text": "the same again, " * 50_000}
    async with serving_app(gateway_to(MemoryRemote())) as url:
        line = Line(url)
        async with listening(line) as near, Http(near) as http:
            await http.push([put(row)])
            assert (await http.pull(ITEMS)).rows == {"items": [row]}
    assert 0 < line.passed["up"] < 10_000
    assert 0 < line.passed["down"] < 10_000


async def test_a_large_row_crosses_a_line_that_takes_longer_than_the_timeout():
    """At 16 KiB for each rest, it takes over 2.5 s each way."""
    row = {"id": 1, "photo": random.Random(1).randbytes(2 * MIB)}
    server = MemoryRemote()
    server.put("photos", row)
    async with (
        serving_app(gateway_to(server)) as url,
        listening(Line(url, rest=0.02)) as near,
        Http(near, timeout=2) as http,
    ):
        answers, page = await asyncio.gather(
            http.push([put(row)]), http.pull(Pull(stores={"photos": "id"}))
        )
    assert (answers, server.rows["items"], page.rows) == ([None], {1: row}, {"photos": [row]})


@pytest.mark.parametrize("stalls", ["reading", "before its reply", "in its reply"])
async def test_a_call_that_makes_no_progress_times_out(stalls):
    async def stall(reader, writer):
        if stalls != "reading":
            await read_request(reader)
        if stalls == "in its reply":
            writer.write(reply(b"x" * 100)[:-50])
        await asyncio.Event().wait()

    row = {"id": 1, "photo": random.Random(1).randbytes(MIB)}
    async with listening(stall) as url, Http(url, timeout=0.1) as http:
        with pytest.raises(TimeoutError, match=r"no progress .* 0\.1 seconds"):
            await answered(http.push([put(row)]))


async def test_a_large_push_gets_through_a_proxy_that_takes_it_whole_and_is_then_slow():
    async def hold(reader, writer):
        _, sent = await read_request(reader)
        await asyncio.sleep(0.25)
        writer.write(reply(sent | {"body": {"answers": [None]}}))

    mutation = put({"id": 1, "photo": random.Random(1).randbytes(100_000)})
    outcomes = []
    async with listening(hold) as url, Http(url, timeout=0.1) as http:
        while [None] not in outcomes and len(outcomes) < 10:
            outcomes += await asyncio.gather(http.push([mutation]), return_exceptions=True)
    assert outcomes[-1] == [None]


async def test_the_protocols_page_shows_real_exchanges():
    page = Path(__file__).parents[2] / "docs/protocol.md"
    blocks = re.findall(r"(?ms)^```json\n(.*?)^```", page.read_text("utf-8"))
    messages = iter(map(json.loads, blocks))
    async with calling(gateway_to(MemoryRemote())) as caller:
        for name in ("push", "pull", "wait"):
            answer, shown = await caller.answer(name, next(messages)), next(messages)
            if name == "pull":
                answer["cursor"][0] = shown["cursor"][0]  # which is random
            assert answer == shown
