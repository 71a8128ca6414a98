"""What a query means, worked out naively on lists. It shares no code with localsync.

An expression is `("field", *path)`, `("value", v)` or `(operation, *arguments)`. A pipeline is
`(store, *steps)`. A relation is a list of `(key, row)`. `perform` lists the actions.
"""

import math
import operator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, cmp_to_key, reduce
from uuid import UUID

ABSENT = object()
NUMBER = (int, float, Decimal)
COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
ARITHMETIC["div"] = operator.truediv


def is_null(value):
    return value is None or value is ABSENT


def is_nan(value):
    return isinstance(value, NUMBER) and value != value


def same(a, b):
    """Python's `==`, except that NaN equals itself and aware datetimes go by instant."""
    if is_nan(a) or is_nan(b):
        return is_nan(a) and is_nan(b)
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[name], b[name]) for name in a)
    if kind(a) == kind(b) == "aware":
        return a.timestamp() == b.timestamp()
    return a == b


def kind(value):
    if is_null(value):
        return "null"
    if isinstance(value, datetime):
        return "aware" if value.tzinfo else "naive"
    return kind_of_type(type(value))


@cache
def kind_of_type(cls):
    return next(name for name, types in TYPES.items() if issubclass(cls, types))


TYPES = {"number": NUMBER, "str": str, "bytes": (bytes, bytearray), "date": date, "time": time}
TYPES |= {"timedelta": timedelta, "uuid": UUID, "list": list, "tuple": tuple}
TYPES |= {"set": (set, frozenset), "dict": dict}
KINDS = ["null", "number", "str", "date", "naive", "aware", "uuid", "bytes", "time", "timedelta"]
KINDS += ["list", "tuple", "dict", "set"]


def sign(a, b):
    return (a > b) - (a < b)


def order(a, b):
    """The sort order, as -1, 0 or 1."""
    if type(a) is type(b) and type(a) in (int, str, UUID):
        return sign(a, b)
    if kind(a) != kind(b):
        return sign(KINDS.index(kind(a)), KINDS.index(kind(b)))
    if is_null(a) or same(a, b):
        return 0
    if is_nan(a) or is_nan(b):
        return 1 if is_nan(a) else -1
    if isinstance(a, list | tuple):
        return next(filter(None, map(order, a, b)), sign(len(a), len(b)))
    if isinstance(a, set | frozenset):
        return order(ascending(a), ascending(b))
    if isinstance(a, dict):
        return order(ascending(a.items()), ascending(b.items()))
    if kind(a) == "aware":
        return sign(a.timestamp(), b.timestamp())
    return sign(a, b)


def ascending(values):
    return sorted(values, key=cmp_to_key(order))


def compare(test, a, b):
    if kind(a) != kind(b) or kind(a) in ("set", "dict"):
        return None
    if isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=False):
            if not same(x, y):
                return compare(test, x, y)
    return test(order(a, b), 0)


def like(text, pattern):
    if not pattern:
        return not text
    if pattern[0] == "%":
        return any(like(text[skip:], pattern[1:]) for skip in range(len(text) + 1))
    return bool(text) and pattern[0] in ("_", text[0]) and like(text[1:], pattern[1:])


def reach(value, step):
    if isinstance(value, dict):
        return value.get(step, ABSENT)
    if isinstance(value, list | tuple) and isinstance(step, int):
        return value[step] if -len(value) <= step < len(value) else ABSENT
    return ABSENT


def truth(value):
    return None if is_null(value) else bool(value)


def evaluate(expression, row):
    name, *arguments = expression
    if name == "field":
        return reduce(reach, arguments, row)
    if name == "value":
        return arguments[0]
    if name in ("eq", "ne") and arguments[1][0] == "value" and arguments[1][1] is None:
        return is_null(evaluate(arguments[0], row)) == (name == "eq")
    values = [evaluate(argument, row) for argument in arguments]
    first = values[0]
    match name:
        case "and" | "or":
            truths, decisive = [truth(value) for value in values], name == "or"
            return decisive if decisive in truths else None if None in truths else not decisive
        case "is_null":
            return is_null(first)
        case "is_missing":
            return first is ABSENT
        case "coalesce":
            return next((value for value in values if not is_null(value)), None)
        case "in":
            equalities = [
                None if is_null(first) or x is None else same(first, x) for x in values[1]
            ]
            return True if True in equalities else None if None in equalities else False
    if any(map(is_null, values)):
        return None
    try:
        return apply(name, *values)
    except (TypeError, ArithmeticError):
        return None


def apply(name, a, b=""):
    """An operation on values that are not null."""
    if name in COMPARISONS:
        return compare(COMPARISONS[name], a, b)
    if name in ARITHMETIC:
        return ARITHMETIC[name](a, b)
    match name:
        case "eq" | "ne":
            return same(a, b) == (name == "eq")
        case "not":
            return not a
        case "length":
            return len(a)
        case "contains":
            return b in a if isinstance(a, str | bytes) else any(same(x, b) for x in a)
    if not (isinstance(a, str) and isinstance(b, str)):
        return None
    match name:
        case "like":
            return like(a, b)
        case "ilike":
            return like(a.lower(), b.lower())
        case "startswith":
            return a.startswith(b)
    return {"lower": a.lower(), "upper": a.upper()}[name]


