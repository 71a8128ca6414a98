"""A seeded history of writes and of time passing, against a model made of one dict."""

import random
from datetime import date
from uuid import UUID

from localsync import DuplicateKeyError, KeyNotFoundError, UniqueError
from tests.gates import outcome, table
from tests.rules.support import OWN_ROWS, on, stored

RULES = [("email",), ("org", "name")]
EMAILS = [None, 1, "1", "a\0", 10**30, UUID(int=1), date(2026, 1, 2), "\ud800", "é"]


class Model:
    def __init__(self):
        self.rows = {}

    def write(self, verb, *arguments):
        """The type of its error, or None."""
        rows = dict(self.rows)
        error = self._change(rows, verb, *arguments) or self._breach(rows)
        if error is None:
            self.rows = rows
        return error

    def expire(self, now):
        self.rows = {key: row for key, row in self.rows.items() if (row["until"] or 1e99) > now}

    def _change(self, rows, verb, first, fields=None):
        if verb in ("update", "delete"):
            if first not in rows:
                return KeyNotFoundError
            old = rows.pop(first)
            rows |= table(old | fields) if fields else {}
        elif verb == "insert" and first["id"] in rows:
            return DuplicateKeyError
        else:
            if verb == "replace":
                rows.clear()
            rows |= table(first) if verb in ("insert", "put") else table(*first)
        return None

    def _breach(self, rows):
        for rule in RULES:
            held = [[row[field] for field in rule] for row in rows.values()]
            if any(None not in values and held.count(values) > 1 for values in held):
                return UniqueError
        return None


def some_write(chance, now, verbs):
    def fields():
        return {
            "email": chance.choice(EMAILS),
            "org": chance.choice([None, 1, 2]),
            "name": chance.choice(["x", "y"]),
            "until": chance.choice([None, now + 1, now + 3]),
        }

    keys = chance.sample(range(6), 3)
    rows = [{"id": key, **fields()} for key in keys]
    verb = chance.choice(verbs)
    if verb == "update":
        return verb, keys[0], dict(chance.sample(list(fields().items()), 2))
    return verb, {"delete": keys[0], "insert": rows[0], "put": rows[0]}.get(verb, rows)


def type_of(result):
    return type(result) if isinstance(result, Exception) else None


@on(OWN_ROWS)
async def test_every_outcome_and_every_row_is_the_models(site, clock):
    chance, model, outcomes = random.Random(7), Model(), set()
    users = await site.open(unique=RULES, expires="until")
    verbs = ["insert", "put", "put_many", "update", "delete"]
    for step in range(80):
        # In asyncio, the writes of one step are made before any is awaited, and share a commit.
        writes = [some_write(chance, clock.now, [*verbs, "replace"])]
        writes += [some_write(chance, clock.now, verbs) for _ in range(chance.randrange(5))]
        made = [getattr(users, verb)(*arguments) for verb, *arguments in writes]
        expected = [model.write(*write) for write in writes]
        assert [type_of(await outcome(each)) for each in made] == expected, (step, writes)
        outcomes.update(expected)
        if step % 5 == 0:
            clock.now += 1
            await users.put({"id": "mark", "until": clock.now})
            await site.until_gone(users, "mark")
            model.expire(clock.now)
        assert await stored(users) == model.rows, (step, writes)
    assert outcomes == {None, UniqueError, DuplicateKeyError, KeyNotFoundError}
