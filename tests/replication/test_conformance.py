"""What every remote must do, on each kind of server and by each route to it."""

import asyncio
import copy
import dataclasses
import itertools
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from localsync import MISSING
from localsync.replication import MemoryRemote, Refusal
from tests.gates import answered
from tests.replication.conformance import (
    ROUTES,
    Mirror,
    Writer,
    codes,
    delete,
    insert,
    item,
    mentioned,
    push_all,
    put,
    update,
)
from tests.replication.servers import KEYS, KINDS, serving, urls_for, whole_row

A_KEY = {"items": 1, "seats": ("A", 12), "sales": UUID(int=5)}


class Subject:
    """The remote under test, and the backend behind it. It starts with one item, milk."""

    def __init__(self, server, remote):
        self.server, self.remote = server, remote
        self.write = Writer()

    async def push(self, *mutations):
        return await push_all(self.remote, *mutations)

    async def decide(self, *patches):
        """The answer to a new mutation."""
        [answer] = await self.push(self.write(*patches))
        return answer

    async def store(self, *rows):
        await self.server.commit({("items", row["id"]): row for row in rows})

    async def items(self):
        rows = await self.server.rows()
        return {key: row for (store, key), row in rows.items() if store == "items"}

    async def stock(self):
        return (await self.items())[1]["stock"]

    async def mirror(self, stores=KEYS):
        mirror = Mirror(self.remote, stores)
        await mirror.catch_up()
        return mirror


MILK = item(1, name="milk", note="cold", stock=10, price=Decimal("1.50"))


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param, urls_for(request.param, request)


@pytest.fixture(params=ROUTES)
async def start(request, kind):
    """Starts the test's one server, with a review or without."""
    async with AsyncExitStack() as stack:

        async def start(review=None):
            server = await stack.enter_async_context(serving(*kind, review=review))
            remote = await stack.enter_async_context(ROUTES[request.param](server.remote))
            subject = Subject(server, remote)
            await subject.store(MILK)
            return subject

        yield start


@pytest.fixture
async def it(start):
    return await start()


def sale(amount=1):
    return update(1, add={"stock": -amount}, expect={})


def without_nulls(row):
    """A table has a null where a dict has no field."""
    return {name: value for name, value in row.items() if value is not None}


# What a patch does


@pytest.mark.parametrize("store", KEYS)
async def test_a_row_is_inserted_updated_and_deleted_by_each_kind_of_key(it, store):
    await it.server.commit({("items", 1): None})
    key, mirror = A_KEY[store], await it.mirror()
    for patch, row in [
        (insert(key, store=store, name="a"), whole_row(store, key, name="a")),
        (update(key, store=store, name="b", expect={"name": "a"}), whole_row(store, key, name="b")),
        (delete(key, store=store, expect={}), None),
    ]:
        assert await it.decide(patch) is None
        await mirror.catch_up()
        assert mirror.rows == await it.server.rows() == ({(store, key): row} if row else {})


async def test_updates_of_different_fields_merge(it):
    mine = Writer()(update(1, name="oat", expect={"name": "milk"}))
    yours = Writer()(update(1, note="warm", expect={"note": "cold"}))
    assert await it.push(mine, yours) == [None, None]
    assert await it.items() == {1: MILK | {"name": "oat", "note": "warm"}}


async def test_of_unchecked_writes_the_last_to_arrive_wins(it):
    newer = Writer()(update(1, name="newer"), at=datetime(2030, 1, 1, tzinfo=UTC))
    older = Writer()(update(1, name="older"), at=datetime(2020, 1, 1, tzinfo=UTC))
    assert await it.push(newer, older) == [None, None]
    assert await it.items() == {1: MILK | {"name": "older"}}


async def test_a_put_makes_the_row_or_sets_the_fields_that_it_has(it):
    assert await it.decide(put(1, name="oat"), put(2, name="tea")) is None
    items = await it.items()
    assert items[1] == MILK | {"name": "oat"}
    assert without_nulls(items[2]) == without_nulls(item(2, name="tea"))


async def test_a_deleted_field_has_no_value_and_can_be_expected_so(it):
    assert await it.decide(update(1, note=MISSING)) is None
    assert (await it.items())[1].get("note") is None
    assert await it.decide(update(1, note="new", expect={"note": MISSING})) is None
    assert (await it.decide(update(1, note="late", expect={"note": MISSING}))).code == "conflict"
    assert await it.items() == {1: MILK | {"note": "new"}}