def total(values):
    if not all(isinstance(value, int | float) for value in values):
        return reduce(operator.add, values) if kind(values[0]) in ("number", "timedelta") else None
    if odd := [value for value in values if isinstance(value, float) and not math.isfinite(value)]:
        return sum(odd)
    exact = sum(map(Fraction, values))
    return float(exact) if any(isinstance(value, float) for value in values) else int(exact)


def aggregate(expression, rows):
    name, *arguments = expression
    if not arguments:
        return len(rows)
    values = [value for row in rows if not is_null(value := evaluate(arguments[0], row))]
    if name == "collect":
        return values
    if name == "count" or not values:
        return len(values) if name == "count" else None
    if name in ("min", "max"):
        return ascending(values)[0 if name == "min" else -1]
    try:
        return total(values) if name == "sum" else total(values) / len(values)
    except TypeError:
        return None


def project(columns, row):
    values = {name: evaluate(expression, row) for name, expression in columns.items()}
    return {name: None if value is ABSENT else value for name, value in values.items()}


def by_key(relation):
    return sorted(relation, key=cmp_to_key(lambda a, b: order(a[0], b[0])))


def ordering(terms):
    """Compares two `(key, row)`. Terms are `(expression, descending, nulls)`."""

    def before(a, b):
        for expression, descending, nulls in terms:
            x, y = evaluate(expression, a[1]), evaluate(expression, b[1])
            if is_null(x) != is_null(y):
                return -1 if is_null(x) == (nulls == "first") else 1
            if difference := order(x, y):
                return -difference if descending else difference
        return order(b[0], a[0]) if terms[-1][1] else order(a[0], b[0])

    return before


def group(relation, columns, aggregates):
    groups = [] if columns else [({}, [])]
    for _, row in by_key(relation):
        values = project(columns, row)
        if not any(same(values, other) for other, _ in groups):
            groups.append((values, []))
        next(rows for other, rows in groups if same(values, other)).append(row)
    return by_key(
        (tuple(values.values()), values | {n: aggregate(e, rows) for n, e in aggregates.items()})
        for values, rows in groups
    )


def distinct(relation):
    kept = []
    for _, row in relation:
        if not any(same(row, other) for other in kept):
            kept.append(row)
    return [(tuple(row.values()), row) for row in kept]


def join(left, names, right, name, on, how):
    """`left` already has the form of a join: tuples of keys, and rows of `names`."""
    result, matched = [], []
    for key, row in left:
        partners = [(k, r) for k, r in right if evaluate(on, row | {name: r})]
        matched += [k for k, _ in partners]
        if not partners and how in ("left", "full"):
            partners = [(None, None)]
        result += [((*key, k), row | {name: r}) for k, r in partners]
    for key, row in right:
        if how in ("right", "full") and not any(same(key, other) for other in matched):
            result.append(((None,) * len(names) + (key,), dict.fromkeys(names) | {name: row}))
    return by_key(result)


def run(pipeline, tables):
    """The relation that a pipeline gives over `tables`: store name -> key -> row."""
    store, *steps = pipeline
    relation, names, ordered = by_key(tables[store].items()), None, False
    for step in steps:
        match step:
            case ("where", condition):
                relation = [(key, row) for key, row in relation if evaluate(condition, row)]
            case ("select", columns):
                relation, names = [(key, project(columns, row)) for key, row in relation], None
            case ("distinct",):
                relation = distinct(relation) if ordered else by_key(distinct(relation))
            case ("order_by", terms):
                before = ordering(terms)
                relation, ordered = sorted(relation, key=cmp_to_key(before)), True
            case ("after", cursor) if cursor is not None:
                relation = [pair for pair in relation if before(cursor, pair) < 0]
            case ("offset", count):
                relation, ordered = relation[count:], True
            case ("limit", count):
                relation, ordered = relation[:count], True
            case ("agg", columns, aggregates):
                relation, names, ordered = group(relation, columns, aggregates), None, False
            case ("join", other, name, on, how):
                if names is None:
                    relation, names = [((key,), {store: row}) for key, row in relation], [store]
                relation = join(relation, names, run(other, tables), name, on, how)
                names, ordered = [*names, name], False
    return relation


def rows(pipeline, tables):
    return [row for _, row in run(pipeline, tables)]


def edited(row, edit):
    match edit:
        case ("set", fields):
            return {name: value for name, value in (row | fields).items() if value is not ABSENT}
        case ("swap", one, other):
            return row | {one: row.get(other), other: row.get(one)}


def perform(action, tables, defaults):
    """Change `tables`, and give the action's result. `defaults` has those of each store."""
    match action:
        case ("put", store, new):
            tables[store] |= {key: defaults[store] | row for key, row in new.items()}
        case ("replace", store, new):
            tables[store] = {key: defaults[store] | row for key, row in new.items()}
        case ("delete_key", store, key):
            tables[store].pop(key, None)
        case ("update", (store, *_) as pipeline, edit):
            new = {key: defaults[store] | edited(row, edit) for key, row in run(pipeline, tables)}
            tables[store] |= new
            return list(new.values())
        case ("delete", (store, *_) as pipeline):
            return [tables[store].pop(key) for key, _ in run(pipeline, tables)]
        case ("all", pipeline):
            return rows(pipeline, tables)
        case ("first", pipeline):
            return next(iter(rows(pipeline, tables)), None)
        case ("count", pipeline):
            return len(run(pipeline, tables))
        case _:
            raise ValueError(action)
    return None
