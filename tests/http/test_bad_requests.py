"""The gateway trusts nothing in a request."""

import asyncio
import gzip
import json
import random
import tracemalloc
from collections import Counter

import pytest

from localsync.postgres import Postgres
from localsync.replication import MemoryRemote
from tests.gates import answered
from tests.gateways import gateway_to
from tests.http.spoiling import gzip_bomb, spoil, spoil_text
from tests.http.support import MIB, a_pull, a_push, calling, envelope
from tests.replication.machines import Wire
from tests.replication.servers import OTHER_SHOP, SHOP, serving, whole_row

PUT = {"store": "items", "key": 1, "kind": "put", "set": {"id": 1, "shop": SHOP}}
GOOD = json.dumps(envelope(a_push(PUT))).encode()


@pytest.fixture
async def wire():
    return Wire(MemoryRemote())


@pytest.fixture
async def caller(wire):
    async with calling(gateway_to(wire)) as caller:
        yield caller


def with_patch(**parts):
    return json.dumps(envelope(a_push(PUT, PUT | parts))).encode()


def nested(depth):
    return with_patch(set={"a": "DEEP"}).replace(b'"DEEP"', b"[" * depth + b"]" * depth)


def one_hash(tag, count=50_000):
    members = [{"$ls.int": hex(n * (2**61 - 1))} for n in range(count)]
    return with_patch(set={"a": {tag: [[m, 0] for m in members] if "dict" in tag else members}})


def long_int_beside_a_decimal():
    long, twin = {"$ls.int": hex(16**50_000)}, {"$ls.decimal": str(hash(16**50_000))}
    return with_patch(set={"a": {"$ls.set": [{"$ls.tuple": [long]}, {"$ls.tuple": [twin]}]}})


TWICE = {"mutations": a_push(PUT)["mutations"] * 2}
IN_A_FOLDER = {"$ls.time": ["01:00", 0, "../Europe"]}
MALFORMED = {
    "nothing": (lambda: b"", "truncated"),
    "not JSON": (lambda: b"<xml/>", "JSON is malformed"),
    "not UTF-8": (lambda: GOOD.replace(b"items", b"\xff"), "utf-8"),
    "cut short": (lambda: GOOD[:-9], "truncated"),
    "another version": (lambda: json.dumps(envelope(7) | {"protocol": 2}).encode(), "version"),
    "no mutation": (lambda: json.dumps(envelope({"mutations": []})).encode(), "mutations"),
    "a number twice": (lambda: json.dumps(envelope(TWICE)).encode(), "do not rise"),
    "a huge number": (lambda: json.dumps(envelope(a_push(number=2**63))).encode(), "number"),
    "no such kind": (lambda: with_patch(kind="truncate" * 10_000), "enum"),
    "a float for a key": (lambda: with_patch(key=1.5), "a key"),
    "a list for fields": (lambda: with_patch(set=[1]), "`set`"),
    "a number for a name": (lambda: with_patch(expect={"$ls.dict": [[1, 2]]}), "`expect`"),
    "text for names": (lambda: with_patch(unset="name"), "`unset`"),
    "text to add": (lambda: with_patch(add={"stock": "1"}), "`add`"),
    "an unknown tag": (lambda: with_patch(set={"a": {"$ls.pickle": ""}}), "does not decode"),
    "a level too deep": (lambda: nested(100), "100 levels"),
    "a million levels": (lambda: nested(1_000_000), "nested"),
    "a row too large": (lambda: with_patch(set={"a": "x" * 17 * MIB}), "16 MiB"),
    "a long bad payload": (lambda: with_patch(set={"a": {"$ls.float": "x" * MIB}}), "payload"),
    "a folder for a zone": (lambda: with_patch(set={"a": IN_A_FOLDER}), "not decode: a tag"),
    "a long int of a Decimal's hash": (long_int_beside_a_decimal, "one hash"),
    "a set of one hash": (lambda: one_hash("$ls.set"), "one hash"),
    "a frozenset of one hash": (lambda: one_hash("$ls.frozenset"), "one hash"),
    "a dict of one hash": (lambda: one_hash("$ls.dict"), "one hash"),
}


@pytest.mark.parametrize("case", MALFORMED)
async def test_a_malformed_body_is_a_400_that_names_the_cause(caller, wire, case):
    make, cause = MALFORMED[case]
    response = await caller.send("push", make())
    assert (response.status_code, wire.pushes) == (400, [])
    assert cause.lower() in response.json()["error"].lower()
    assert len(response.content) < 1000


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (GOOD, {"content_type": "text/plain"}),
        (GOOD, {"content_encoding": "gzip"}),
        (GOOD, {"content_encoding": "br"}),
        (gzip.compress(GOOD)[:-4], {"content_encoding": "gzip"}),
        (gzip.compress(GOOD) * 2, {"content_encoding": "gzip"}),
        (gzip.compress(gzip.compress(GOOD)), {"content_encoding": "gzip, gzip"}),
    ],
    ids=["a form's type", "no gzip", "brotli", "cut gzip", "two gzips", "gzip twice"],
)
async def test_a_body_that_is_wrongly_packed_is_a_400(caller, wire, content, headers):
    assert (await caller.send("push", content, **headers)).status_code == 400
    assert wire.pushes == []


