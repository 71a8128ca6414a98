"""The model's stores, queries and actions, as a user would write them for localsync."""

import dataclasses
import operator
from functools import cache, reduce
from typing import Any, TypedDict

import msgspec
import pydantic

import localsync
from localsync import MISSING, F
from tests.query import grammar, model

OPERATORS = model.COMPARISONS | model.ARITHMETIC
OPERATORS |= {"eq": operator.eq, "ne": operator.ne, "and": operator.and_, "or": operator.or_}
NO_SUCH_FIELD = F["no such field"]


def expression(spec, absent=NO_SUCH_FIELD):
    """`absent` is a null expression, with which a constant can stand where one is needed."""
    name, *arguments = spec
    if name == "field":
        return reduce(operator.getitem, arguments, F)
    if name == "value":
        return absent.coalesce(arguments[0])
    if not arguments:
        return localsync.count()
    logical = name in ("and", "or")
    parts = [a[1] if a[0] == "value" and not logical else expression(a) for a in arguments]
    if arguments[0][0] == "value" and (name not in OPERATORS or arguments[1][0] == "value"):
        parts[0] = expression(arguments[0], absent)
    if name in OPERATORS:
        return reduce(OPERATORS[name], parts)
    return ~parts[0] if name == "not" else parts[0]["is_in" if name == "in" else name](*parts[1:])


def columns(specs):
    return {name: expression(spec) for name, spec in specs.items()}


def query(pipeline, collections):
    store, *steps = pipeline
    result = collections[store].query()
    for step in steps:
        match step:
            case ("where", condition):
                result = result.where(expression(condition))
            case ("select", specs):
                result = result.select(**columns(specs))
            case ("order_by", terms):
                result = result.order_by(
                    *(expression(e)["desc" if down else "asc"](nulls) for e, down, nulls in terms)
                )
            case ("after", cursor):
                result = result.after(cursor and cursor[1])
            case ("agg", by, aggregates):
                result = (result.group_by(**columns(by)) if by else result).agg(
                    **columns(aggregates)
                )
            case ("join", other, name, on, how):
                result = result.join(query(other, collections), expression(on), how, name)
            case (name, *arguments):
                result = getattr(result, name)(*arguments)
    return result


def options(store):
    """What a collection is opened with."""
    indexes = [tuple(map(expression, terms)) for terms in store.indexes]
    return {
        "key": store.key,
        "schema": store.schema and schema(store.schema, store.key_types, *store.defaults.items()),
        "indexes": [terms if len(terms) > 1 else terms[0] for terms in indexes],
    }


@cache
def schema(kind, key_types, *defaults):
    fields = [*key_types, *((name, Any, value) for name, value in defaults)]
    match kind:
        case "dataclass":
            return dataclasses.make_dataclass("Row", fields)
        case "Struct":
            return msgspec.defstruct("Row", fields)
        case "pydantic":
            optional = {name: (Any, value) for name, value in defaults}
            required = {name: (annotation, ...) for name, annotation in key_types}
            return pydantic.create_model("Row", **required, **optional)
    others = dict.fromkeys(grammar.VALUES, Any)
    return TypedDict("Row", dict(key_types) | others, total=False)


def plain(result):
    """With dicts in place of a schema's instances."""
    if isinstance(result, list):
        return list(map(plain, result))
    if isinstance(result, dict):
        return {name: plain(value) for name, value in result.items()}
    if type(result).__name__ == "Row":
        return {name: getattr(result, name) for name in type(result).__annotations__}
    return result


def edit(spec):
    if spec[0] == "set":
        return {name: MISSING if v is model.ABSENT else v for name, v in spec[1].items()}
    _, one, other = spec

    def swap(row):
        if isinstance(row, dict):
            row[one], row[other] = row.get(other), row.get(one)
        else:
            first, second = getattr(row, one), getattr(row, other)
            setattr(row, one, second)
            setattr(row, other, first)

    return swap


def perform(action, collections):
    """Gives a `Write`, or what was read."""
    match action:
        case ("put", store, new):
            return collections[store].put_many(new.values())
        case ("replace", store, new):
            return collections[store].replace(new.values())
        case ("delete_key", store, key):
            return collections[store].delete(key, missing_ok=True)
        case ("update", pipeline, spec):
            return query(pipeline, collections).update(edit(spec))
        case (name, pipeline):
            return getattr(query(pipeline, collections), name)()
