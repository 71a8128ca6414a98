"""Histories recorded from TanStack DB, which tests/vectors/README.md describes."""

import json
from collections import Counter
from pathlib import Path

import pytest

import localsync
from localsync import MISSING, F
from tests.query import build

AGGREGATES = ("count", "sum", "avg", "min", "max")
INDEXES = [F.id, F.k, F.n, F.f, F.s, F.t, F.o.x, F.o.y, F.s.lower()]


def cases(name):
    return json.loads((Path(__file__).parents[1] / f"vectors/{name}.json").read_text())["cases"]


def pipeline(sql):
    """SQL's clauses as steps, in the order in which SQL applies them."""
    named = {}

    def convert(spec):
        if (name := named.get(json.dumps(spec))) is not None:
            return ("field", name)
        if spec[0] == "field":
            return ("field", *spec[1 if sql.get("joins") else 2 :])
        return tuple(spec) if spec[0] == "value" else (spec[0], *map(convert, spec[1:]))

    def aggregates_in(spec):
        if spec[0] in ("field", "value"):
            return []
        return [spec] if spec[0] in AGGREGATES else [a for s in spec[1:] for a in aggregates_in(s)]

    def name_all(specs):
        converted = {json.dumps(spec): convert(spec) for spec in specs}
        names = {text: f"c{len(named) + number}" for number, text in enumerate(converted)}
        return names, {names[text]: spec for text, spec in converted.items()}

    steps = [
        ("join", (join["table"],), join["table"], convert(["eq", *join["on"]]), join["how"])
        for join in sql.get("joins", [])
    ]
    if "where" in sql:
        steps.append(("where", convert(sql["where"])))
    aggregates = [a for spec in sql["select"].values() for a in aggregates_in(spec)]
    if aggregates or "group_by" in sql:
        names, specs = name_all([*sql.get("group_by", []), *aggregates])
        totals = {name: spec for name, spec in specs.items() if spec[0] in AGGREGATES}
        steps.append(("agg", {n: spec for n, spec in specs.items() if n not in totals}, totals))
        named = names
    if "having" in sql:
        steps.append(("where", convert(sql["having"])))
    if terms := sql.get("order_by"):
        steps.append(("order_by", [(convert(t["by"]), t["desc"], t["nulls"]) for t in terms]))
    steps.append(("select", {name: convert(spec) for name, spec in sql["select"].items()}))
    steps += [("distinct",)] * sql.get("distinct", False)
    return (
        sql["from"],
        *steps,
        *((name, sql[name]) for name in ("offset", "limit") if name in sql),
    )


def comparable(rows, ordered):
    def freeze(value):
        if isinstance(value, dict):
            return frozenset((name, freeze(inner)) for name, inner in value.items())
        return value

    return (list if ordered else Counter)(map(freeze, rows))


@pytest.mark.parametrize("indexes", [[], INDEXES], ids=["scanned", "indexed"])
async def test_the_recorded_queries(mode, indexes):
    async with localsync.connect("app", durability="normal") as db:
        tables = {name: db.collection(name, mode=mode, indexes=indexes) for name in "abc"}
        for number, case in enumerate(recorded := cases("queries")):
            for name, rows in case["tables"].items():
                await tables[name].replace(rows)
            query = build.query(pipeline(case["query"]), tables)
            async with query.live() as live:
                for step, expected in zip([None, *case["steps"]], case["results"], strict=True):
                    match step:
                        case {"op": "insert", "table": name, "row": row}:
                            await tables[name].insert(row)
                        case {"op": "update", "table": name, "key": key, "set": fields}:
                            await tables[name].update(key, fields)
                        case {"op": "delete", "table": name, "key": key}:
                            await tables[name].delete(key)
                    expected = comparable(expected, case["ordered"])
                    assert comparable(live.rows, case["ordered"]) == expected, (number, step)
            assert comparable(await query.fetch(), case["ordered"]) == expected, number
    assert len(recorded) == 150


def value_of(recorded):
    return MISSING if isinstance(recorded, dict) else recorded


def answer(index, read):
    if read["op"] == "equalityLookup":
        return sorted(index.equal(value_of(read["value"])))
    if read["op"] == "rangeQuery":
        given = read["range"]
        bounds = {
            name + "e" * given.get(f"{end}Inclusive", True): value_of(given[end])
            for end, name in (("from", "gt"), ("to", "lt"))
            if end in given
        }
        return sorted(index.range(**bounds))
    cursor = {"after": value_of(read["cursor"])} if "cursor" in read else {}
    return index.take(read["n"], reverse="Reversed" in read["op"], **cursor)


@pytest.mark.parametrize("made", ["first", "at each read"])
async def test_the_recorded_indexes(made):
    for case in (recorded := cases("indexes")):
        rows = localsync.memory_collection("rows", indexes=[F.v])
        for step in case["steps"]:
            if step["op"] == "delete":
                await rows.delete(step["key"], missing_ok=True)
            else:
                value = value_of(step["value"])
                await rows.put({"id": step["key"]} | ({} if value is MISSING else {"v": value}))
            read_from = rows
            if made == "at each read":
                await (read_from := localsync.memory_collection("copy")).put_many(rows.values())
            for read in step["reads"]:
                assert answer(read_from.index(F.v), read) == read["keys"], read
    assert len(recorded) == 60
