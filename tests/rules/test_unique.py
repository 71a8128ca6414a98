"""What a unique rule refuses and what it lets pass, on every kind of collection."""

import pytest

import localsync
from localsync import MISSING, F
from tests.gates import table
from tests.rules.support import (
    ASYNCIO,
    FILES,
    OWN_ROWS,
    emails,
    failure,
    is_clash,
    on,
    stored,
    user,
    users_of,
)

BEFORE = {"ann": "a", "bob": "b"}
SWAPPED = {"ann": "b", "bob": "a"}


@pytest.fixture
async def users(site):
    rows = await site.open(unique=["email"])
    await rows.put_many(users_of(**BEFORE))
    return rows


def swap(row):
    row["email"] = SWAPPED[row["id"]]


async def test_each_kind_of_write_is_refused_whole(site, users):
    for write, *arguments in [
        (users.insert, user("cy", "a")),
        (users.put, user("cy", "a")),
        (users.put, user("bob", "a")),
        (users.put_many, users_of(cy="c", di="a")),
        (users.put_many, users_of(cy="c", di="c")),
        (users.update, "bob", {"email": "a"}),
        (users.update, "bob", lambda row: row.update(email="a")),
        (lambda: users.update("cy", {"n": 1}, default=user("cy", "a")),),
        (site.update_all, users.where(F.id != ""), {"email": "c"}),
    ]:
        assert await is_clash(write, *arguments), arguments
        assert await emails(users) == BEFORE
    assert not await is_clash(users.put, user("cy", "c"))


async def test_the_error_names_the_fields_and_the_other_row_but_not_the_values(site):
    members = await site.open("members", unique=["email", ("org", "nick")])
    await members.put({"id": "holder", "org": "secret", "nick": "secret"})
    error = await failure(members.put, {"id": "comer", "org": "secret", "nick": "secret"})
    assert type(error) is localsync.UniqueError
    assert isinstance(error, localsync.DuplicateKeyError)
    assert all(word in str(error) for word in ["'members'", "'org'", "'nick'", "key 'holder'"])
    assert "email" not in str(error) and "secret" not in str(error)


async def test_a_row_keeps_its_own_value_and_frees_one_that_it_leaves(users):
    await users.put({"id": "ann", "email": "a", "n": 1})
    await users.update("ann", {"n": 2})
    await users.update("ann", {"email": "z"})
    await users.insert(user("cy", "a"))
    await users.delete("bob")
    await users.insert(user("di", "b"))
    await users.update("ann", {"email": MISSING})
    await users.insert(user("ed", "z"))
    assert await emails(users) == {"ann": None, "cy": "a", "di": "b", "ed": "z"}


async def test_a_compound_rule_needs_all_its_fields_alike_and_none_null(site):
    members = await site.open(unique=[("org", "name")])
    pairs = [("a", "b"), ("b", "a"), ("a", "a"), ("ab", ""), ("", "ab"), (1, "b"), ("1", "b")]
    exempt = [{"org": "a"}, {"org": "a", "name": None}, {"org": None, "name": "b"}, {}] * 2
    fields = [{"org": org, "name": name} for org, name in pairs] + exempt
    rows = [{"id": key, **each} for key, each in enumerate(fields)]
    await members.put_many(rows)
    for row in rows[: len(pairs)]:
        assert await is_clash(members.insert, row | {"id": "copy"})
    assert await stored(members) == table(*rows)


async def test_rules_are_apart_from_each_other_and_from_other_stores(site):
    users = await site.open(unique=["email", "phone"])
    await users.put_many([{"id": 1, "email": "a", "phone": "b"}, {"id": 2, "email": "b"}])
    assert await is_clash(users.update, 2, {"phone": "b"})
    guests = await site.open("guests", unique=["email"])
    assert not await is_clash(guests.put, user(3, "a"))


async def test_rows_with_compound_keys_are_told_apart(site):
    seats = await site.open(key=("row", "seat"), unique=["ticket", "seat"])
    await seats.put_many([{"row": "x", "seat": n, "ticket": n} for n in (1, 2)])
    await seats.put_many([{"row": "x", "seat": n, "ticket": 3 - n} for n in (1, 2)])
    assert "('x', 2)" in str(await failure(seats.put, {"row": "y", "seat": 3, "ticket": 1}))
    assert "('x', 1)" in str(await failure(seats.put, {"row": "y", "seat": 1}))


async def test_one_write_can_swap_values(site, users):
    assert await failure(users.put_many, users_of(**SWAPPED)) is None
    assert await emails(users) == SWAPPED
    await users.put_many(users_of(**BEFORE))
    await site.update_all(users.where(F.id != ""), swap)
    assert await emails(users) == SWAPPED
    assert "key 'bob'" in str(await failure(users.put, user("cy", "a")))


