"""Faults in indexes, live queries and the SQL that narrows a search."""

from dataclasses import replace
from uuid import UUID

import pytest

from localsync._api import index
from localsync._operations import rows as operations
from localsync._query import arranging, planner
from localsync._query.lookups import Lookup
from localsync._query.prefix import Prefix
from localsync._query.table import Table
from localsync._query.walks import Walk
from localsync._storage import columns
from localsync._storage.axes import Axis
from localsync._values.order import sort_key
from tests import seams
from tests.mutants.planting import do_nothing, fault

COST = "tests/query/test_flat_cost.py"
GENERATED = "tests/query/test_generated.py"
INDEX = "tests/query/test_index.py"
PREFILTER = "tests/on_demand/test_prefilter.py"
STORIES = f"{GENERATED}::test_a_history_that_chance_seldom_makes"
WRITES = "tests/query/test_writes.py"


@fault("a None bound is taken as omitted", INDEX, around=index.Index.range)
def drop_an_upper_none(real, self, **bounds):
    if "lte" in bounds and bounds["lte"] is None:
        del bounds["lte"]
    return real(self, **bounds)


@fault("a cursor repeats its position", INDEX, around=index.Index.take)
def start_before_the_cursor(real, *args, **options):
    with pytest.MonkeyPatch.context() as patch:
        seams.swap(patch, index._after, index._before)
        return real(*args, **options)


@fault("a window is not refilled", GENERATED, around=Prefix.is_short)
def never_short(real, prefix):
    return False


@fault("a page skips the rest of a tie", GENERATED, around=Walk.runs)
def forget_the_cursors_key(real, walk, cursor):
    return real(walk, cursor[:-1] if walk.is_exact and len(cursor) > 1 else cursor)


@fault("a filter that nulls pass goes before an outer join", GENERATED, around=arranging._move_into)
def move_as_in_an_inner_join(real, side, other, parts):
    side, _, staying = real(side, replace(other, input=replace(other.input, kept=False)), parts)
    return side, other, staying


@fault("5.0 does not find the key 5", STORIES, around=Table.keys_equal_to)
def only_what_could_be_a_key(real, table, values):
    return real(table, [value for value in values if type(value) in (int, str, UUID)])


@fault("a query's write gives its rows by key", WRITES, around=operations._read_found)
def sort_the_keys(real, store, find):
    return real(store, lambda: sorted(find(), key=sort_key))


@fault("a compound index serves only its first term", COST, around=planner._section)
def pin_one_term(real, index, signatures, tests, **options):
    return real(index, signatures[:2], tests, **options)


fault("a join keeps the rows that it once looked up", COST, around=Lookup.let_go)(do_nothing)


@fault("a huge bound is not widened", PREFILTER, around=Axis.is_exact)
def any_integer_is_exact(real, axis, value):
    return real(axis, value) or isinstance(value, int)


@fault("SQL lowers only ASCII", PREFILTER, around=columns._column)
def trust_sqlite_with_any_text(real, steps, function):
    careful, field = real(steps, function), real(steps, "")
    if careful is None or not function:
        return careful
    return f"(CASE typeof({field}) WHEN 'text' THEN {function}({field}) ELSE {careful} END)"


@fault("an integer in a path reads only lists", PREFILTER, around=columns._spellings)
def first_spelling_only(real, step):
    return real(step)[:1]