async def test_differences_add_up_exactly_and_a_null_counts_as_zero(it):
    patch = update(1, add={"stock": -3, "price": Decimal("0.10"), "stamp": 2**53 + 1}, expect={})
    assert await it.push(Writer()(patch), Writer()(patch)) == [None, None]
    assert await it.items() == {1: MILK | {"stock": 4, "price": Decimal("1.7"), "stamp": 2**54 + 2}}


async def test_a_difference_for_what_is_no_number_is_invalid(it):
    assert (await it.decide(update(1, add={"name": 1}, expect={}))).code == "invalid"
    assert await it.items() == {1: MILK}


async def test_an_unchecked_delete_of_no_row_is_accepted(it):
    assert await it.decide(delete(2)) is None


async def test_patches_are_applied_in_call_order(it):
    patches = [
        insert(2, name="first", stock=1),
        update(2, name="second", add={"stock": 4}),
        delete(1, expect={}),
        insert(1, checked=False, name="again"),
        insert(3),
        delete(3),
    ]
    assert await it.decide(*patches) is None
    assert await it.items() == {1: item(1, name="again"), 2: item(2, name="second", stock=5)}


# Checks

CHECKED_PUT = dataclasses.replace(put(1, name="oat"), checked=True, expect={"name": "milk"})
REFUSED = {
    "an insert of a taken key": (insert(1), "exists"),
    "an unchecked insert of a taken key": (insert(1, checked=False), "exists"),
    "an update of no row": (update(2, name="x"), "gone"),
    "a checked update of no row": (update(2, name="x", expect={"name": "tea"}), "gone"),
    "a difference for no row": (update(2, add={"stock": 1}, expect={}), "gone"),
    "a checked delete of no row": (delete(2, expect={}), "gone"),
    "a checked put of no row": (dataclasses.replace(put(2, name="x"), checked=True), "gone"),
    "an update of a changed field": (update(1, name="x", expect={"name": "tea"}), "conflict"),
    "an update of a field that was null": (update(1, name="x", expect={"name": None}), "conflict"),
    "a delete of a changed row": (delete(1, expect={"name": "tea", "stock": 10}), "conflict"),
    "a put over a changed row": (dataclasses.replace(CHECKED_PUT, expect={"name": ""}), "conflict"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_a_refusal_names_its_row_and_nothing_of_the_mutation_is_applied(it, case):
    patch, code = REFUSED[case]
    mirror = await it.mirror()
    refusal = await it.decide(insert(8), insert(("A", 1), store="seats"), patch, insert(9))
    assert (refusal.code, refusal.store, refusal.key) == (code, "items", patch.key)
    assert refusal.message
    await mirror.catch_up()
    assert mirror.rows == await it.server.rows() == {("items", 1): MILK}


async def test_a_conflict_names_the_fields_that_changed(it):
    expect = {"name": "tea", "note": "cold", "stock": 9}
    refusal = await it.decide(update(1, name="x", note="y", stock=0, expect=expect))
    assert sorted(refusal.fields) == ["name", "stock"]


async def test_a_refusal_gives_a_key_of_several_fields_as_a_tuple(it):
    refusal = await it.decide(update(("A", 1), store="seats", name="x"))
    assert (refusal.code, refusal.store, refusal.key) == ("gone", "seats", ("A", 1))


async def test_a_checked_write_passes_where_the_row_is_as_it_expects(it):
    assert await it.decide(CHECKED_PUT) is None
    expect = {"stamp": None, "price": Decimal("1.5")}
    assert await it.decide(update(1, stamp=1, price=Decimal(2), expect=expect)) is None
    assert await it.items() == {1: MILK | {"name": "oat", "stamp": 1, "price": 2}}
    assert await it.decide(delete(1, expect={"name": "oat", "stock": 10})) is None
    assert await it.items() == {}


async def test_a_field_that_is_not_expected_is_not_checked(it):
    assert await it.decide(update(1, name="oat", note="any", expect={"name": "milk"})) is None


async def test_a_check_covers_a_field_that_a_later_patch_changes(it):
    first = update(1, name="oat", expect={"name": "milk", "note": "warm"})
    refusal = await it.decide(first, update(1, note="hot"))
    assert (refusal.code, list(refusal.fields)) == ("conflict", ["note"])


async def test_every_check_is_made_before_the_first_patch(it):
    failing_patch, failing_check = update(2, name="x"), update(1, name="x", expect={"name": "tea"})
    assert (await it.decide(failing_patch, failing_check)).code == "conflict"


async def test_of_racing_checked_writes_exactly_one_is_accepted(it):
    rivals = [Writer()(update(1, stock=n, expect={"stock": 10})) for n in range(6)]
    answers = [answer for [answer] in await asyncio.gather(*map(it.push, rivals))]
    assert sorted(codes(answers), key=bool) == [None, *["conflict"] * 5]
    assert await it.stock() == answers.index(None)


async def test_of_racing_inserts_exactly_one_is_accepted(it):
    rivals = [Writer()(insert(2, stock=n)) for n in range(6)]
    answers = [answer for [answer] in await asyncio.gather(*map(it.push, rivals))]
    assert sorted(codes(answers), key=bool) == [None, *["exists"] * 5]
    assert (await it.items())[2]["stock"] == answers.index(None)


async def test_racing_puts_of_a_new_row_are_all_accepted(it):
    rivals = [Writer()(put(2, stock=n)) for n in range(6)]
    assert await asyncio.gather(*map(it.push, rivals)) == [[None]] * 6


# Order, and exactly once


async def test_mutations_are_decided_in_order_across_writers_and_past_a_refusal(it):
    one, two = Writer(), Writer()
    answers = await it.push(
        two(update(1, name="a", expect={"name": "milk"})),
        one(update(1, name="lost", expect={"name": "milk"})),
        one(update(1, name="b", expect={"name": "a"})),
        two(update(1, name="c", expect={"name": "b"})),
    )
    assert codes(answers) == [None, "conflict", None, None]
    assert await it.items() == {1: MILK | {"name": "c"}}


async def test_a_mutation_that_is_sent_again_is_applied_once(it):
    first, second, third = (it.write(sale(amount)) for amount in (1, 2, 4))
    for batch in [(first,), (first,), (first, second), (second, third), (first,)]:
        assert await it.push(*batch) == [None] * len(batch)
    assert await it.stock() == 3


async def test_an_accepted_mutation_stays_accepted_though_it_would_now_fail(it):
    mutation = it.write(insert(2), update(1, name="oat", expect={"name": "milk"}))
    assert await it.push(mutation) == await it.push(mutation) == [None]


async def test_a_refused_mutation_gets_the_same_refusal_though_it_would_now_pass(it):
    refused = it.write(update(1, name="x", expect={"name": "tea"}))
    later = it.write(update(1, name="tea"))
    first = await it.push(refused, later)
    assert codes(first) == ["conflict", None]
    assert await it.push(refused, later) == first
    assert await it.items() == {1: MILK | {"name": "tea"}}


async def test_writers_do_not_share_their_numbers(it):
    assert await it.push(Writer()(sale()), Writer()(sale()), Writer()(sale())) == [None] * 3
    assert await it.stock() == 7


async def test_racing_pushes_of_one_outbox_apply_it_once_and_agree(it):
    one, two = Writer(), Writer()
    outbox = []
    for _ in range(10):
        outbox += [one(sale()), two(sale(2)), one(insert(1))]
    answers = await asyncio.gather(*(it.push(*outbox) for _ in range(4)))
    assert codes(answers[0]) == [None, None, "exists"] * 10
    assert answers == [answers[0]] * 4
    assert await it.stock() == -20


async def test_a_long_outbox_is_applied_whole(it):
    assert await it.push(*(it.write(sale()) for _ in range(600))) == [None] * 600
    assert await it.stock() == -590


@pytest.mark.parametrize("turns", [0, 1, 3, 10, 100])
async def test_a_push_that_was_given_up_can_be_sent_again(it, turns):
    outbox = [it.write(sale()) for _ in range(40)]
    await it.push(outbox[0])
    abandoned = asyncio.create_task(it.push(*outbox))
    for _ in range(turns):
        await asyncio.sleep(0)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    assert await it.push(*outbox) == [None] * 40
    assert await it.stock() == -30


async def test_a_withdrawn_mutation_is_refused_for_good(it):
    mutation, later = it.write(sale()), it.write(sale(2))
    answers = await it.push(dataclasses.replace(mutation, patches=()), later)
    assert codes(answers) == ["withdrawn", None]
    assert await it.push(mutation, later) == answers
    assert await it.stock() == 8


async def test_a_withdrawal_that_comes_late_gets_the_first_answer(it):
    outbox = [it.write(sale()), it.write(insert(1))]
    first = await it.push(*outbox)
    assert codes(first) == [None, "exists"]
    assert await it.push(*(dataclasses.replace(each, patches=()) for each in outbox)) == first


# Pulls


async def test_a_first_pull_gives_every_row_of_the_stores_asked_for(it):
    seat = {("seats", ("A", 1)): whole_row("seats", ("A", 1))}
    await it.server.commit(seat | {("items", 2): item(2)})
    await it.server.commit({("items", 2): None})
    assert (await it.mirror()).rows == {("items", 1): MILK} | seat
    assert (await it.mirror(["seats", "sales"])).rows == seat


async def test_a_later_pull_gives_only_the_changes_as_whole_rows(it):
    await it.store(item(2), item(3), item(4))
    mirror = await it.mirror(["items"])
    await it.server.commit({("items", 2): None, ("seats", ("A", 1)): whole_row("seats", ("A", 1))})
    await it.store(item(5))
    await it.decide(sale())
    pages = await mirror.catch_up()
    assert mentioned(pages) == {("items", 1), ("items", 2), ("items", 5)}
    assert not any(page.reset for page in pages)
    assert {key: row for (_, key), row in mirror.rows.items()} == await it.items()
    assert mentioned(await mirror.catch_up()) == set()


async def test_a_row_that_went_and_came_back_is_there_and_the_reverse_is_not(it):
    mirror = await it.mirror()
    await it.server.commit({("items", 1): None, ("items", 2): item(2)})
    await it.server.commit({("items", 1): item(1, name="back"), ("items", 2): None})
    await mirror.catch_up()
    assert mirror.rows == {("items", 1): item(1, name="back")}


async def test_a_pull_includes_the_effect_of_every_earlier_push(it):
    mirror = await it.mirror()
    for sold in range(1, 21):
        await it.decide(sale())
        await mirror.catch_up()
        assert mirror.rows["items", 1]["stock"] == 10 - sold


async def test_an_old_cursor_can_be_used_again(it):
    mirror = await it.mirror()
    restored = copy.copy(mirror)
    for key in (2, 3):
        await it.server.commit({("items", key - 1): None, ("items", key): item(key)})
        await mirror.catch_up()
    await restored.catch_up()
    assert restored.rows == mirror.rows == {("items", 3): item(3)}


async def test_a_cursor_still_works_after_a_row_has_held_it(it, db):
    mirror, cursors = await it.mirror(), await db.collection("cursors")
    await cursors.put({"id": 1, "cursor": mirror.cursor})
    mirror.cursor = cursors[1]["cursor"]
    [page] = await mirror.catch_up()
    assert not page.reset


@pytest.mark.parametrize(
    "cursor", ["", "junk", 0, 3.5, b"\0", [], [1, 2, 3], {"a": 1}, "another's"]
)
async def test_a_cursor_that_cannot_be_read_resets_every_store(it, cursor):
    if cursor == "another's":
        cursor = (await Mirror(MemoryRemote()).take_page()).cursor
    mirror = Mirror(it.remote)
    mirror.cursor, mirror.rows = cursor, {("sales", UUID(int=1)): {}, ("items", 9): item(9)}
    pages = await mirror.catch_up()
    assert set(pages[0].reset) == set(KEYS)
    assert mirror.rows == {("items", 1): MILK}


BULK = range(100, 160)


def bulk(version):
    """Several pages of rows, in two stores."""
    keys = [place for n in BULK for place in [("items", n), ("seats", ("B", n))]]
    return {place: whole_row(*place, note="x" * 40_000, stamp=version) for place in keys}


@pytest.mark.parametrize("answer", ["a load", "a transaction"])
async def test_a_large_answer_comes_in_pages_that_end_at_one_moment(it, answer):
    mirror = Mirror(it.remote) if answer == "a load" else await it.mirror()
    await it.server.commit(bulk(1))
    first = await mirror.take_page([it.write])
    assert first.more
    assert len(mentioned([first])) < len(BULK)

    sent, unsent = min(mentioned([first]) & set(bulk(1))), ("seats", ("B", BULK[-1]))
    await it.server.commit({sent: None, unsent: None, ("items", 0): item(0)})
    assert (await mirror.take_page([it.write])).more
    [answer] = await it.push(mutation := it.write(sale()))
    pages = await mirror.catch_up([it.write])
    assert mirror.rows == await it.server.rows()
    assert pages[-1].decided == {mutation.writer: mutation.number}


async def test_a_page_can_be_asked_for_again(it):
    await it.server.commit(bulk(1))
    mirror, more = Mirror(it.remote), True
    while more:
        await it.remote.pull(mirror.request())  # its reply is lost
        more = (await mirror.take_page()).more
    assert mirror.rows == await it.server.rows()


async def test_a_load_ends_though_a_row_changes_before_each_page(it):
    await it.server.commit(bulk(1))
    mirror = Mirror(it.remote)
    for pages in itertools.count():
        assert pages < 30
        await it.store(item(BULK[pages], note="y" * 40_000))
        if not (await mirror.take_page()).more:
            break
    assert mirror.rows == await it.server.rows()


async def test_the_last_page_says_how_far_each_writer_asked_about_is_decided(it):
    accepted, refused, withdrawn, unasked, unknown = (Writer() for _ in range(5))
    await it.push(accepted(sale()), unasked(sale()))
    last = [accepted(sale()), refused(insert(1)), withdrawn()]
    await it.push(*last)
    mirror = Mirror(it.remote)
    for _ in ("a load", "a pull with no change"):
        pages = await mirror.catch_up([accepted, refused, withdrawn, unknown])
        assert pages[-1].decided == {each.writer: each.number for each in last}


async def test_beside_a_push_the_rows_are_exactly_those_of_the_decided_mutations(it):
    await it.server.commit({("seats", ("A", 1)): whole_row("seats", ("A", 1), stock=0)})
    seat = update(("A", 1), store="seats", add={"stock": 1}, expect={})
    outbox = [it.write(sale(), seat) for _ in range(150)]

    async def push_in_batches():
        for first in range(0, len(outbox), 10):
            await it.push(*outbox[first : first + 10])

    mirror, sold = await it.mirror(), 0
    async with asyncio.TaskGroup() as tasks:
        pushing = tasks.create_task(push_in_batches())
        while sold < len(outbox):
            was_done = pushing.done()
            decided = (await mirror.catch_up([it.write]))[-1].decided.get(it.write.secret, 0)
            sold = sum(each.number <= decided for each in outbox)
            assert mirror.rows["items", 1]["stock"] == 10 - sold
            assert mirror.rows["seats", ("A", 1)]["stock"] == sold
            assert sold == len(outbox) or not was_done


# Waits


@pytest.mark.parametrize("author", ["the backend", "a machine"])
async def test_a_wait_returns_at_a_change_and_not_before(it, author):
    mirror = await it.mirror(["items"])
    waiting = asyncio.create_task(it.remote.wait(mirror.request()))
    seats = await it.mirror(["seats"])
    await it.server.commit({("seats", ("A", 1)): whole_row("seats", ("A", 1))})
    await answered(it.remote.wait(seats.request()))
    await seats.catch_up()
    assert not waiting.done()

    await (it.store(item(2)) if author == "the backend" else it.decide(sale()))
    await answered(waiting)
    assert mentioned(await mirror.catch_up())


async def test_a_wait_returns_for_a_change_that_came_before_it(it):
    mirror = await it.mirror()
    await it.server.commit({("items", 1): None})
    await answered(it.remote.wait(mirror.request()))


@pytest.mark.parametrize("cursor", [None, "junk"])
async def test_a_wait_returns_if_a_pull_would_load(it, cursor):
    request = dataclasses.replace(Mirror(it.remote).request(), cursor=cursor)
    await answered(it.remote.wait(request))


async def test_a_cancelled_wait_harms_no_other(it):
    request = (await it.mirror()).request()
    cancelled, kept = (asyncio.create_task(it.remote.wait(request)) for _ in range(2))
    await it.mirror()
    cancelled.cancel()
    await it.decide(sale())
    await answered(kept)


# Review


async def test_a_review_sees_the_mutation_as_it_was_sent(start):
    seen = []

    async def review(mutation):
        seen.append(mutation)

    it = await start(review)
    patch = update(1, note=MISSING, add={"price": Decimal("0.5")}, expect={"note": "cold"})
    mutation = it.write(patch, insert(UUID(int=1), store="sales"), version=3, meta={"by": "ann"})
    assert await it.push(mutation) == [None]
    assert dataclasses.replace(seen[0], patches=tuple(seen[0].patches)) == mutation
    assert (await it.items())[1]["price"] == 2


async def test_a_reviews_refusal_is_the_answer_for_good(start):
    refusal = Refusal(code="closed", message="shut", store="items", key=1, fields=("stock",))
    verdicts = [refusal, None]

    async def review(mutation):
        return verdicts.pop(0)

    it = await start(review)
    outbox = [it.write(sale()), it.write(sale(2))]
    assert await it.push(*outbox) == await it.push(*outbox) == [refusal, None]
    assert await it.stock() == 8


async def test_a_review_can_put_other_patches_in_a_mutations_place(start):
    async def review(mutation):
        return Writer()(sale(3), insert(2, name="audit"))

    it = await start(review)
    mutation = it.write(delete(1))
    assert await it.push(mutation) == await it.push(mutation) == [None]
    assert await it.items() == {1: MILK | {"stock": 7}, 2: item(2, name="audit")}
    pages = await Mirror(it.remote).catch_up([it.write])
    assert pages[-1].decided == {mutation.writer: mutation.number}


async def test_the_patches_that_a_review_gives_are_checked(start):
    async def review(mutation):
        return dataclasses.replace(mutation, patches=[sale(), delete(2, expect={})])

    it = await start(review)
    assert (await it.decide(sale())).code == "gone"
    assert await it.items() == {1: MILK}


async def test_a_review_sees_only_undecided_mutations_each_after_those_before_it(start):
    seen = {}

    async def review(mutation):
        seen[mutation.id] = await it.stock()

    it = await start(review)
    decided, withdrawn = it.write(sale()), it.write()
    new = [it.write(sale(2)), Writer()(sale(3)), it.write(sale())]
    await it.push(decided)
    seen.clear()
    assert codes(await it.push(decided, withdrawn, *new)) == [None, "withdrawn", None, None, None]
    assert seen == {new[0].id: 9, new[1].id: 7, new[2].id: 4}


@pytest.mark.parametrize("fault", ["raises", "returns nonsense"])
async def test_a_review_that_fails_rejects_nothing(start, fault):
    async def review(mutation):
        if mutation.meta == {"breaks": broken}:
            if fault == "raises":
                raise LookupError("a bug in the review")
            return True

    it, broken = await start(review), True
    outbox = [it.write(sale()), it.write(sale(2), meta={"breaks": True}), it.write(sale(4))]
    [failure] = await asyncio.gather(it.push(*outbox), return_exceptions=True)
    assert isinstance(failure, Exception)
    assert not isinstance(failure, AssertionError)
    assert await it.stock() == 9
    broken = False
    assert await it.push(*outbox) == [None] * 3
    assert await it.stock() == 3


@pytest.mark.parametrize("late_verdict", [None, Refusal(code="late", message="too late")])
async def test_a_push_that_overtakes_a_slow_review_decides_for_both(start, late_verdict):
    asked, go_on = asyncio.Event(), asyncio.Event()

    async def review(mutation):
        if not asked.is_set():
            asked.set()
            await go_on.wait()
            return late_verdict

    it = await start(review)
    outbox = [it.write(sale()), it.write(sale(2))]
    slow = asyncio.create_task(it.push(*outbox))
    await answered(asked.wait())
    assert await answered(it.push(*outbox)) == [None, None]
    go_on.set()
    assert await answered(slow) == [None, None]
    assert await it.stock() == 7


async def test_checks_are_made_on_the_rows_as_they_are_after_the_review(start):
    async def review(mutation):
        await it.store(MILK | {"name": "tea"})

    it = await start(review)
    assert (await it.decide(update(1, name="x", expect={"name": "milk"}))).code == "conflict"