@pytest.mark.parametrize("way", ["plain", "chunked", "gzip"])
async def test_a_push_of_64_mib_is_taken_and_one_byte_more_is_a_413(caller, wire, way):
    async def chunks(content):
        for start in range(0, len(content), MIB):
            yield content[start : start + MIB]

    for size, status in [(64 * MIB + 1, 413), (64 * MIB, 200)]:
        assert wire.pushes == []
        content = GOOD.ljust(size)
        if way == "gzip":
            response = await caller.send_gzipped("push", content)
        else:
            response = await caller.send("push", chunks(content) if way == "chunked" else content)
        assert response.status_code == status
    assert wire.server.rows["items"] == {1: PUT["set"]}


@pytest.mark.parametrize(("name", "limit"), [("push", 64), ("pull", 2), ("wait", 2)])
async def test_tiny_bodies_of_gigabytes_are_refused_in_little_memory(caller, name, limit):
    bomb = gzip_bomb(1500)
    tracemalloc.start()
    try:
        sending = [caller.send(name, bomb, content_encoding="gzip") for _ in range(6)]
        responses = await asyncio.gather(*sending)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    for response in responses:
        assert (response.status_code, f"{limit} MiB" in response.text) == (413, True)
    assert peak < 128 * MIB


async def test_a_tiny_body_of_millions_of_lists_is_a_413(caller, wire):
    lists = with_patch(set={"a": "X"}).replace(b'"X"', b"[" + b"[]," * 4_000_000 + b"0]")
    response = await caller.send_gzipped("push", lists)
    assert (response.status_code, "4 million" in response.text) == (413, True)
    assert len(wire.pushes) == 0  # not `== []`, whose failure would print every list


async def test_large_pushes_share_the_room_of_the_largest_and_ordinary_ones_need_none():
    begun, go_on = asyncio.Queue(), asyncio.Event()

    async def review(mutation):
        begun.put_nowait(mutation.writer)
        if mutation.writer != "ordinary":
            await go_on.wait()

    def send(writer, mebibytes):
        body = json.dumps(envelope(a_push(PUT, writer=writer))).encode()
        return asyncio.create_task(caller.send_gzipped("push", body.ljust(mebibytes * MIB)))

    async with calling(gateway_to(MemoryRemote(review=review))) as caller:
        sent = [send("a", 60), send("b", 4)]
        assert {await begun.get() for _ in sent} == {"a", "b"}
        sent += [send("c", 3), send("ordinary", 2)]
        assert (await answered(sent[-1])).status_code == 200
        await caller.answer("pull", a_pull())
        assert (begun.get_nowait(), begun.empty()) == ("ordinary", True)
        go_on.set()
        assert [each.status_code for each in await asyncio.gather(*sent)] == [200] * 4


def test_one_gateway_serves_on_one_loop_after_another():
    app, large = gateway_to(MemoryRemote()), gzip.compress(GOOD.ljust(33 * MIB), 1)

    async def push_two_that_take_turns():
        async with calling(app) as caller:
            sending = [caller.send("push", large, content_encoding="gzip") for _ in range(2)]
            return [response.status_code for response in await asyncio.gather(*sending)]

    assert [asyncio.run(push_two_that_take_turns()) for _ in range(2)] == [[200, 200]] * 2


async def test_a_wait_cannot_make_a_worker_hold_a_large_cursor_of_lists(caller):
    response = await caller.call("wait", {"pull": a_pull([[]] * 10_000), "seconds": 0})
    assert (response.status_code, "16 KiB" in response.text) == (400, True)
    assert await caller.answer("wait", {"pull": a_pull("x" * MIB), "seconds": 0}) == {}


async def test_a_push_that_breaks_off_is_not_applied_and_is_no_error(caller, wire, caplog):
    _, writer = await asyncio.open_connection("127.0.0.1", caller.client.base_url.port)
    head = "POST /push HTTP/1.1\r\nhost: x\r\ncontent-type: application/vnd.localsync+json\r\n"
    writer.write(f"{head}content-length: {len(GOOD) + 1}\r\n\r\n".encode() + GOOD)
    writer.close()
    await writer.wait_closed()
    await caller.answer("pull", a_pull())
    assert (wire.pushes, caplog.text) == ([], "")


async def test_only_the_three_posts_are_served(caller):
    assert (await caller.client.get("pull")).status_code == 405
    assert (await caller.call("install", {})).status_code == 404


# Generated requests, before a PostgreSQL that has another scope's rows

SECRET_KEY = 987654321
THEIRS = {
    ("items", key): whole_row("items", key, shop=OTHER_SHOP, name="their-secret", stock=1)
    for key in (2, SECRET_KEY)
}


