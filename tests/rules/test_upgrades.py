"""Rules in an upgrade, asyncio or blocking."""

import pytest

import localsync
from localsync import InvalidRowError, UniqueError
from localsync.replication import MemoryRemote
from tests.connections.support import raw
from tests.gates import answered, raised
from tests.rules.support import emails, failure, is_clash, on, user, users_of

BEFORE = {"ann": "a", "bob": "b"}


@pytest.fixture(params=["eager", "blocking"])
def kind(request):
    return request.param


@pytest.fixture(autouse=True)
async def users(site):
    rows = await site.open(unique=["email"], expires="until")
    await rows.put_many(users_of(**BEFORE))
    return rows


async def upgrade(site, *steps):
    """Take each step, in spite of failures, and give the type of each one's error, or None."""
    errors = []

    async def in_asyncio(upgrade):
        errors.extend([await failure(step, upgrade) for step in steps])

    def in_blocking(upgrade):
        errors.extend(raised(step, upgrade) for step in steps)

    await site.connect(version=1, on_upgrade=in_blocking if site.kind == "blocking" else in_asyncio)
    return [error and type(error) for error in errors]


def parts_of_rules(site):
    query = "SELECT name FROM sqlite_master WHERE name GLOB '*_unique_*' OR name GLOB '*_expires_*'"
    return raw(site.db.path, query)


async def has_rules(site, store):
    """Whether it is unique by email, and whether it expires, as a program finds it."""
    await (await site.open(store)).put({"id": "old", "until": 0})
    await site.connect()
    rows = await site.open(store)
    is_unique = await is_clash(rows.put_many, users_of(x="same", y="same"))
    return is_unique, "old" not in await emails(rows)


async def test_each_call_is_judged_at_its_end(site):
    def swap(row):
        row["email"] = {"a": "b", "b": "a"}[row["email"]]

    assert await upgrade(
        site,
        lambda u: u.transform("users", swap),
        lambda u: u.transform("users", lambda row: row.update(email="same")),
        lambda u: u.put_many("users", users_of(cy="c", di="a")),
        lambda u: u.put_many("users", users_of(cy="c", di=0.5)),
        lambda u: u.transform("users", lambda row: row.update(email=[row["id"]])),
        lambda u: u.put_many("users", users_of(ed="a", bob="z")),
    ) == [None, UniqueError, UniqueError, InvalidRowError, InvalidRowError, None]
    assert await emails(await site.open()) == {"ann": "b", "bob": "z", "ed": "a"}
    assert await has_rules(site, "users") == (True, True)


async def test_a_transform_can_move_values_across_its_pages(site, users):
    size = 1100
    await users.replace(user(n, n) for n in range(size))
    turn = lambda row: row.update(email=size - 1 - row["id"])  # noqa: E731
    assert await upgrade(site, lambda u: u.transform("users", turn)) == [None]
    assert await emails(await site.open()) == {n: size - 1 - n for n in range(size)}


@pytest.mark.parametrize("rules", [{}, {"unique": ["email"]}, {"expires": "until"}], ids=str)
async def test_set_rules_replaces_them_all(site, rules):
    assert await upgrade(site, lambda u: u.set_rules("users", **rules)) == [None]
    assert bool(parts_of_rules(site)) == bool(rules)
    assert await has_rules(site, "users") == ("unique" in rules, "expires" in rules)


async def test_set_rules_can_change_the_fields(site):
    rows = [{"id": 1, "email": "a", "n": 1, "until": 0}, {"id": 2, "email": 0.5, "end": 0}]
    assert await upgrade(
        site,
        lambda u: u.set_rules("users", unique=["n"], expires="end"),
        lambda u: u.put_many("users", rows),
        lambda u: u.put_many("users", [{"id": 3, "n": 1}]),
    ) == [None, None, UniqueError]
    assert await emails(await site.open(expires="end")) == {1: "a", **BEFORE}


async def test_refused_rules_leave_the_old_ones(site):
    assert await upgrade(
        site,
        lambda u: u.transform("users", lambda row: row.update(n=1, x=0.5)),
        lambda u: u.set_rules("users", unique=["n"]),
        lambda u: u.set_rules("users", unique=["x"]),
        lambda u: u.set_rules("users", unique=("n", "x")),
    ) == [None, UniqueError, InvalidRowError, TypeError]
    assert await has_rules(site, "users") == (True, True)


async def test_a_failed_upgrade_leaves_the_old_rules(site):
    def in_blocking(upgrade):
        upgrade.set_rules("users")
        raise ZeroDivisionError

    async def in_asyncio(upgrade):
        await upgrade.set_rules("users")
        raise ZeroDivisionError

    fail = in_blocking if site.kind == "blocking" else in_asyncio
    with pytest.raises(ZeroDivisionError):
        await site.connect(version=1, on_upgrade=fail)
    await site.connect()
    assert await has_rules(site, "users") == (True, True)


async def test_a_new_store_can_be_given_rules(site):
    step = lambda u: u.set_rules("guests", unique=["email"], expires="until")  # noqa: E731
    assert await upgrade(site, step) == [None]
    assert await has_rules(site, "guests") == (True, True)


async def test_rules_follow_a_renamed_store_and_leave_its_name(site):
    assert await upgrade(
        site,
        lambda u: u.rename_store("users", "people"),
        lambda u: u.put_many("people", users_of(cy="a")),
        lambda u: u.put_many("users", users_of(cy="a", di="a")),
        lambda u: u.rename_store("people", "users"),
    ) == [None, UniqueError, None, ValueError]
    assert await has_rules(site, "people") == (True, True)
    assert await has_rules(site, "users") == (False, False)


async def test_rules_go_with_a_dropped_store(site):
    assert await upgrade(site, lambda u: u.drop_store("users")) == [None]
    assert parts_of_rules(site) == []
    assert await has_rules(site, "users") == (False, False)


async def test_a_replicated_store_is_given_no_rule(site):
    async with localsync.connect("app") as db:
        replication = await db.replicate(MemoryRemote(), [db.collection("todos")])
        await answered(replication.sync())
    assert await upgrade(
        site,
        lambda u: u.set_rules("todos", unique=["email"]),
        lambda u: u.set_rules("todos", expires="until"),
        lambda u: u.set_rules("todos"),
    ) == [ValueError, ValueError, None]


@on(["eager"])
async def test_an_upgrade_that_uses_no_rule_keeps_the_first_format():
    async def migrate(upgrade):
        await upgrade.put_many("a", [{"id": 1}])
        await upgrade.set_rules("a")
        await upgrade.set_rules("absent", unique=[])
        await upgrade.rename_store("a", "b")
        await upgrade.drop_store("b")

    async with localsync.connect("plain", version=1, on_upgrade=migrate) as db:
        assert raw(db.path, "PRAGMA user_version") == [(1,)]
        assert (await db.info()).stores == {}
