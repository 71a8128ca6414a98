"""Draws stores, pipelines and actions in the model's terms. It shares no code with localsync.

Values come from small pools, so that ties, nulls and partners in a join are common. Queries lean
towards those that a key or an index can serve, since chance alone would seldom make one.
"""

import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from tests.query import model

ANY = [None, 0, 1, 2, 3, 1.0, True, 0.1, 1e17, 2**70, math.nan, math.inf, "a", "A", "ab", ""]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
# Those that SQLite reads inexactly, or would put in another order.
AWKWARD = [2**53 + 1, float(2**53), -(2**64), -0.0, "a\0b", "\ud800", "É", "[1]", [1], b"a"]
AWKWARD += [NOON, NOON.astimezone(timezone(timedelta(hours=-5))), NOON + timedelta(hours=1)]
AWKWARD += [NOON.replace(tzinfo=None), date(2026, 1, 1), UUID(int=7)]
VALUES = {
    "k": [None, 0, 0, 1, 1, 2],
    "n": [None, 0, 1, 2, 3, 4, 5, 0.1, 1e17],
    "s": [None, "a", "a", "A", "ab", "b"],
    "ref": [None, 1.0, True],  # and some of the stores' keys
}
DEFAULTS = {"k": 1, "n": None, "s": "a", "ref": None}
KEY_FIELDS = ["id", "id", "code", "odd.name", ("org", "no")]
KEY_TYPES = {"int": int, "str": str, "uuid": UUID, "mixed": Any}
NEAR_KEYS = [True, False, 2.5, "1", math.nan, -math.inf, 2**70, Decimal("0.5"), None]
SCHEMAS = ["dataclass", "Struct", "pydantic", "TypedDict"]
RANGES = list(model.COMPARISONS)


