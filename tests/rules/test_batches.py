"""Writes that share a commit are judged one by one, against the newest rows and rules."""

import asyncio

import pytest

import localsync
from localsync import blocking
from tests.gates import outcome
from tests.rules.support import ASYNCIO_FILES, emails, is_clash, on, user, users_of

BATCHING = [*ASYNCIO_FILES, "memory"]
CLASH = localsync.UniqueError


async def errors_of(*writes):
    results = await asyncio.gather(*map(outcome, writes))
    return [type(each) if isinstance(each, Exception) else None for each in results]


@pytest.fixture
async def users(site):
    rows = await site.open(unique=["email"])
    await rows.put_many(users_of(ann="a", bob="b"))
    return rows


@on(BATCHING)
async def test_a_breach_fails_though_the_next_write_would_mend_it(users):
    assert await errors_of(users.put(user("cy", "a")), users.delete("ann")) == [CLASH, None]
    assert await errors_of(users.put(user("cy", "b")), users.put(user("cy", "c"))) == [CLASH, None]
    assert await errors_of(users.put(user("bob", "c")), users.put(user("cy", "b"))) == [CLASH] * 2
    assert await emails(users) == {"bob": "b", "cy": "c"}


@on(BATCHING)
async def test_a_replacement_that_breaks_a_rule_fails_though_the_next_write_would_mend_it(users):
    writes = users.replace(users_of(cy="c", di="c")), users.put(user("di", "d"))
    assert await errors_of(*writes) == [CLASH, None]
    assert await errors_of(users.put(user("cy", "a")), users.clear()) == [CLASH, None]


@on(BATCHING)
async def test_a_value_that_an_earlier_write_frees_can_be_taken(users):
    moves = [("ann", "spare"), ("bob", "a"), ("ann", "b")]
    writes = [users.update(key, {"email": email}) for key, email in moves]
    writes += [users.put_many(users_of(ann="a", bob="b")), users.delete("ann")]
    assert await errors_of(*writes, users.insert(user("cy", "a"))) == [None] * 6
    assert await emails(users) == {"bob": "b", "cy": "a"}


@on(BATCHING)
async def test_the_first_of_several_claims_wins_and_the_others_harm_no_one(users):
    writes = [users.insert(user(n, n // 3)) for n in range(12)]
    assert await errors_of(*writes) == [None, CLASH, CLASH] * 4
    assert await emails(users) == {"ann": "a", "bob": "b", 0: 0, 3: 1, 6: 2, 9: 3}


@on(BATCHING)
async def test_a_refused_value_is_not_stored_by_a_write_that_built_on_it(users):
    writes = users.update("bob", {"email": "a"}), users.update("bob", {"n": 1})
    assert await errors_of(*writes) == [CLASH, None]
    writes = users.insert(user("cy", "a")), users.update("cy", {"email": "c"})
    assert await errors_of(*writes) == [CLASH, localsync.KeyNotFoundError]
    assert await users.export() == [user("ann", "a"), {"id": "bob", "email": "b", "n": 1}]


@on(ASYNCIO_FILES)
async def test_a_breach_in_one_store_fails_no_write_to_another(site, users):
    guests, notes = await site.open("guests", unique=["email"]), await site.open("notes")
    writes = [guests.put(user(1, "a")), users.put(user("cy", "a")), notes.put({"id": 1})]
    assert await errors_of(*writes, guests.put(user(2, "b"))) == [None, CLASH, None, None]
    assert (await emails(guests), await notes.export()) == ({1: "a", 2: "b"}, [{"id": 1}])


async def test_a_stale_view_neither_refuses_nor_admits_a_value(behind, mode):
    users = await behind.db.collection("users", mode=mode, unique=["email"])
    await users.put(user("ann", "a"))
    behind.tool.put("users", user("ann", "z"))
    assert not await is_clash(users.put, user("bob", "a"))
    behind.tool.put("users", user("ann", "y"))
    assert await is_clash(users.put, user("cy", "y"))


def add_rule():
    with blocking.connect("app", durability="normal") as other:
        other.collection("users", unique=["email"]).get(0)


@pytest.fixture
async def unaware(behind, mode):
    """A collection that has not heard of its store's new rule."""
    users = await behind.db.collection("users", mode=mode)
    await users.put(user("ann", "a"))
    await asyncio.to_thread(add_rule)
    return users


async def test_a_rule_that_was_added_meanwhile_judges_each_write(unaware):
    writes = unaware.put(user("bob", "a")), unaware.put(user("bob", "b"))
    assert await errors_of(*writes) == [CLASH, None]
    assert await emails(unaware) == {"ann": "a", "bob": "b"}


@pytest.mark.parametrize("fields", [{"email": 0.5}, {"$ls.x": 1}], ids=["value", "name"])
async def test_a_rule_that_was_added_meanwhile_refuses_an_unfit_row(unaware, fields):
    writes = unaware.put({"id": "bob", **fields}), unaware.put(user("cy", "c"))
    assert await errors_of(*writes) == [localsync.InvalidRowError, None]
    assert await emails(unaware) == {"ann": "a", "cy": "c"}


async def test_a_rule_that_was_added_meanwhile_judges_a_replacement(unaware):
    assert await is_clash(unaware.replace, users_of(bob="b", cy="b"))