@pytest.fixture
async def shop(postgres_url, direct_url):
    async with serving("scoped", (postgres_url, direct_url)) as server:
        await server.commit(THEIRS | {("items", 1): whole_row("items", 1, name="ours", stock=5)})
        yield server


async def other_shops(shop):
    found = await shop.session.execute("SELECT * FROM items WHERE shop <> %s ORDER BY id", [SHOP])
    return await found.fetchall()


def assert_it_tells_nothing(response, request):
    assert response.status_code in (200, 400, 409), (response.text, request[:2000])
    assert "their-secret" not in response.text and str(SECRET_KEY) not in response.text


async def test_generated_bodies_get_clear_answers_and_stay_within_the_scope(shop, caplog):
    chance, statuses, before = random.Random(14), Counter(), await other_shops(shop)
    fields = {"set": {"name": "x"}, "unset": ["note"], "add": {"stock": 1}, "absent": ["price"]}
    patches = [
        {"store": "items", "key": 1, "kind": "update", "checked": True, "expect": {}} | fields,
        {"store": "items", "key": 2, "kind": "update", "checked": True, "expect": {"stock": 1}},
        {"store": "items", "key": 2, "kind": "put", "set": {"id": 2, "shop": SHOP}},
        {"store": "items", "key": 2, "kind": "delete"},
        {"store": "items", "key": 3, "kind": "put", "set": {"id": 3, "shop": SHOP, "price": 1}},
    ]
    pull = a_pull(stores={"items": "id", "seats": ["hall", "number"]})
    async with calling(gateway_to(shop.remote)) as caller:
        for number in range(500):
            push = a_push(chance.choice(patches), number=number, writer=f"w{number}")
            wait = {"pull": pull, "seconds": 0}
            name, body = chance.choice([*[("push", push)] * 4, ("pull", pull), ("wait", wait)])
            text = spoil_text(chance, envelope(body))
            if name == "wait" and b'"seconds": 0}' not in text:
                continue  # it might rightly wait
            response = await caller.send(name, text)
            assert_it_tells_nothing(response, text)
            statuses[response.status_code] += 1

        last = {"store": "items", "key": 9, "kind": "insert", "set": {"id": 9, "shop": SHOP}}
        assert await caller.answer("push", a_push(last)) == {"answers": [None]}
    assert ("items", 9) in await shop.rows()
    assert await other_shops(shop) == before
    assert min(statuses[status] for status in (200, 400, 409)) > 10, statuses
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_generated_cursors_and_another_scopes_show_nothing_of_it(shop, postgres_url):
    async with (
        Postgres(postgres_url) as server,
        calling(gateway_to(server.scoped({"shop": OTHER_SHOP}))) as their_caller,
        calling(gateway_to(shop.remote)) as caller,
    ):
        theirs = (await their_caller.answer("pull", a_pull()))["cursor"]
        ours = (await caller.answer("pull", a_pull()))["cursor"]
        await shop.commit({("items", SECRET_KEY): None, ("items", 2): THEIRS["items", 2]})

        page = await caller.answer("pull", a_pull(theirs))
        assert (page["reset"], [row["id"] for row in page["rows"]["items"]]) == (["items"], [1])

        # Ours, as it is in the middle of a long read of the log, and of a load.
        sweeping, loading = json.loads(ours), json.loads(ours)
        sweeping[5] = [[sweeping[4][0] + 1, []], ["items", 0, 0, 0]]
        loading[6:8] = ["items"], ["0"]
        chance, resets = random.Random(14), Counter()
        for _ in range(200):
            start = chance.choice([json.loads(ours), json.loads(theirs), sweeping, loading])
            cursor = spoil_text(chance, start).decode(errors="replace")
            cursor = spoil(chance, [cursor])[:1] if chance.random() < 0.1 else cursor
            response = await caller.call("pull", a_pull(cursor))
            assert_it_tells_nothing(response, cursor)
            if isinstance(cursor, str):
                resets[bool(response.json()["body"]["reset"])] += 1
        assert min(resets[True], resets[False]) > 5, resets


async def test_one_scope_cannot_suppress_or_hear_of_anothers_writes(shop, postgres_url):
    """It uses the same numbers, and knows all of their mutation but its writer."""
    mine = {"store": "items", "key": 1, "kind": "update", "add": {"stock": 1}}
    async with (
        Postgres(postgres_url) as server,
        calling(gateway_to(server.scoped({"shop": OTHER_SHOP}))) as intruder,
        calling(gateway_to(shop.remote)) as caller,
    ):
        [refusal] = (await intruder.answer("push", a_push(mine, number=99, writer="w")))["answers"]
        assert refusal["code"] == "gone"
        assert await caller.answer("push", a_push(mine)) == {"answers": [None]}
        page = await intruder.answer("pull", a_pull() | {"writers": ["w", "%", "*"]})
    assert page["decided"] == {"w": 99}
    assert (await shop.rows())["items", 1]["stock"] == 6
