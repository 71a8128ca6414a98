"""How a store comes by its rules, and what follows when one is refused."""

import asyncio

import pytest

import localsync
from localsync import InvalidRowError, UniqueError
from localsync.replication import MemoryRemote
from tests.connections.support import raw, stored_keys
from tests.gates import answered, outcome
from tests.rules.support import (
    ASYNCIO_FILES,
    FILES,
    Site,
    call,
    emails,
    failure,
    is_clash,
    on,
    user,
    users_of,
)


@pytest.fixture(params=FILES)
def kind(request):
    return request.param


@pytest.fixture
async def other(site):
    """Another program on the same file."""
    async with Site("eager") as opened:
        await opened.connect()
        yield opened


def format_of(site):
    [(number,)] = raw(site.db.path, "PRAGMA user_version")
    return number


def layout_of(site):
    return format_of(site), raw(site.db.path, "SELECT * FROM sqlite_master")


async def test_rules_bind_a_program_that_does_not_name_them(site, other):
    await (await other.open(unique=["email"], expires="until")).put(user("ann", "a"))
    await other.aclose()
    users = await site.open(unique=[])
    assert await is_clash(users.put, user("bob", "a"))
    assert isinstance(await failure(users.put, user("bob", 0.5)), InvalidRowError)
    await users.put({"id": "old", "until": 0})
    await site.until_gone(users, "old")


async def test_a_new_rule_is_added_at_first_use_to_those_that_the_store_has(site, other):
    theirs = await other.open(unique=["email"])
    await theirs.put({"id": 1, "email": "a", "phone": 1})
    before = layout_of(site)
    users = await site.name(unique=["phone"])
    assert layout_of(site) == before
    assert await is_clash(users.put, {"id": 2, "email": "a"})
    assert await is_clash(users.put, {"id": 2, "phone": 1})
    await site.use(users)
    assert await is_clash(theirs.put, {"id": 2, "phone": 1})


async def test_a_rule_named_for_a_collection_in_use_binds_its_next_write(site):
    users = await site.open()
    await users.put(user("ann", "a"))
    await site.name(unique=["email"])
    assert await is_clash(users.put, user("bob", "a"))
    assert await is_clash(users.put, user("bob", "a"))
    await users.put(user("bob", "b"))
    assert await is_clash(users.put, user("cy", "b"))


async def test_naming_a_rule_again_in_any_order_changes_nothing(site, other):
    await other.open(unique=[("org", "name"), "email"], expires="until")
    before = layout_of(site), raw(site.db.path, "SELECT * FROM _localsync_log")
    await site.open(unique=[("email",), ("name", "org"), "email"], expires="until")
    assert (layout_of(site), raw(site.db.path, "SELECT * FROM _localsync_log")) == before


async def test_a_second_field_to_expire_by_is_refused(site):
    await site.name(expires="until")
    assert type(await failure(site.name, expires="end")) is ValueError
    await site.open()
    await site.connect()
    error = await failure(site.name, expires="end")
    assert type(error) is ValueError and "'until'" in str(error) and "set_rules" in str(error)
    users = await site.open()
    await users.put_many([{"id": 1, "until": 0}, {"id": 2, "end": 0}])
    await site.until_gone(users, 1)
    assert stored_keys(site.db.path, "users") == [2]


async def test_of_two_fields_to_expire_by_the_one_used_first_wins(site, other):
    users = await site.name(expires="end")
    await other.open(expires="until")
    assert type(await failure(site.use, users)) is ValueError
    assert type(await failure(users.put, {"id": 1})) is ValueError
    assert await failure(site.open) is None


@pytest.mark.parametrize(("value", "error"), [("a", UniqueError), (0.5, InvalidRowError)])
async def test_a_rule_that_the_rows_break_is_refused_until_it_is_no_longer_named(
    site, other, value, error
):
    await (await other.open()).put_many([*users_of(ann="a", bob=value), {"id": "cy", "until": 0}])
    before = layout_of(site)
    users = await site.name(unique=["email"], expires="until")
    for use in [lambda: site.use(users), lambda: users.put(user("di", "d")), users.export]:
        refusal = await failure(use)
        assert type(refusal) is error and "'email'" in str(refusal) and "'bob'" in str(refusal)
    assert layout_of(site) == before and format_of(site) == 1
    users = await site.open()
    assert await emails(users) == {"ann": "a", "bob": value, "cy": None}
    await users.update("bob", {"email": "b"})
    users = await site.open(unique=["email"])
    assert await is_clash(users.put, user("di", "b"))