def key_part(kind, number):
    """They sort in another order than their numbers, and so than they are mostly written in."""
    if kind == "mixed":
        kind = ["int", "str", "int", "uuid"][number % 4]
    if kind == "int":
        return number if number % 7 < 6 else -number
    if kind == "str":
        return "aAbé"[number % 4] + str(number // 4 or "")
    return UUID(int=number * (2**127 // 3 + 1) * 5 % 2**128)


def path(*names):
    return ("field", *names)


@dataclass
class Store:
    name: str
    key: str | tuple[str, ...] = "id"
    kind: str = "int"
    size: int = 8
    """How many keys it draws from."""
    mode: str = "eager"
    schema: str | None = None
    indexes: list = field(default_factory=list)

    @property
    def key_fields(self):
        return (self.key,) if isinstance(self.key, str) else self.key

    @property
    def key_types(self):
        return tuple((name, KEY_TYPES[self.kind]) for name in self.key_fields)

    @property
    def defaults(self):
        return {} if self.schema in (None, "TypedDict") else DEFAULTS

    @property
    def fields(self):
        return [path(name) for name in (*self.key_fields, *VALUES)]

    def key_of(self, row):
        return row[self.key] if isinstance(self.key, str) else tuple(map(row.get, self.key))

    def key_at(self, number):
        if isinstance(self.key, str):
            return key_part(self.kind, number)
        return key_part(self.kind, number % 3), key_part(self.kind, number // 3)


class Grammar:
    def __init__(self, random, modes):
        self.random = random
        self.pick = random.choice
        self.awkward_share = self.pick([0, 0, 0.1, 0.5])
        usual = self.pick(list(KEY_TYPES))
        # Only a large store has more rows than a window keeps in hand, and only small ones leave
        # the model time for joins.
        sizes = self.pick([(8, 8, 5), (12, 6, 4), (48, 4, 3)])
        self.stores = {
            name: self.store(name, size, usual, self.pick(modes))
            for name, size in zip("abc", sizes, strict=True)
        }
        self.last = {}
        self.small = [name for name, store in self.stores.items() if store.size < 20]
        kinds = [store.kind for store in self.stores.values()]
        self.parts = [key_part(kind, number) for kind in kinds for number in range(6)]

    def chance(self, share):
        return self.random.random() < share

    def some(self, make, least, most):
        return [make() for _ in range(self.random.randint(least, most))]

    # Stores and rows

    def store(self, name, size, usual, mode):
        key = self.pick(KEY_FIELDS)
        kind = usual if self.chance(0.8) else self.pick(list(KEY_TYPES))
        schema = self.pick(SCHEMAS) if self.chance(0.35) and key != "odd.name" else None
        store = Store(name, key, kind, size, mode, schema)
        terms = [*store.fields, *map(path, VALUES), ("lower", path("s"))]
        for length in self.some(lambda: self.pick([1, 1, 2, 2, 3]), 0, 4):
            store.indexes.append(tuple(dict.fromkeys(self.random.sample(terms, length))))
        if self.chance(0.5):
            store.indexes.append((path("ref"),))
        return store

    def value(self, name):
        if self.chance(self.awkward_share):
            return self.pick(AWKWARD)
        if name not in VALUES or self.chance(0.15):
            return self.pick(ANY)
        return self.pick(self.parts if name == "ref" and self.chance(0.8) else VALUES[name])

    def rows(self, store, count):
        """By their keys."""
        rows = {}
        for number in self.random.sample(range(store.size), min(count, store.size)):
            key = store.key_at(number)
            parts = key if isinstance(key, tuple) else (key,)
            values = {name: self.value(name) for name in VALUES if self.chance(0.85)}
            rows[key] = dict(zip(store.key_fields, parts, strict=True)) | values
        return rows

    def filling(self, store):
        return self.rows(store, 0 if self.chance(0.05) else store.size * 5 // 6)

    # Expressions

    def constant(self, scalar):
        """One that the expression may well equal, at times as a number of another type."""
        if not is_key_like(scalar):
            value = self.value(scalar[-1] if scalar[0] == "field" else "s")
        else:
            value = self.pick(self.parts if self.chance(0.85) else NEAR_KEYS)
        if type(value) is int and self.chance(0.2):
            return self.pick([float, Decimal])(value)
        return str(value) if isinstance(value, UUID) and self.chance(0.1) else value

    def scalar(self, fields):
        one = self.pick(fields)
        if self.chance(0.8):
            return one
        if self.chance(0.4):
            return (self.pick(["lower", "upper", "length"]), one)
        other = self.pick([self.pick(fields), ("value", self.pick(ANY[1:]))])
        return (self.pick(["add", "sub", "div", "coalesce"]), one, other)

    def comparison(self, scalar, names):
        name, constant = self.pick(names), ("value", self.constant(scalar))
        if name == "in":
            return (name, scalar, ("value", self.some(lambda: self.constant(scalar), 0, 5)))
        if constant[1] is None:
            return ("eq" if name == "eq" else "ne", scalar, constant)
        return (name, constant, scalar) if self.chance(0.1) else (name, scalar, constant)

    def test(self, fields):
        scalar = self.scalar(fields)
        match self.random.randrange(10):
            case 0:
                return (self.pick(["eq", "ne", *RANGES]), scalar, self.scalar(fields))
            case 1 | 2:  # after a join, this may be a whole side
                _, *names = self.pick(fields)
                names = names[: self.random.randint(1, len(names))]
                if self.chance(0.3):
                    return ("ne", path(*names), ("value", None))
                return (self.pick(["is_null", "is_missing"]), path(*names))
            case 3:
                text = ("value", self.pick(["a", "a%", "_b", "%"]))
                return (self.pick(["like", "ilike", "startswith", "contains"]), scalar, text)
        return self.comparison(scalar, ["eq", "eq", "in", "in", "ne", *RANGES])

    def condition(self, fields, depth=2):
        if not depth or self.chance(0.55):
            return self.test(fields)
        name = self.pick(["and", "and", "or", "or", "not"])
        count = 1 if name == "not" else 2
        return (name, *(self.condition(fields, depth - 1) for _ in range(count)))

    def terms(self, scalars):
        """Mostly in one direction, with the nulls lowest, as an index has them."""
        descending, terms = self.chance(0.5), []
        for scalar in scalars:
            descending ^= self.chance(0.25)
            terms.append((scalar, descending, "last" if descending ^ self.chance(0.3) else "first"))
        return terms

    # Pipelines whose rows are a store's

    def served(self, store):
        """Filters and the terms of an order. They are often the last again, or nearly so, as what
        was read for one query may be taken to answer another."""
        if store.name not in self.last or self.chance(0.55):
            self.last[store.name] = self.along_an_index(store)
        filters, terms = self.last[store.name]
        if self.chance(0.7):
            return filters, terms
        if self.chance(0.3):
            return filters, self.terms([scalar for scalar, _, _ in terms])
        if self.chance(0.3):
            return filters[1:], terms
        more = self.comparison(self.pick([terms[0][0], *store.fields]), ["eq", "in", *RANGES])
        return [*filters[self.chance(0.3) :], ("where", more)], terms

    def along_an_index(self, store):
        key = [path(name) for name in store.key_fields]
        index = list(self.pick([*store.indexes, *store.indexes, key]))
        pinned = self.random.randint(0, len(index) - self.chance(0.7))
        tests = [self.comparison(term, ["eq", "in"]) for term in index[:pinned]]
        rest = index[pinned - (pinned > 0 and self.chance(0.15)) :] + key * self.chance(0.3) or key
        if self.chance(0.35):
            tests += self.some(lambda: self.comparison(rest[0], [*RANGES, "in"]), 1, 2)
        if self.chance(0.2):
            tests.append(self.condition(store.fields))
        self.random.shuffle(tests)
        if len(tests) > 1 and self.chance(0.7):
            tests = [("and", *tests)]
        if self.chance(0.3):
            rest = rest[: self.random.randint(1, len(rest))]
            rest += self.some(lambda: self.scalar(store.fields), 0, 1)
        return [("where", test) for test in tests], self.terms(rest)

    def cursor(self, store, tables):
        """A row that is there, or one that has since changed or gone."""
        present = list(tables[store.name].items())
        if self.chance(0.1):
            return None
        if present and self.chance(0.6):
            return self.pick(present)
        [(key, row)] = self.rows(store, 1).items()
        return key, store.defaults | row

    def window(self):
        steps = [("offset", self.random.randint(0, 3))] * self.chance(0.25)
        return steps + [("limit", self.pick([0, 1, 1, 2, 2, 3, 5]))] * self.chance(0.85)

    def stored(self, store, tables):
        steps = []
        for _ in range(self.pick([1, 1, 1, 2])):
            filters, terms = self.served(store)
            if self.chance(0.2):
                filters = self.some(lambda: ("where", self.condition(store.fields)), 0, 1)
                terms = self.terms(self.some(lambda: self.scalar(store.fields), 1, 2))
            order = [("order_by", terms)] * self.chance(0.75)
            if order and self.chance(0.5):
                order.append(("after", self.cursor(store, tables)))
            steps += filters + order if self.chance(0.8) else order + filters
            steps += self.window() if self.chance(0.7) else []
        return (store.name, *steps)

    # Any pipelines

    def pipeline(self, tables):
        store = self.stores[self.pick("aabc")]
        match self.random.randrange(10):
            case 0 | 1 | 2:
                return self.stored(store, tables)
            case 3:
                counting = [("agg", {}, {"c": ("count",)})] * self.chance(0.8)
                return (
                    store.name,
                    *[("order_by", self.served(store)[1])] * self.chance(0.2),
                    *counting,
                )
            case 4 | 5:
                return self.extended(store, tables, self.further_steps(1, 4))[0]
        kinds = self.further_steps(0, 1) if self.chance(0.2) else []
        for _ in range(self.pick([1, 1, 2])):
            kinds += ["join", *["where"] * self.pick([0, 1, 1, 2])]
            kinds += self.further_steps(0, 2) if self.chance(0.4) else []
        return self.extended(store, tables, kinds)[0]

    def further_steps(self, least, most):
        kinds = ["where", "order_by", "window", "top", "select", "distinct", "agg", "agg"]
        return self.some(lambda: self.pick(kinds), least, most)

    def extended(self, store, tables, kinds):
        """A pipeline that ends in steps of these kinds, and the fields that its rows have."""
        start = self.stored(store, tables) if self.chance(0.3) else (store.name,)
        steps, fields, sides = [], store.fields, 0
        for kind in kinds:
            if kind == "where":
                steps.append((kind, self.condition(self.one_side(fields))))
            if kind in ("order_by", "top"):
                scalars = [self.scalar(fields) for _ in range(self.pick([1, 2]))]
                steps.append(("order_by", self.terms(scalars)))
            if kind in ("window", "top"):
                steps += self.window()
            if kind in ("select", "distinct"):
                steps += [("select", {"k": self.scalar(fields), "ref": self.scalar(fields)})]
                steps += [("distinct",)] * (kind == "distinct")
                fields, sides = [path("k"), path("ref")], 0
            if kind == "agg":
                step, fields = self.grouping(fields)
                steps, sides = [*steps, step], 0
            if kind == "join":
                if not sides:
                    fields = under(store.name, fields)
                sides += 1
                step, theirs = self.join(fields, f"side{sides}", tables)
                steps, fields = [*steps, step], fields + theirs
        return (*start, *steps), fields

    def one_side(self, fields):
        """Mostly the fields of one side of a join, since a filter on those can go before it."""
        side = self.pick(fields)[:-1]
        return [f for f in fields if f[:-1] == side] if self.chance(0.7) else fields

    def grouping(self, fields):
        by = {name: self.scalar(fields) for name in ("ref", "k") if self.chance(0.5)}
        name = self.pick(["count", "sum", "avg", "min", "max", "collect", "collect"])
        aggregates = {"t": (name, self.scalar(fields)), "n": ("count",)}
        fields = [path(name) for name in (*by, *aggregates)]
        if self.chance(0.25):
            aggregates["rows"] = ("collect", path())
        return ("agg", by, aggregates), fields

    def join(self, fields, name, tables):
        kinds = self.pick([[]] * 8 + [["where"], ["join"], self.further_steps(1, 2)])
        other, theirs = self.extended(self.stores[self.pick(self.small)], tables, kinds)
        theirs = under(name, theirs)
        equalities = [self.equality(fields, theirs) for _ in range(self.pick([1, 1, 1, 2]))]
        on = equalities[0] if len(equalities) == 1 else ("and", *equalities)
        how = self.pick(["inner", "inner", "left", "left", "right", "full"])
        return ("join", other, name, on, how), theirs

    def equality(self, mine, theirs):
        one = self.pick(mine)
        alike = [f for f in theirs if f[-1] == one[-1] or (is_key_like(f) and is_key_like(one))]
        pair = [one, self.pick(alike if alike and self.chance(0.9) else theirs)]
        if self.chance(0.15):  # null on neither side, or reading two of the earlier sides
            pair = [self.scalar(mine), ("coalesce", pair[1], ("value", 1))]
        elif one[-1] == "s" and self.chance(0.5):
            pair = [("lower", scalar) for scalar in pair]
        self.random.shuffle(pair)
        return ("eq", *pair)

    # Actions

    def change(self):
        """One that depends on no row."""
        store = self.stores[self.pick("aabc")]
        if self.chance(0.6):
            return ("put", store.name, self.rows(store, self.pick([1, 1, 1, 2, 4, store.size])))
        return ("delete_key", store.name, store.key_at(self.random.randrange(store.size)))

    def query_write(self, pipeline):
        if self.chance(0.35):
            return ("delete", pipeline)
        if self.chance(0.3):
            return ("update", pipeline, ("swap", *self.random.sample(list(VALUES), 2)))
        names = self.random.sample(list(VALUES), self.pick([1, 2]))
        fields = {name: model.ABSENT if self.chance(0.15) else self.value(name) for name in names}
        return ("update", pipeline, ("set", fields))

    def write(self, tables):
        if self.chance(0.6):
            return self.change()
        return self.query_write(self.stored(self.stores[self.pick("aabc")], tables))

    def read(self, tables):
        return (self.pick(["all", "all", "first", "count"]), self.pipeline(tables))


def is_key_like(scalar):
    return scalar[0] == "field" and scalar[-1] not in ("k", "n", "s", "t")


def under(side, fields):
    return [path(side, *names) for _, *names in fields]
