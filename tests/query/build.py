"""The model's expressions and pipelines, as a user would write them for localsync."""

import operator
from functools import reduce

import localsync
from localsync import F
from tests.query import model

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
            case ("agg", by, aggregates):
                result = (result.group_by(**columns(by)) if by else result).agg(
                    **columns(aggregates)
                )
            case ("join", other, name, on, how):
                result = result.join(query(other, collections), expression(on), how, name)
            case (name, *arguments):
                result = getattr(result, name)(*arguments)
    return result
