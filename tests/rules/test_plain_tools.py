"""A plain SQLite tool is bound by a unique rule, and copies it along with the rows."""

import json
import sqlite3
from contextlib import closing
from datetime import date
from uuid import UUID

import pytest

import localsync
from tests.connections.support import plain_copy, raw, stored_keys
from tests.rules.support import (
    FILES,
    START,
    call,
    drop,
    emails,
    failure,
    is_clash,
    on,
    user,
    users_of,
)

REFUSAL = "a unique rule refuses this row"


@pytest.fixture
def kind():
    return "eager"


@pytest.fixture
async def users(site):
    rows = await site.open(unique=["email"])
    await rows.put_many(users_of(ann="a", bob="b"))
    return rows


def attempt(path, statement, *values):
    """What a tool is told, or nothing."""
    try:
        raw(path, statement, *values)
    except sqlite3.IntegrityError as error:
        return str(error)
    return ""


def insert(path, text, key="cy"):
    return attempt(path, "INSERT INTO users VALUES (?, ?)", key, text)


def everything(path):
    with closing(sqlite3.connect(path)) as sql:
        return list(sql.iterdump())


async def test_no_statement_breaks_a_rule_or_evicts_a_row(site, users):
    path, before = site.db.path, everything(site.db.path)
    ways = ["", "OR REPLACE", "OR IGNORE", "OR FAIL", "OR ROLLBACK"]
    upsert = "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
    for statement in [
        *(f"INSERT {way} INTO users VALUES ('cy', ?)" for way in ways),
        *(f"UPDATE {way} users SET value = ? WHERE key = 'bob'" for way in ways),
        "REPLACE INTO users VALUES ('bob', ?)",
        f"INSERT INTO users VALUES ('bob', ?) {upsert}",
        "INSERT OR FAIL INTO users VALUES ('di', '{}'), ('cy', ?)",
    ]:
        told = attempt(path, statement, json.dumps(user("cy", "a")))
        assert REFUSAL in told and "'email'" in told, statement
        assert everything(path) == before


async def test_what_keeps_the_rule_is_stored_and_followed(site, users):
    path = site.db.path
    raw(path, "REPLACE INTO users VALUES ('ann', ?)", json.dumps(user("ann", "a") | {"n": 1}))
    raw(path, "UPDATE users SET value = json_set(value, '$.email', 'c') WHERE key = 'bob'")
    for key, email in [("cy", "b"), ("di", None), ("ed", None)]:
        assert insert(path, json.dumps(user(key, email)), key) == ""
    await site.db.refresh()
    assert await emails(users) == {"ann": "a", "bob": "c", "cy": "b", "di": None, "ed": None}


async def test_a_swap_or_a_refusal_of_ours_leaves_tools_bound(site, users):
    await users.put_many(users_of(ann="b", bob="a"))
    assert REFUSAL in insert(site.db.path, json.dumps(user("cy", "a")))
    assert await is_clash(users.put, user("cy", "a"))
    assert REFUSAL in insert(site.db.path, json.dumps(user("cy", "a")))


async def test_another_spelling_of_a_taken_value_is_refused(site, users):
    taken = ["é😀", "a/b", "a\0", 0, 10**30, UUID(int=0xAB), date(2026, 1, 2)]
    await users.put_many(user(key, value) for key, value in enumerate(taken))
    token = str(UUID(int=0xAB))
    for text in [
        *(json.dumps(user("cy", value)) for value in taken[:5]),
        '{ "email" :\n"a" , "id": "cy" }',
        r'{"id": "cy", "email": "\u0061"}',
        r'{"id": "cy", "email": "a\/b"}',
        r'{"id": "cy", "em\u0061il": "a"}',
        '{"id": "cy", "email": -0}',
        '{"id": "cy", "email": {"$ls.date": "2026-01-02"}}',
        *(json.dumps(user("cy", {"$ls.uuid": each})) for each in [token, token.upper()]),
        '{"$ls.dict": [["id", "cy"], ["email", "a"]]}',
        b'{"id": "cy", "email": "a"}',
    ]:
        assert REFUSAL in insert(site.db.path, text), text