async def test_a_large_write_is_judged_at_its_end(site):
    users, size = await site.open(unique=["email"]), 520
    await users.put_many(user(n, n) for n in range(size))
    turned = [user(n, (n + 1) % size) for n in range(size)]
    assert await is_clash(users.put_many, turned[:-1])
    await users.put_many(turned)
    assert await users.export() == turned


@on(OWN_ROWS)
async def test_a_replacement_is_judged_by_its_own_rows_alone(users):
    assert await is_clash(users.replace, users_of(cy="c", di="c"))
    assert await emails(users) == BEFORE
    assert await is_clash(users.put, user("cy", "a"))
    await users.replace(users_of(cy="a"))
    await users.put(user("di", "b"))
    assert "key 'cy'" in str(await failure(users.put, user("ann", "a")))
    await users.clear()
    assert not await is_clash(users.put, user("ann", "a"))


@on(FILES)
async def test_a_transaction_can_swap_values_or_hand_one_over(site, users):
    await site.transaction(lambda: [users.update(key, swap) for key in BEFORE])
    assert await emails(users) == SWAPPED
    await site.transaction(lambda: [users.insert(user("cy", "a")), users.delete("bob")])
    assert await emails(users) == {"ann": "b", "cy": "a"}


@on(FILES)
async def test_a_breach_at_the_end_undoes_a_transaction_in_every_store(site, users):
    notes = await site.open("notes")

    def breach():
        users.put(user("cy", "a"))
        notes.put({"id": 1})
        users.put(user("di", "d"))

    assert await is_clash(site.transaction, breach)
    assert (await emails(users), await notes.export()) == (BEFORE, [])
    assert await is_clash(users.put, user("cy", "a"))


@on(["blocking"])
@pytest.mark.parametrize("undone", ["breach", "mending"])
async def test_what_a_nested_transaction_undid_is_not_judged(site, users, undone):
    def undo(write, *arguments):
        with pytest.raises(ZeroDivisionError), site.db.transaction():
            write(*arguments)
            raise ZeroDivisionError

    def work():
        if undone == "breach":
            undo(users.put, user("cy", "a"))
            users.put(user("di", "d"))
        else:
            users.put(user("cy", "a"))
            undo(users.delete, "cy")

    assert await is_clash(site.transaction, work) == (undone == "mending")
    assert await emails(users) == BEFORE | ({"di": "d"} if undone == "breach" else {})


@on(ASYNCIO)
async def test_a_breach_comes_through_the_await_and_leaves_the_view(users):
    committed = []
    users.subscribe(committed.extend, committed=True)
    write = users.put(user("bob", "a"))
    assert await is_clash(lambda: write)
    assert (await users.fetch("bob"), users.is_pending("bob")) == (user("bob", "b"), False)
    assert committed == []


@on(["eager", "on-demand", "memory"])
async def test_a_handlers_approval_does_not_lift_a_rule(site):
    async def approve(proposal):
        pass

    users = await site.open(unique=["email"], on_write=approve)
    first, second = users.put(user("ann", "a")), users.put(user("bob", "a"))
    assert (await is_clash(lambda: first), await is_clash(lambda: second)) == (False, True)


@on(["source"])
async def test_a_write_that_breaks_a_rule_never_reaches_the_sources_handler(site):
    asked = []

    async def review(proposal):
        asked.extend(change.key for change in proposal.changes)

    users = await site.open(unique=["email"], on_write=review)
    await users.put(user("ann", "a"))
    assert await is_clash(users.put, user("bob", "a"))
    assert asked == ["ann"]


@on(["source"])
async def test_a_sources_batch_is_judged_as_its_block_ends(site, users):
    def send(rows, *, truncate=False):
        with site.server.sync.batch() as batch:
            if truncate:
                batch.truncate()
            for row in rows:
                batch.put(row)
            reached_the_end.append(True)

    reached_the_end = []
    assert await is_clash(send, users_of(cy="a", di="d"))
    assert await is_clash(send, users_of(cy="c", di="c"), truncate=True)
    assert (reached_the_end, await emails(users), users.status) == ([True] * 2, BEFORE, "ready")
    send(users_of(**SWAPPED))
    send(users_of(cy="a"), truncate=True)
    send(users_of(di="b"))
    assert await emails(users) == {"cy": "a", "di": "b"}


async def test_a_source_that_ends_on_a_breach_puts_its_collection_in_error():
    async def source(sync):
        with sync.batch() as batch:
            batch.truncate()
            for row in users_of(ann="a", bob="a"):
                batch.put(row)

    users = localsync.memory_collection("users", unique=["email"], source=source)
    assert await is_clash(users.preload)
    assert users.status == "error"
    await users.close()