async def test_a_refused_rule_is_added_once_another_program_has_mended_the_rows(site, other):
    theirs = await other.open()
    await theirs.put_many(users_of(ann="a", bob="a"))
    users = await site.name(unique=["email"])
    assert await is_clash(site.use, users)
    await theirs.delete("bob")
    await site.use(users)
    assert await is_clash(theirs.put, user("bob", "a"))


@pytest.mark.parametrize("first_use", ["read", "write"])
async def test_a_collection_in_use_goes_on_as_it_was_after_a_refusal(site, first_use):
    users = await site.open(unique=["phone"])
    await users.put_many(users_of(ann="a", bob="a"))
    await site.name(unique=["email"])
    if first_use == "read":
        assert await is_clash(site.use, users)
    else:
        assert await is_clash(users.put, user("cy", "c"))
    assert await failure(users.put_many, users_of(cy="a", di=0.5)) is None
    assert await is_clash(users.put_many, [{"id": n, "phone": 1} for n in (1, 2)])
    await users.replace(users_of(ann="a"))
    await site.open(unique=["email"])
    assert await is_clash(users.put, user("bob", "a"))


@on(ASYNCIO_FILES)
async def test_each_task_that_awaits_a_refused_rule_is_told(site):
    users = await site.open()
    await users.put_many(users_of(ann="a", bob="a"))
    await site.name(unique=["email"])
    results = await asyncio.gather(*(outcome(users.preload()) for _ in range(3)))
    assert [type(each) for each in results] == [UniqueError] * 3


@on(["blocking"])
async def test_a_rule_that_was_undone_with_its_transaction_is_added_again(site):
    users = await site.name(unique=["email"])
    assert await is_clash(site.transaction, lambda: users.put_many(users_of(ann="a", bob="a")))
    assert await is_clash(users.put_many, users_of(ann="a", bob="a"))


@on(["blocking"])
async def test_a_blocking_program_gives_its_rules_to_a_new_database(site, other):
    users = await site.open(unique=["email"])
    await localsync.delete_database("app")
    await call(site.db.info)
    await other.connect()
    assert await is_clash((await other.open()).put_many, users_of(ann="a", bob="a"))
    assert await users.export() == []


@pytest.mark.parametrize("rule", [{"unique": ["email"]}, {"expires": "until"}], ids=min)
async def test_the_file_keeps_its_first_format_until_a_rule_is_used(site, rule):
    users = await site.open(unique=[], expires=None, indexes=[localsync.F.email])
    await users.put_many(users_of(ann="a", bob="a"))
    await site.name("guests", **rule)
    assert format_of(site) == 1
    await site.open("guests")
    assert format_of(site) == 2
    assert await emails(users) == {"ann": "a", "bob": "a"}


@pytest.mark.parametrize("rule", [{"unique": ["email"]}, {"expires": "until"}], ids=min)
class TestReplicated:
    async def test_a_replicated_store_takes_no_rule(self, site, other, rule):
        early, theirs = await site.name(**rule), await other.open()
        async with other.db.replicate(MemoryRemote(), [theirs]) as replication:
            await answered(replication.sync())
        before = layout_of(site)
        for use in [
            lambda: site.use(early),
            lambda: early.put({"id": 1}),
            lambda: site.open(**rule),
        ]:
            error = await failure(use)
            assert type(error) is ValueError and "replicated" in str(error)
        assert layout_of(site) == before
        await site.connect()
        assert type(await failure(site.name, **rule)) is ValueError
        assert await failure(site.open, "local", **rule) is None

    @on(ASYNCIO_FILES)
    @pytest.mark.parametrize("namer", ["this program", "another"])
    async def test_a_store_with_a_rule_cannot_be_replicated(self, site, other, rule, namer):
        users = await site.open()
        await (other.open(**rule) if namer == "another" else site.name(**rule))
        error = await failure(site.db.replicate, MemoryRemote(), [users])
        assert type(error) is ValueError and "'users'" in str(error)
        assert await failure(users.clear) is None