async def test_a_value_of_another_kind_is_refused(site, users):
    for value in [True, False, 1.0, [], ["z"], {}, {"a": 1}, {"$ls.decimal": "1"}]:
        assert REFUSAL in insert(site.db.path, json.dumps(user("cy", value))), value


async def test_pythons_own_json_is_taken_and_holds_its_values(site, users):
    rows = [user(1, "é😀\x01"), {"id": 2, "text": "é\n"}, {"id": 3, "email": 7, "é": "\\u0000"}]
    assert [insert(site.db.path, json.dumps(row), row["id"]) for row in rows] == [""] * 3
    assert await is_clash(users.put, user("cy", "é😀\x01"))
    assert await is_clash(users.put, user("cy", 7))


@on(FILES)
async def test_a_damaged_row_holds_no_value_and_can_be_mended(site, users):
    raw(site.db.path, """UPDATE users SET value = '{"email": "a"' WHERE key = 'ann'""")
    await users.put(user("cy", "a"))
    assert await is_clash(users.put, user("ann", "a"))
    await users.put(user("ann", "z"))
    assert await emails(users) == {"ann": "z", "bob": "b", "cy": "a"}


@on(FILES)
@pytest.mark.parametrize("reconnects", [False, True])
@pytest.mark.parametrize(
    "part", [("trigger", "*_unique_*"), ("index", "*_unique_*"), ("table", "*_unjudged")], ids=min
)
async def test_a_dropped_part_lets_no_write_of_ours_break_a_rule(site, users, part, reconnects):
    drop(site.db.path, *part)
    if reconnects:
        await site.connect()
        users = await site.open()
    assert await is_clash(users.put, user("cy", "a"))
    await users.put_many(users_of(ann="b", bob="a"))
    assert REFUSAL in insert(site.db.path, json.dumps(user("cy", "a")))


@on(FILES)
async def test_rows_that_broke_a_rule_while_it_was_off_can_be_mended(site, users):
    drop(site.db.path, "trigger", "*_unique_*")
    assert insert(site.db.path, json.dumps(user("cy", "a"))) == ""
    await site.connect()
    users = await site.open(unique=["email"])
    await users.put_many(users_of(bob="d", di="b"))
    await users.update("cy", {"email": "c"})
    assert await emails(users) == {"ann": "a", "bob": "d", "cy": "c", "di": "b"}


def rebuild_from_a_dump(path):
    dump = "\n".join(everything(path))
    path.unlink()
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(dump)


@on(["eager", "blocking"])
@pytest.mark.parametrize("form", ["backup", "dump", "vacuumed"])
async def test_a_restored_database_has_its_rules(site, users, tmp_path, clock, form):
    await site.open(expires="until")
    await users.put({"id": "cy", "until": START + 1})
    backup = tmp_path / "backup"
    await (call(site.db.backup, backup) if site.kind == "blocking" else site.db.backup(backup))
    await site.aclose()
    if form == "dump":
        rebuild_from_a_dump(backup)
    elif form == "vacuumed":
        raw(backup, "VACUUM")
    clock.now += 1
    await localsync.delete_database("app")
    await localsync.restore_database("app", backup)
    assert raw(site.db.path, "PRAGMA user_version") == [(2,)]
    assert stored_keys(site.db.path, "users") == ["ann", "bob", "cy"]
    assert REFUSAL in insert(site.db.path, json.dumps(user("di", "a")), "di")
    await site.connect()
    users = await site.open()
    assert await emails(users) == {"ann": "a", "bob": "b"}
    assert await is_clash(users.put, user("di", "a"))


@on(FILES)
@pytest.mark.parametrize("is_named", [True, False])
async def test_after_a_plain_restore_only_a_rule_that_is_named_comes_back(site, tmp_path, is_named):
    await (await site.open()).put(user("ann", "a"))
    plain_copy(site.db.path, tmp_path / "before")
    users = await site.open(unique=["email"])
    if not is_named:
        await site.connect()
        users = await site.open()
    plain_copy(tmp_path / "before", site.db.path)
    assert await is_clash(users.put, user("bob", "a")) == is_named
    assert (await failure(users.put, user("cy", 0.5)) is not None) == is_named
